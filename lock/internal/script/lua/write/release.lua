-- Also serves a waiter that gives up. If the writer's own readers remain, this
-- is a downgrade, and the reply asks for a sweep, which cuts the TTL to theirs.
-- needs: read/turns lib/expire lib/lingers lib/publish
-- keys: finishedTimeout

-- finish keeps the name taken. Beside its own readers, which need the TTL, the
-- writer stays as one more reader.
local function finish()
  if redis.call('HLEN', lock) == 2 then
    return expire()
  end
  rename(field, string.sub(marked(FINISHED_SIGN), 1, -#':write' - 1), '1')
  redis.call('SET', finishedTimeout, '1', 'PX', linger)
end

local function run()
  local outcome, channel = drop(finish), tagged('redisson_rwlock:')
  if outcome == GONE then
    if redis.call('GET', writerMark) == field then
      redis.call('DEL', writerMark)
      publish(channel, '1')
    end
    return GONE
  end
  publish(channel, '1')
  if lingers() then
    return outcome
  end
  beginReadersTurn()
  if redis.call('HLEN', lock) == 1 then
    redis.call('DEL', lock)
    return outcome
  end
  redis.call('HSET', lock, 'mode', 'read')
  return {outcome, 'sweep'}
end
