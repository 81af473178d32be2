-- The read side of Redisson's ReadWriteLock. Each reader has a field in the
-- Hash, and a timeout key whose TTL is its own lease. The Hash's TTL is the
-- longest of those.
--
-- other is the field of a hold that this one is nested in. A writer waits for
-- that hold, so it must not keep this one out. followed says that more of this
-- client's readers wait behind this one.
-- needs: read/turns lib/refusal lib/prolong
-- keys: timeout
-- shared: ttl waits followed
-- args: other

local ROOM = 1000000

local function refuse(ms, sweep)
  if waits == 'yes' then
    readersWait()
  end
  return refusal(ms, sweep)
end

local function run()
  local left, held = redis.call('PTTL', lock), redis.call('HGET', lock, 'mode')
  local again = left ~= -2 and redis.call('HEXISTS', lock, field) == 1
  local nested = other ~= '' and redis.call('HEXISTS', lock, other) == 1
  if left ~= -2 and held ~= 'read' and not again and not (nested and string.sub(other, -6) == ':write') then
    return refuse(left)
  end
  local writer = redis.call('PTTL', writerMark)
  if writer ~= -2 and not again and not nested and not isReadersTurn() then
    local mark = redis.call('GET', writerMark)
    if mark == GUESS and left == -2 and writer > TURN then -- the writer gets a head start, and no more
      writer = TURN
      redis.call('PEXPIRE', writerMark, TURN)
    end
    -- A writer may lift its mark (see write/claim), and a guess does not make TryLock fail.
    if not string.find(mark, ' lifted %d+$') and (mark ~= GUESS or waits == 'yes') then
      return refuse(writer, mark == GUESS) -- a sweep renews a guess, or takes it back
    end
  end
  if not again or prolong(timeout, ttl) == 0 then
    redis.call('SET', timeout, '1', 'PX', ttl)
    redis.call('HSET', lock, 'mode', held or 'read', field, '1')
  end
  prolong(lock, ttl)
  if waits == 'yes' and followed == 'no' then
    readersServed()
  end
  return ROOM
end
