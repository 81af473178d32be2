-- Sharing the queue with Java. A Java waiter's deadline is the last one in the
-- queue plus its own wait time, which it takes off the deadlines behind it when
-- it leaves. So each of ours adds the wait times of the Java waiters ahead.
-- With too little it would be dropped alive; with too much, it would block the
-- lock when dead.
--
-- A wait time shows only until the deadline before it is refreshed, so javaWaits
-- keeps it: a list of IDs and ms, separated by spaces.
-- needs: fair/queue
-- keys: javaWaits

local WINDOW = 1000 -- waiters, from the front, whose order with Java's is kept
local DEFAULT_WAIT = 300000 -- of Java's lock()

local function isJava(waiter)
  return not string.find(waiter, '/', 1, true)
end

-- isMixed reports whether Java waiters may be queued. Only they, and those behind
-- them, have later deadlines than ours can be; a short wait time may not show so.
local function isMixed()
  local last = redis.call('LINDEX', queue, -1)
  return last and (isJava(last) or redis.call('ZCOUNT', deadlines, integer(millis() + PATIENCE + 1), '+inf') > 0)
end

local function deadlineOf(waiter)
  return tonumber(redis.call('ZSCORE', deadlines, waiter) or 0)
end

-- waitOf works out a Java waiter's wait time. The first in a queue counted from
-- the end of the holder's lease. If that has been renewed since, the result is
-- too small, so one that is near the default is taken to be the default.
local function waitOf(waiter, before, left)
  if before then
    return math.max(0, deadlineOf(waiter) - deadlineOf(before))
  end
  local wait = math.max(0, deadlineOf(waiter) - millis() - math.max(left, 0))
  return wait > DEFAULT_WAIT / 2 and math.max(wait, DEFAULT_WAIT) or wait
end

-- survey returns the Java waiters in order, each with its ID and wait time and
-- the sum of the wait times up to its own. It also returns that sum for each of
-- ours, by ID. left is the lock's PTTL.
local function survey(left)
  local known = {}
  for waiter, wait in string.gmatch(redis.call('GET', javaWaits) or '', '(%S+) (%d+)') do
    known[waiter] = tonumber(wait)
  end
  local waiters, javas, sums, words, sum = redis.call('LRANGE', queue, 0, WINDOW - 1), {}, {}, {}, 0
  for i, waiter in ipairs(waiters) do
    if isJava(waiter) then
      local wait = known[waiter] or waitOf(waiter, waiters[i - 1], left)
      sum = sum + wait
      javas[#javas + 1] = {id = waiter, wait = wait, sum = sum, behindOurs = i > #javas + 1}
      words[#words + 1] = waiter .. ' ' .. integer(wait)
    else
      sums[waiter] = sum
    end
  end
  if #javas > 0 then
    redis.call('SET', javaWaits, table.concat(words, ' '), 'PX', PATIENCE)
  end
  return javas, sums
end

-- setTurn tells a Java waiter to expect its turn in ms. Before 3.32, Redisson
-- sleeps until then, and afterwards wakes only for a message.
local function setTurn(java, ms)
  redis.call('ZADD', deadlines, 'XX', integer(millis() + ms + java.sum), java.id)
end
