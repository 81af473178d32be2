-- ARGV has the operation's name, the arguments that all calls share, and then each
-- call's own. KEYS has each call's keys. The loop at the end goes through the calls.
local redis, KEYS, ARGV, operation = redis, KEYS, ARGV, ARGV[1]
local created, lock, field
local ttl = ARGV[2]
local keysPerCall, calls = 1, (#ARGV - 2) / 1

-- Takes a mutex. As in Redisson, that is a Hash whose one field names the holder, and
-- whose TTL is the lease. The mutex is free only if the key is absent.

-- For speed, a mutex is made as a copy of an earlier one in this run that has the same
-- field. COPY keeps the TTL, and does nothing if its target exists. A grant's reply
-- is 0, or -1 to tell the client that the server refuses COPY.
local model, modelField, granted = nil, nil, 0

local function run()
  if field == modelField and granted == 0 then
    local copied = redis.pcall('COPY', model, lock)
    if copied == 1 then
      created = lock
      return granted
    elseif copied ~= 0 then
      granted = -1
    end
  end
  local left = redis.call('PTTL', lock)
  if left == -2 then -- the key is absent
    redis.call('HSET', lock, field, '1')
    redis.call('PEXPIRE', lock, ttl)
    created, model, modelField = lock, lock, field
  elseif redis.call('HEXISTS', lock, field) == 1 then
    -- An earlier try by the same caller was granted, but its reply was lost. The
    -- caller times its lease from this try, so the key must last for ttl from now.

    -- prolong makes key last for at least ms, and returns 1 if the key exists. It writes
    -- even if the TTL is long enough already, because replicas confirm only writes.
    local function prolong(key, ms)
      local left = redis.call('PTTL', key)
      if left > tonumber(ms) then
        ms = string.format('%.0f', left) -- tostring would round a large number
      end
      return redis.call('PEXPIRE', key, ms)
    end
    prolong(lock, ttl)
  else

    -- An acquire that grants the lock replies with a number: how many more holders
    -- could enter now. One that refuses replies with a refusal.
    --
    -- ms is how long the refusal can stay true if no message comes. It is negative for
    -- a key with no TTL. sweep says that dead holders may be in the way. rank is the
    -- caller's place among the waiters, if it has one.
    local function refusal(ms, sweep, rank)
      return {'busy', ms, sweep and 1 or 0, rank or 0}
    end
    return refusal(left)
  end
  return granted
end

-- One run of a script can serve many calls. This calls run for each in turn, and
-- returns an array of their replies. If all have the same number for a reply, it
-- returns just that number. A call that fails has its error for a reply, and does
-- not stop the others.
local common, replies
for call = 1, calls do
  lock = KEYS[(call - 1) * 1 + 1]
  field = ARGV[(call - 1) * 1 + 3]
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
