-- The write side of Redisson's ReadWriteLock: a Hash with the field mode.
-- Keys: the lock; the mark that a waiting writer leaves, to hold new readers back.

local PATIENCE = 5000 -- a mark outlives its writer by at most so long

-- acquire leaves a mark only if its caller will wait.
function op.acquire(k, field, lease, waits)
  local key, mark = KEYS[k], KEYS[k + 1]
  local ttl = redis.call('PTTL', key)
  if ttl == -2 then
    redis.call('HSET', key, 'mode', 'write', field, '1')
    redis.call('PEXPIRE', key, lease)
    redis.call('DEL', mark)
    return GRANTED
  end
  if op.renew(k, field, lease) == 1 then
    return GRANTED
  end
  if waits ~= '' and redis.call('HGET', key, 'mode') == 'read' then
    redis.call('SET', mark, field, 'PX', PATIENCE)
  end
  return busy(ttl)
end

-- release also serves a waiter that gives up. It returns 1, or 0 if there was
-- no hold.
function op.release(k, field, linger, channel)
  local key, mark = KEYS[k], KEYS[k + 1]
  if linger ~= '0' and redis.call('HLEN', key) > 2 then
    return redis.call('HEXISTS', key, field) -- its own readers need the TTL
  end
  local held = drop(key, field, linger)
  if held == 0 then
    if redis.call('GET', mark) == field then
      redis.call('DEL', mark)
      publish(channel, '1')
    end
  elseif linger == '0' then
    if redis.call('HLEN', key) == 1 then
      redis.call('DEL', key)
    else
      redis.call('HSET', key, 'mode', 'read') -- it also reads: a downgrade
    end
    publish(channel, '1')
  end
  return held
end
