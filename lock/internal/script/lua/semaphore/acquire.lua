-- needs: semaphore/update lib/refusal lib/crowd
-- shared: ttl permits

local function room()
  return permits + 1 - redis.call('HLEN', lock)
end

local function run()
  local wanted = 'semaphore:' .. permits
  local left, found = redis.call('PTTL', lock), redis.call('HGET', lock, 'mode') or ''
  if left ~= -2 and found ~= wanted then
    local limit = string.match(found, '^semaphore:(%d+)$')
    return limit and {err = 'WRONGTYPE the semaphore is in use with ' .. limit .. ' permits'} or refusal(left)
  end
  if redis.call('HEXISTS', lock, field) == 1 and update(nil, ttl) == LIVE then
    return math.max(0, room())
  end
  if room() <= 0 then
    if tonumber(permits) > SMALL then
      return refusal(left, crowd(), true)
    end
    local _, soonest = dropDead(redis.call('HGETALL', lock))
    if room() <= 0 then
      return refusal(soonest, crowd())
    end
  end
  redis.call('HSET', lock, 'mode', wanted, field, '1 ' .. integer(now + ttl))
  prolong(lock, ttl)
  return room()
end
