-- The mutex, as Redisson's Lock: a Hash of one field, whose TTL is the lease.
-- Keys: the lock.

-- acquire finds its own field if an earlier try's reply was lost.
function op.acquire(k, field, lease)
  local key = KEYS[k]
  local ttl = redis.call('PTTL', key)
  if ttl ~= -2 then
    return op.renew(k, field, lease) == 1 and GRANTED or busy(ttl)
  end
  redis.call('HSET', key, field, '1')
  redis.call('PEXPIRE', key, lease)
  return GRANTED
end

-- release returns 0 if the hold was gone, and otherwise 1 plus the number of
-- clients that heard. There is no channel if the next acquire is in this run.
function op.release(k, field, linger, channel)
  local held = drop(KEYS[k], field, linger)
  if held == 0 or linger ~= '0' or channel == '' then
    return held
  end
  return 1 + publish(channel, '0')
end
