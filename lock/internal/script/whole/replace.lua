-- ARGV has the operation's name, the arguments that all calls share, and then each
-- call's own. KEYS has each call's keys. The loop at the end goes through the calls.
local redis, KEYS, ARGV, operation = redis, KEYS, ARGV, ARGV[1]
local lock, field, other
local ttl = ARGV[2]
local keysPerCall, calls = 1, (#ARGV - 2) / 2

-- Hands a mutex from one caller of a client to the next, with no moment in which it
-- is free. other is the field of the first, whose hold has already ended. If that field
-- is gone or revoked, the client no longer has the mutex to hand over.

-- rename moves a hold to another field. It adds the new field first, so that the key
-- is never empty and keeps its TTL.
local function rename(from, to, value)
  -- When memory is full, Redis rejects a script's HSET unless the script has already
  -- written. This HDEL deletes nothing, but counts as that first write.
  redis.call('HDEL', lock, '')
  redis.call('HSET', lock, to, value)
  redis.call('HDEL', lock, from)
end

-- prolong makes key last for at least ms, and returns 1 if the key exists. It writes
-- even if the TTL is long enough already, because replicas confirm only writes.
local function prolong(key, ms)
  local left = redis.call('PTTL', key)
  if left > tonumber(ms) then
    ms = string.format('%.0f', left) -- tostring would round a large number
  end
  return redis.call('PEXPIRE', key, ms)
end

local function run()
  if redis.call('HEXISTS', lock, other) == 1 then
    rename(other, field, '1')
  elseif redis.call('HEXISTS', lock, field) == 0 then -- it exists if a reply was lost
    return {'spent'}
  end
  -- Nothing is published, so the TTL that waiters have read must not get shorter.
  prolong(lock, ttl)
  return 0
end

-- One run of a script can serve many calls. This calls run for each in turn, and
-- returns an array of their replies. If all have the same number for a reply, it
-- returns just that number. A call that fails has its error for a reply, and does
-- not stop the others.
local common, replies
for call = 1, calls do
  lock = KEYS[(call - 1) * 1 + 1]
  field = ARGV[(call - 1) * 2 + 3]
  other = ARGV[(call - 1) * 2 + 4]
  local ok, reply = pcall(run)
  if not ok then
    reply = {err = type(reply) == 'table' and reply.err or tostring(reply)}
  end
  if replies then
    replies[call] = reply
  elseif call == 1 and type(reply) == 'number' then
    common = reply
  elseif reply ~= common then
    replies = {}
    for earlier = 1, call - 1 do
      replies[earlier] = common
    end
    replies[call] = reply
  end
end
return replies or common
