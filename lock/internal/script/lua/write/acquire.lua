-- The write side of Redisson's ReadWriteLock: a Hash whose field mode is 'write'.
-- needs: read/turns lib/refusal lib/prolong
-- shared: ttl waits

local function run()
  local left = redis.call('PTTL', lock)
  if left ~= -2 and redis.call('HEXISTS', lock, field) == 1 then -- an earlier try's reply was lost
    prolong(lock, ttl)
    return 0
  end
  -- A writer that will not wait cannot starve readers, so it may pass them.
  local turn = left == -2 and waits == 'yes' and isReadersTurn()
  if left == -2 and not turn then
    redis.call('HSET', lock, 'mode', 'write', field, '1')
    redis.call('PEXPIRE', lock, ttl)
    redis.call('DEL', writerMark)
    return 0
  end
  local read = redis.call('HGET', lock, 'mode') == 'read'
  if waits == 'yes' and (read or turn) then
    -- needs: write/claim
    left = claim(left)
  end
  return refusal(turn and redis.call('PTTL', readersMark) or left, read)
end
