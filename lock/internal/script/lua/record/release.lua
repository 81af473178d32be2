-- needs: record/entries lib/lingers
-- args: channel

local unrecorded = run

local FEW = 64

-- isGuarded reports whether a holder that keeps the record may remain. Java and
-- older releases do not, and their unlock would leave the lock's entry standing.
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

local function run()
  local reply = unrecorded()
  if redis.call('HEXISTS', record, field) == 1 then
    write(field, lingers() and tonumber(linger) or 0, field)
  end
  if reply == GONE then
    if select(2, recorded(lock)) == field then -- the key was evicted
      write(lock, tonumber(linger), '*')
      publish(channel, '0')
    end
  elseif isGuarded() then
    recordLock('*')
  else
    write(lock, 0)
  end
  return reply
end
