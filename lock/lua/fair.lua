-- The fair mutex, as Redisson's FairLock: the mutex's Hash, a List of waiters,
-- and a Sorted Set of the times at which they count as dead.
-- Keys: the lock, the List, the Sorted Set. Each waiter has its own channel.

local PATIENCE = 5000 -- a waiter that has not asked for so long is dead
local JAVA_WAIT = 300000 -- what a Java waiter takes off all scores as it leaves

-- mixed reports whether Java waiters are queued: only they, and those behind
-- them, have later deadlines than ours can be.
local function mixed(k, now)
  return redis.call('ZCOUNT', KEYS[k + 2], integer(now + PATIENCE + 1), '+inf') > 0
end

-- keep lets a queue of dead waiters run out, but never one with Java waiters.
local function keep(k, now)
  local forGood = mixed(k, now)
  for i = k + 1, k + 2 do
    if forGood then
      redis.call('PERSIST', KEYS[i])
    else
      redis.call('PEXPIRE', KEYS[i], PATIENCE)
    end
  end
end

local function leave(k, field)
  if redis.call('ZREM', KEYS[k + 2], field) == 1 then
    redis.call('LREM', KEYS[k + 1], 0, field)
    keep(k, millis())
  end
end

-- head drops dead waiters from the front. It returns the first live one, and
-- its deadline, at which those behind it ask again.
local function head(k, now)
  while true do
    local first = redis.call('LINDEX', KEYS[k + 1], 0)
    local deadline = first and tonumber(redis.call('ZSCORE', KEYS[k + 2], first) or 0)
    if not first or deadline > now then
      return first, deadline
    end
    redis.call('LPOP', KEYS[k + 1])
    redis.call('ZREM', KEYS[k + 2], first)
  end
end

-- enqueue adds a waiter, or gives it a new deadline where it stands.
local function enqueue(k, field, now)
  local queue, deadlines = KEYS[k + 1], KEYS[k + 2]
  local deadline = now + PATIENCE
  if mixed(k, now) then
    for _, ahead in ipairs(redis.call('LRANGE', queue, 0, -1)) do
      if ahead == field then
        break
      elseif not string.find(ahead, '/', 1, true) then
        deadline = deadline + JAVA_WAIT
      end
    end
  end
  if redis.call('ZADD', deadlines, integer(deadline), field) == 1 then
    redis.call('RPUSH', queue, field)
  end
  keep(k, now)
end

-- acquire joins the queue only if its caller will wait.
function op.acquire(k, field, lease, waits)
  local key = KEYS[k]
  local ttl = redis.call('PTTL', key)
  if ttl ~= -2 and op.renew(k, field, lease) == 1 then
    return GRANTED
  end
  local now = millis()
  local first, deadline = head(k, now)
  if ttl == -2 and (not first or first == field) then
    redis.call('HSET', key, field, '1')
    redis.call('PEXPIRE', key, lease)
    leave(k, field)
    return GRANTED
  end
  if waits ~= '' then
    enqueue(k, field, now)
  end
  return busy(ttl == -2 and deadline - now or ttl)
end

-- release also serves a waiter that gives up. It returns 1, or 0 if there was
-- no hold.
function op.release(k, field, linger, channel)
  local held = drop(KEYS[k], field, linger)
  if held == 0 then
    leave(k, field)
  end
  if redis.call('EXISTS', KEYS[k]) == 0 then
    local first = head(k, millis())
    if first then
      publish(channel .. ':' .. first, '0')
    end
  end
  return held
end
