-- ARGV has the operation's name, the arguments that all calls share, and then each
-- call's own. KEYS has each call's keys. The loop at the end goes through the calls.
local redis, KEYS, ARGV, operation = redis, KEYS, ARGV, ARGV[1]
local lock, field
local ttl = ARGV[2]
local steady = ARGV[3]
local keysPerCall, calls = 1, (#ARGV - 3) / 1

-- Renews a hold whose lease is the key's TTL, but only if its field is still there.
-- A renewal never shortens the TTL, because the holder may rely on an earlier and
-- longer one. steady is 'yes' if the client has never asked for a longer one, which
-- saves reading the TTL.

-- A hold's fate is what has become of it. Renew, count, check and release reply with it.
local LIVE, GONE, REVOKED = 1, 0, -1

-- A hold that was revoked, or unlocked within its MinHold, must keep the name taken
-- but must not be renewed. So it moves to a field that has a sign before the serial
-- number. Every client still sees a holder there.
local REVOKED_SIGN, FINISHED_SIGN = '-', '+'

-- marked returns the hold's field with a sign.
local function marked(sign)
  local client, serial = string.match(field, '^(.*:)(%d.*)$')
  return client .. sign .. serial
end

-- missing returns the fate of a hold whose own field is not there.
local function missing()
  return redis.call('HEXISTS', lock, marked(REVOKED_SIGN)) == 1 and REVOKED or GONE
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
  if redis.call('HEXISTS', lock, field) == 0 then
    return missing()
  elseif steady == 'yes' then
    redis.call('PEXPIRE', lock, ttl)
  else
    prolong(lock, ttl)
  end
  return LIVE
end

-- One run of a script can serve many calls. This calls run for each in turn, and
-- returns an array of their replies. If all have the same number for a reply, it
-- returns just that number. A call that fails has its error for a reply, and does
-- not stop the others.
local common, replies
for call = 1, calls do
  lock = KEYS[(call - 1) * 1 + 1]
  field = ARGV[(call - 1) * 1 + 4]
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
