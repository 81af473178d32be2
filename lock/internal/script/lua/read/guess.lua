-- A waiting Java writer leaves no mark, so overlapping readers would keep it out for
-- ever. But it listens on the lock's channel. If more clients listen there than have
-- waiting readers, a sweep leaves the mark GUESS on its behalf.
-- needs: read/turns read/java lib/listeners lib/publish
-- args: suspects

-- guessAtWriter sets, renews or removes that mark. A client that has just been served
-- may listen for a moment longer, so the first sweep to see one listener too many only
-- returns true. The client then sweeps again a little later, and says that it suspects.
local function guessAtWriter()
  local mark = redis.call('GET', writerMark)
  if mark and mark ~= GUESS then
    return false
  end
  local waiting = redis.call('HLEN', readersMark) - (isReadersTurn() and 1 or 0)
  -- Holding our readers back is no use to that writer while Java's own are inside.
  if listeners('redisson_rwlock:') <= waiting or readersInside() then
    if mark then
      redis.call('DEL', writerMark)
      publish(tagged('redisson_rwlock:'), '1')
    end
    return false
  elseif mark or suspects == 'yes' then
    redis.pcall('SET', writerMark, GUESS, 'PX', PATIENCE / 2) -- unless memory is full
    return false
  end
  return true
end
