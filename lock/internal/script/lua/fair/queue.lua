-- The fair mutex, as Redisson's FairLock: the mutex's Hash, a List of waiters,
-- and a Sorted Set of the times at which they count as dead.
-- needs: lib/clock lib/publish
-- keys: lock queue deadlines
-- args: field

local PATIENCE = 5000 -- a waiter that has not asked for so long is dead

local droppable = 500 -- dead waiters that this run may still drop one by one

-- head drops dead waiters from the front. It returns the first that is left, and
-- its deadline, at which those behind it ask again.
local function head()
  while true do
    local first = redis.call('LINDEX', queue, 0)
    local deadline = first and tonumber(redis.call('ZSCORE', deadlines, first) or 0)
    if not first or deadline > millis() then
      return first, deadline
    elseif droppable > 0 then
      droppable = droppable - 1
      redis.call('LPOP', queue)
      redis.call('ZREM', deadlines, first)
    elseif redis.call('ZCOUNT', deadlines, integer(millis() + 1), '+inf') == 0 then
      redis.call('DEL', queue, deadlines)
    else
      return first, millis()
    end
  end
end

local function leave()
  if redis.call('ZREM', deadlines, field) == 1 then
    redis.call('LREM', queue, 1, field)
  end
end

-- keep lets a queue of dead waiters run out, given the lock's PTTL. Java never
-- refreshes the queue, so one with Java waiters has no TTL. Any other outlasts
-- the lease, since one may join just as the last of ours dies, and sleep so long.
local function keep(left, mixed)
  for _, key in ipairs({queue, deadlines}) do
    if mixed then
      redis.call('PERSIST', key)
    else
      redis.call('PEXPIRE', key, integer(PATIENCE + 2 * math.max(left, 0)))
    end
  end
end

local function wake(waiter)
  publish(tagged('redisson_lock__channel:') .. ':' .. waiter, '0')
end
