-- needs: semaphore/permits lib/marks lib/prolong

-- update rewrites a live holder's field. It keeps the count unless given one,
-- and the deadline unless ms from now is later.
local function update(entries, ms)
  local value = redis.call('HGET', lock, field)
  if not value or deadlineOf(value) <= now then
    return missing()
  end
  local deadline = math.max(deadlineOf(value), now + ms)
  prolong(lock, integer(deadline - now))
  redis.call('HSET', lock, field, (entries or string.match(value, '^%d+')) .. ' ' .. integer(deadline))
  return LIVE
end
