-- needs: semaphore/permits semaphore/weight lib/marks lib/prolong

-- update rewrites the fields of a live hold, and returns its fate. It keeps the count
-- unless it is given one, and the deadline unless ms from now is later.
local function update(entries, ms)
  local count, deadline = entries, now + ms
  local fate = eachPermit(function()
    local value = redis.call('HGET', lock, field)
    if not value or deadlineOf(value) <= now then
      return missing()
    end
    count, deadline = count or string.match(value, '^%d+'), math.max(deadline, deadlineOf(value))
    return LIVE
  end)
  if fate ~= LIVE then
    return fate
  end
  prolong(lock, integer(deadline - now))
  return eachPermit(function(first)
    redis.call('HSET', lock, field, (first and count or FURTHER) .. ' ' .. integer(deadline))
    return LIVE
  end)
end
