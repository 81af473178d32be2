-- A waiting Java writer leaves no mark, so overlapping readers would keep it out for
-- ever. But it listens on the lock's channel. If more clients listen there than have
-- waiting readers, a sweep leaves the mark GUESS on its behalf.
-- needs: read/turns read/java lib/listeners lib/clock lib/publish
-- keys: listenerMark

-- A client that has just been served may listen for a moment longer, so the surplus must
-- be seen twice, this many ms apart. listenerMark has the time of the first sighting.
local CONFIRM = 50

local function guessAtWriter()
  local mark = redis.call('GET', writerMark)
  if mark and mark ~= GUESS then
    return
  end
  local waiting = redis.call('HLEN', readersMark) - (isReadersTurn() and 1 or 0)
  -- Holding our readers back is no use to it while Java's own are inside.
  if listeners('redisson_rwlock:') <= waiting or readersInside() then
    if redis.call('DEL', writerMark, listenerMark) > 0 and mark then
      publish(tagged('redisson_rwlock:'), '1')
    end
    return
  end
  local since = redis.call('GET', listenerMark)
  if mark or since and millis() >= since + CONFIRM then
    redis.call('DEL', listenerMark)
    redis.call('SET', writerMark, GUESS, 'PX', PATIENCE / 2)
  elseif not since then
    redis.call('SET', listenerMark, integer(millis()), 'PX', 2 * PATIENCE)
  end
end
