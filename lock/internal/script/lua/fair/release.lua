-- Releases a fair mutex, or takes out of the queue a waiter that gives up. That needs
-- a search of the List, so few calls share a run.
-- limit: 20
-- needs: fair/announce lib/expire

local function run()
  local before = redis.call('EXISTS', queue) == 1 and redis.call('PTTL', lock)
  local fate = drop(expire)
  if before then
    local left, wasFirst = redis.call('PTTL', lock), redis.call('LINDEX', queue, 0) == field
    if fate == GONE then
      leave()
    end
    if fate ~= GONE or left == -2 then
      announce(before, left)
    elseif wasFirst then
      -- Only the first waiter listens for the release of a holder without Fair.
      local first = head()
      if first then
        wake(first)
      end
    end
  end
  if fate == GONE then
    return GONE
  end
  local heard = publish(tagged('redisson_lock__channel:'), '0') -- for those who wait without Fair
  return fate == LIVE and LIVE + heard or fate
end
