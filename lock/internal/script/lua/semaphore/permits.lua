-- The semaphore: a Hash whose field mode is "semaphore:<permits>". Each holder's
-- field is "<count> <deadline>", by the server's clock. The Hash lasts as long
-- as its last permit.
-- needs: lib/clock
-- keys: lock
-- limit: 50

local SMALL = 32 -- fields that a call may read at once; a larger Hash has sweeps

local now = millis()

local function deadlineOf(value)
  return tonumber(string.match(value, ' (%d+)$') or '')
end

-- dropDead removes the dead among some fields and values. It returns how many,
-- and the ms until the next could die.
local function dropDead(hash)
  local dead, soonest = 0, math.huge
  for i = 1, #hash, 2 do
    local deadline = deadlineOf(hash[i + 1]) or math.huge
    if deadline <= now then
      dead = dead + redis.call('HDEL', lock, hash[i])
    else
      soonest = math.min(soonest, deadline - now)
    end
  end
  return dead, soonest
end
