-- A semaphore is a Hash whose field mode is "semaphore:<permits>". Each other field
-- is a permit that is taken, and has the value "<count> <deadline>", by the server's
-- clock. The Hash lasts as long as its last permit.
-- needs: lib/clock
-- keys: lock
-- limit: 50

local SMALL = 32 -- a call may read this many fields at once; a larger Hash needs a sweep

local now = millis()

local function deadlineOf(value)
  return tonumber(string.match(value, ' (%d+)$') or '')
end

-- dropDead removes the permits that have run out, among some fields and values. It
-- returns how many it removed, and the ms until the first and the last of the others
-- run out.
local function dropDead(hash)
  local dead, first, last = 0, math.huge, 0
  for i = 1, #hash, 2 do
    local deadline = deadlineOf(hash[i + 1])
    if deadline and deadline <= now then
      dead = dead + redis.call('HDEL', lock, hash[i])
    elseif deadline then
      first, last = math.min(first, deadline - now), math.max(last, deadline - now)
    end
  end
  return dead, first, last
end
