-- Takes a released hold out of the record, and the lock with its last recorded holder.
-- needs: record/entries lib/lingers
-- args: channel
-- optional: deleted

local unrecorded = run

local FEW = 64 -- a release reads at most so many of the lock's fields
local MANY = 1024 -- and, if the lock's key is gone, at most so many of the record's

-- isGuarded reports whether a holder that keeps the record may remain. Java and
-- older releases do not keep it, so their unlock would leave the lock's entry standing.
local function isGuarded()
  local fields = redis.call('HLEN', lock)
  if fields == 1 or fields > FEW then -- a mutex within its MinHold, or too many to read
    return true
  end
  local hash = redis.call('HGETALL', lock)
  for i = 1, #hash, 2 do
    if hash[i] ~= 'mode' and recorded(unmarked(hash[i])) > 0 then
      return true
    end
  end
  return false
end

-- longestHold returns the ms until the last holder's entry in this record ends. Such an
-- entry does not say which lock it is for, so this errs on the long side.
local function longestHold()
  if redis.call('HLEN', record) > MANY then
    return math.huge
  end
  local entries, longest = redis.call('HGETALL', record), 0
  for i = 1, #entries, 2 do
    local deadline, holder = parse(entries[i + 1])
    if holder == entries[i] then
      longest = math.max(longest, deadline - millis())
    end
  end
  return longest
end

-- releaseMissing releases a hold whose field was gone, perhaps with an evicted key. The
-- name stays taken only for a MinHold, and for other holders who may still be at work.
local function releaseMissing(hadEntry)
  local left, holder = recorded(lock)
  if holder == field then
    write(lock, tonumber(linger), '*')
  elseif hadEntry and holder == '*' and redis.call('PTTL', lock) == -2 then
    local longest = longestHold()
    if longest >= left then
      return
    end
    write(lock, longest, '*')
  else
    return
  end
  publish(channel, '0')
end

local function run()
  local reply = unrecorded()
  if deleted then -- a mutex, which had no other holder
    redis.call('HDEL', record, lock)
    return reply
  end
  local hadEntry = redis.call('HEXISTS', record, field) == 1
  if hadEntry then
    write(field, (reply == GONE or lingers()) and tonumber(linger) or 0, field)
  end
  if reply == GONE then
    releaseMissing(hadEntry)
  elseif isGuarded() then
    recordLock('*')
  else
    write(lock, 0)
  end
  return reply
end
