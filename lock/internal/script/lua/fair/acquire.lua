-- Joins the queue only if the caller will wait.
-- needs: fair/queue lib/refusal lib/prolong
-- shared: ttl waits

local JAVA_WAIT = 300000 -- what a Java waiter takes off all scores as it leaves

-- enqueue adds the waiter, or gives it a new deadline where it stands.
local function enqueue(now)
  local deadline = now + PATIENCE
  if mixed(now) then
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
  keep(now)
end

local function run()
  local left = redis.call('PTTL', lock)
  if left ~= -2 and redis.call('HEXISTS', lock, field) == 1 then
    prolong(lock, ttl)
    return 0
  end
  local now = millis()
  local first, deadline = head(now)
  if left == -2 and (not first or first == field) then
    redis.call('HSET', lock, field, '1')
    redis.call('PEXPIRE', lock, ttl)
    leave()
    return 0
  end
  if waits == 'yes' then
    enqueue(now)
  end
  return refusal(left == -2 and deadline - now or left)
end
