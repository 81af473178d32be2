-- Releases a write lock, or removes the mark of a writer that gives up. It replies as
-- the mutex's release does. If the writer's own readers remain, this is a downgrade,
-- and the reply also asks for a sweep, which cuts the TTL to theirs.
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
    if string.sub(redis.call('GET', writerMark) or '', 1, #field) == field then
      redis.call('DEL', writerMark)
      publish(channel, '1')
    end
    return GONE
  end
  local heard = publish(channel, '1')
  outcome = outcome == LIVE and LIVE + heard or outcome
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
