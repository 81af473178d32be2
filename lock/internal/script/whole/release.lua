-- ARGV has the operation's name, the arguments that all calls share, and then each
-- call's own. KEYS has each call's keys. The loop at the end goes through the calls.
local redis, KEYS, ARGV, operation = redis, KEYS, ARGV, ARGV[1]
local deleted, lock, field
local mode = ARGV[2]
local linger = ARGV[3]
local keysPerCall, calls = 1, (#ARGV - 3) / 1

-- Releases a mutex. It changes only the caller's own field, so a release that comes
-- late or twice cannot harm a later holder. Redis deletes the key with its last field.
--
-- linger is how many ms are left of the hold's MinHold. The reply is the hold's fate.
-- If that is LIVE, the number of clients that heard of the release is added to it.

-- A hold's fate is what has become of it. Renew, count, check and release reply with it.
local LIVE, GONE, REVOKED = 1, 0, -1

-- tagged returns the name of one of the lock's channels or other keys. Braces put it
-- in the lock's cluster slot, unless the lock's name has its own.
local function tagged(prefix)
  if string.find(lock, '{', 1, true) then
    return prefix .. lock
  end
  return prefix .. '{' .. lock .. '}'
end

-- publish wakes waiters, and returns how many clients on this node heard. It does not
-- fail if an ACL denies it, since waiters also poll. On a cluster, Redisson may listen
-- for either kind of message, and holdfast listens for both.
local function publish(channel, message)
  local sharded = mode == 'cluster' and tonumber(redis.pcall('SPUBLISH', channel, message)) or 0
  return math.max(sharded, tonumber(redis.pcall('PUBLISH', channel, message)) or 0)
end

local function run()
  local fate = LIVE
  -- The usual release is this one HDEL. The block has the rare cases.
  deleted = linger == '0' and redis.call('HDEL', lock, field) == 1
  if not deleted then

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

    -- drop ends a hold, and returns the fate that it had. If time is left of its MinHold,
    -- drop calls finish, which must keep the name taken for linger ms more. A field that
    -- is already marked as finished means that this release has run before.
    local function drop(finish)
      if linger == '0' then
        if redis.call('HDEL', lock, field) == 1 or redis.call('HDEL', lock, marked(FINISHED_SIGN)) == 1 then
          return LIVE
        end
      elseif redis.call('HEXISTS', lock, field) == 1 then
        finish()
        return LIVE
      elseif redis.call('HEXISTS', lock, marked(FINISHED_SIGN)) == 1 then
        return LIVE
      end
      return redis.call('HDEL', lock, marked(REVOKED_SIGN)) == 1 and REVOKED or GONE
    end

    -- rename moves a hold to another field. It adds the new field first, so that the key
    -- is never empty and keeps its TTL.
    local function rename(from, to, value)
      -- When memory is full, Redis rejects a script's HSET unless the script has already
      -- written. This HDEL deletes nothing, but counts as that first write.
      redis.call('HDEL', lock, '')
      redis.call('HSET', lock, to, value)
      redis.call('HDEL', lock, from)
    end

    -- expire marks a lock's only holder as finished, and lets the key run out with its MinHold.
    local function expire()
      rename(field, marked(FINISHED_SIGN), '1')
      redis.call('PEXPIRE', lock, linger)
    end
    fate = drop(expire)
  end
  if fate == GONE then
    return GONE
  end
  -- Within a MinHold the mutex is not free yet, but waiters must read its new TTL.
  local heard = publish(tagged('redisson_lock__channel:'), '0')
  return fate == LIVE and LIVE + heard or fate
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
