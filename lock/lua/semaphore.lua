-- The semaphore: a Hash whose field mode is "semaphore:<permits>". Each holder's
-- field is "<count> <deadline>", by the server's clock. The Hash lasts as long
-- as its last permit.
-- Keys: the semaphore.

local function deadlineOf(value)
  return tonumber(string.match(value, ' (%d+)$') or '')
end

-- update rewrites a live holder's field. It keeps the count unless given one,
-- and the deadline unless ms from now is later. It returns 1, or 0 if the
-- permit is gone.
local function update(key, field, count, ms)
  local now, value = millis(), redis.call('HGET', key, field)
  if not value or deadlineOf(value) <= now then
    return 0
  end
  local deadline = math.max(deadlineOf(value), now + ms)
  prolong(key, integer(deadline - now))
  redis.call('HSET', key, field, (count or string.match(value, '^%d+')) .. ' ' .. integer(deadline))
  return 1
end

-- sweep drops dead holders, and returns the ms until the next one could die.
local function sweep(key, now)
  local hash, soonest = redis.call('HGETALL', key), math.huge
  for i = 1, #hash, 2 do
    local deadline = deadlineOf(hash[i + 1]) or math.huge
    if deadline <= now then
      redis.call('HDEL', key, hash[i])
    else
      soonest = math.min(soonest, deadline - now)
    end
  end
  return soonest
end

function op.renew(k, field, lease)
  return update(KEYS[k], field, nil, lease)
end

function op.count(k, field, count)
  return update(KEYS[k], field, count, 0)
end

function op.acquire(k, field, lease, permits)
  local key, mode, now = KEYS[k], 'semaphore:' .. permits, millis()
  local ttl, found = redis.call('PTTL', key), redis.call('HGET', key, 'mode') or ''
  if ttl ~= -2 and found ~= mode then
    local limit = string.match(found, '^semaphore:(%d+)$')
    return limit and {err = 'WRONGTYPE the semaphore is in use with ' .. limit .. ' permits'} or busy(ttl)
  end
  if op.renew(k, field, lease) == 1 then
    return GRANTED
  end
  if redis.call('HLEN', key) > tonumber(permits) then
    local soonest = sweep(key, now)
    if redis.call('HLEN', key) > tonumber(permits) then
      return busy(soonest)
    end
  end
  redis.call('HSET', key, 'mode', mode, field, '1 ' .. integer(now + lease))
  prolong(key, lease)
  return GRANTED
end

-- release returns 1, or 0 if the permit was gone.
function op.release(k, field, linger, channel)
  local key, now = KEYS[k], millis()
  local held = update(key, field, nil, linger)
  if held == 1 and linger ~= '0' then
    redis.call('HSET', key, field, '1 ' .. integer(now + linger))
  elseif redis.call('HDEL', key, field) == 1 then
    if redis.call('HLEN', key) <= 64 then -- in a small one, look for the dead too
      sweep(key, now)
    end
    if redis.call('HLEN', key) == 1 then
      redis.call('DEL', key)
    end
    publish(channel, '0')
  end
  return held
end
