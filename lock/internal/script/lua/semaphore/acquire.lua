-- Takes weight permits, or none. The wait list may have reserved some for others.
-- needs: semaphore/update lib/refusal
-- shared: ttl permits
-- optional: spare reserved

local MANY = 1000000 -- a larger number than this may not fit in a reply

-- spare returns how many permits are free.
function spare()
  local taken = math.max(0, redis.call('HLEN', lock) - 1)
  return math.max(0, math.min(permits - taken, MANY))
end

local function run()
  local wanted = 'semaphore:' .. permits
  local left, found = redis.call('PTTL', lock), redis.call('HGET', lock, 'mode') or ''
  if left ~= -2 and found ~= wanted then
    local limit = string.match(found, '^semaphore:(%d+)$')
    return limit and {err = 'WRONGTYPE the semaphore is in use with ' .. limit .. ' permits'} or refusal(left)
  end
  -- An earlier try may have been granted, and its reply lost.
  if redis.call('HEXISTS', lock, field) == 1 and update(nil, ttl) == LIVE then
    return spare()
  end
  local needed = weight + (reserved or 0)
  if spare() < needed then
    if tonumber(permits) > SMALL then
      return refusal(left, true)
    end
    local _, soonest = dropDead(redis.call('HGETALL', lock))
    if spare() < needed then
      return refusal(math.min(soonest, left))
    end
  end
  eachPermit(function(first)
    redis.call('HSET', lock, 'mode', wanted, field, (first and '1' or FURTHER) .. ' ' .. integer(now + ttl))
    return LIVE
  end)
  prolong(lock, ttl)
  return spare()
end
