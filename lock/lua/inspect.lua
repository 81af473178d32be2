-- Reading and breaking a lock of any kind. Keys: the lock.

-- status returns the TTL, the Hash and, for a semaphore, the time.
function op.status(k)
  local key = KEYS[k]
  local foreign = {err = 'WRONGTYPE the Hash is too large for a lock'}
  if redis.call('HLEN', key) > 100000 then
    return foreign
  end
  local hash = redis.call('HGETALL', key)
  for _, text in ipairs(hash) do
    if #text > 400 then
      return foreign
    end
  end
  local timed = string.find(redis.call('HGET', key, 'mode') or '', '^semaphore:')
  return {redis.call('PTTL', key), hash, timed and millis() or 0}
end

-- force deletes the lock if it has field, which status has shown to be a
-- holder's. It returns 1 if the lock is then free, and tells the channel so.
function op.force(k, field, message, channel)
  if redis.call('HEXISTS', KEYS[k], field) == 1 then
    redis.call('DEL', KEYS[k])
  end
  if redis.call('EXISTS', KEYS[k]) == 1 then
    return 0
  end
  publish(channel, message)
  return 1
end
