-- needs: semaphore/permits lib/drop lib/rename lib/publish

local function finish()
  rename(field, marked(FINISHED_SIGN), '1 ' .. integer(now + linger))
end

local function run()
  local value = redis.call('HGET', lock, field)
  local outcome = drop(finish)
  if outcome == GONE then
    return GONE
  end
  if redis.call('HLEN', lock) <= SMALL then
    dropDead(redis.call('HGETALL', lock))
  end
  if redis.call('HLEN', lock) == 1 then
    redis.call('DEL', lock)
  end
  publish(tagged('redisson_lock__channel:'), '0')
  return value and deadlineOf(value) <= now and GONE or outcome
end
