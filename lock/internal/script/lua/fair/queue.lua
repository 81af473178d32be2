-- The fair mutex, as Redisson's FairLock: the mutex's Hash, a List of waiters,
-- and a Sorted Set of the times at which they count as dead.
-- needs: lib/clock
-- keys: lock queue deadlines
-- args: field

local PATIENCE = 5000 -- a waiter that has not asked for so long is dead

-- mixed reports whether Java waiters are queued: only they, and those behind
-- them, have later deadlines than ours can be.
local function mixed(now)
  return redis.call('ZCOUNT', deadlines, integer(now + PATIENCE + 1), '+inf') > 0
end

-- keep lets a queue of dead waiters run out, but never one with Java waiters.
local function keep(now)
  if mixed(now) then
    redis.call('PERSIST', queue)
    redis.call('PERSIST', deadlines)
  else
    redis.call('PEXPIRE', queue, PATIENCE)
    redis.call('PEXPIRE', deadlines, PATIENCE)
  end
end

local function leave()
  if redis.call('ZREM', deadlines, field) == 1 then
    redis.call('LREM', queue, 1, field)
    keep(millis())
  end
end

-- head drops dead waiters from the front. It returns the first live one, and
-- its deadline, at which those behind it ask again.
local function head(now)
  while true do
    local first = redis.call('LINDEX', queue, 0)
    local deadline = first and tonumber(redis.call('ZSCORE', deadlines, first) or 0)
    if not first or deadline > now then
      return first, deadline
    end
    redis.call('LPOP', queue)
    redis.call('ZREM', deadlines, first)
  end
end
