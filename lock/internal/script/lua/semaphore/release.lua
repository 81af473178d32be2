-- Gives a hold's permits back, or keeps them for what is left of its MinHold. It
-- replies as the mutex's release does.
-- needs: semaphore/permits semaphore/weight lib/drop lib/rename lib/publish

-- tidy drops the permits that have run out, and makes the Hash end with the last of
-- the others. Otherwise the name would stay taken for the whole lease that was given
-- back. Finished permits are never released again, so it reads more for their sake.
local function tidy()
  local fields = redis.call('HLEN', lock)
  if fields == 1 then
    redis.call('DEL', lock)
  elseif fields <= (linger == '0' and SMALL or 8 * SMALL + weight) then
    local _, _, last = dropDead(redis.call('HGETALL', lock))
    redis.call('PEXPIRE', lock, integer(last))
  end
end

local function run()
  local changed = false
  local fate = eachPermit(function(first)
    local value = redis.call('HGET', lock, field)
    local dropped = drop(function()
      rename(field, marked(FINISHED_SIGN), (first and '1' or FURTHER) .. ' ' .. integer(now + linger))
    end)
    changed = changed or dropped ~= GONE
    return value and deadlineOf(value) <= now and GONE or dropped
  end)
  if changed then
    tidy()
    local heard = publish(tagged('redisson_lock__channel:'), '0')
    return fate == LIVE and LIVE + heard or fate
  end
  return fate
end
