-- Returns the next cursor, a page of the Hash, its TTL, the time if it is a
-- semaphore, and how many clients wait.
-- needs: lib/page lib/clock lib/listeners

local function run()
  local hash, following = page()
  for _, text in ipairs(hash) do
    if #text > 400 then
      return {err = 'WRONGTYPE the Hash has a field or value too long for a lock'}
    end
  end
  local timed = string.find(redis.call('HGET', lock, 'mode') or '', '^semaphore:')
  local waiting = listeners('redisson_lock__channel:') + listeners('redisson_rwlock:')
  return {following, hash, redis.call('PTTL', lock), timed and millis() or 0, waiting}
end
