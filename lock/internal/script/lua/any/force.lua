-- Deletes the lock if it has the field other, which status has shown to be a
-- holder's. It returns 1 if the lock is then free, and tells the channel so.
-- needs: lib/publish
-- args: other channel message

local function run()
  if redis.call('HEXISTS', lock, other) == 1 then
    redis.call('DEL', lock)
  end
  if redis.call('EXISTS', lock) == 1 then
    return 0
  end
  publish(channel, message)
  return 1
end
