-- One step of a sweep for dead holders. It returns the next cursor.
-- needs: semaphore/permits lib/sweeper lib/publish
-- optional: recordLock

local function run()
  if not string.find(redis.call('HGET', lock, 'mode') or '', '^semaphore:') then
    return {'', {}}
  end
  local hash, following = sweepPage()
  if dropDead(hash) > 0 then
    if redis.call('HLEN', lock) == 1 then
      redis.call('DEL', lock)
      if recordLock then
        recordLock('*')
      end
    end
    publish(tagged('redisson_lock__channel:'), '0')
  end
  return {following, {}}
end
