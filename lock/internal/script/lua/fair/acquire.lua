-- Takes a fair mutex. A refused caller joins the queue if it will wait. It must ask
-- again before PATIENCE is over, which refreshes its deadline. The wait list may have
-- reserved the mutex for a client that waits without Fair.
-- needs: fair/java lib/refusal lib/prolong
-- shared: ttl waits
-- optional: reserved

local QUEUED = -1 -- the rank of any waiter but the first

-- refusals has, by lock, what this run's last waiter was told and found. The same
-- is true for all who are queued behind the first, so each of them costs one command.
local refusals = {}

local function deadlineIn(found)
  return integer(millis() + PATIENCE + (found.sums[field] or found.total))
end

-- enqueue adds the waiter, or gives it a new deadline where it stands.
local function enqueue(left, first, stands)
  local found, mixed = {first = first or field, stands = stands, sums = {}, total = 0}, isMixed()
  if not first then
    redis.call('DEL', deadlines) -- the List may have been evicted alone
  end
  keep(left, mixed) -- first, so that waiters keep their places when memory is full
  if mixed then
    local javas
    javas, found.sums = survey(left)
    for _, java in ipairs(javas) do
      found.total = java.sum
      if java.behindOurs then
        setTurn(java, PATIENCE)
      end
    end
  end
  if redis.call('ZADD', deadlines, deadlineIn(found), field) == 1 and redis.call('RPUSH', queue, field) == 1 then
    keep(left, false)
  end
  refusals[lock] = found
end

local function run()
  local found = refusals[lock]
  if found and found.first ~= field and redis.call('ZADD', deadlines, 'XX', 'CH', deadlineIn(found), field) == 1 then
    return refusal(found.stands, false, QUEUED)
  end
  local left = redis.call('PTTL', lock)
  if left ~= -2 and redis.call('HEXISTS', lock, field) == 1 then -- an earlier try's reply was lost
    prolong(lock, ttl)
    return 0
  end
  local first, deadline = head()
  local isFirst = not first or first == field
  if left == -2 and isFirst and (reserved or 0) == 0 then
    redis.call('HSET', lock, field, '1')
    redis.call('PEXPIRE', lock, ttl)
    if first then
      leave()
      keep(tonumber(ttl), isMixed())
    end
    refusals[lock] = nil
    return 0
  end
  if left == -2 and not isFirst and isJava(first) then -- the last message may have gone to a dead waiter
    wake(first)
  end
  local stands = left == -2 and not isFirst and deadline - millis() or left
  if waits == 'yes' then
    enqueue(left, first, stands)
  end
  return refusal(stands, false, not isFirst and QUEUED)
end
