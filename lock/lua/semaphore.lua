-- The semaphore: a Hash whose field mode is "semaphore:<permits>". Each holder's
-- field is "<count> <deadline>", by the server's clock. The Hash lasts as long
-- as its last permit.
-- Keys: the semaphore.

local function deadlineOf(value)
  return tonumber(string.match(value, ' (%d+)$'))
end

-- permit returns a live holder's count and deadline, or nil.
local function permit(key, field, now)
  local value = redis.call('HGET', key, field)
  if value and deadlineOf(value) > now then
    return string.match(value, '^%d+'), deadlineOf(value)
  end
end

local function store(key, field, count, deadline, now)
  redis.call('HDEL', key, '') -- no such field; lets it work when memory is full
  redis.call('HSET', key, field, count .. ' ' .. integer(deadline))
  return prolong(key, integer(deadline - now))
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
  local now = millis()
  local count, deadline = permit(KEYS[k], field, now)
  return count and store(KEYS[k], field, count, math.max(deadline, now + lease), now) or 0
end

function op.count(k, field, count)
  local now = millis()
  local held, deadline = permit(KEYS[k], field, now)
  return held and store(KEYS[k], field, count, deadline, now) or 0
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
  redis.call('HSET', key, 'mode', mode)
  store(key, field, '1', now + lease, now)
  return GRANTED
end

-- release returns 1, or 0 if the permit was gone.
function op.release(k, field, linger, channel)
  local key, now = KEYS[k], millis()
  local held = permit(key, field, now)
  if held and linger ~= '0' then
    return store(key, field, '1', now + linger, now)
  end
  if redis.call('HDEL', key, field) == 1 then
    if redis.call('HLEN', key) <= 64 then -- in a small one, look for the dead too
      sweep(key, now)
    end
    if redis.call('HLEN', key) == 1 then
      redis.call('DEL', key)
    end
    publish(channel, '0')
  end
  return held and 1 or 0
end
