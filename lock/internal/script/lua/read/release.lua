-- Also serves a waiter that gives up. If readers remain, the reply asks for a
-- sweep: they may be dead, and the TTL may have been this reader's.
-- needs: read/turns lib/drop lib/rename lib/publish
-- keys: timeout revokedTimeout finishedTimeout

local function finish()
  rename(field, marked(FINISHED_SIGN), '1')
  redis.call('SET', finishedTimeout, '1', 'PX', linger)
end

local function run()
  local outcome = drop(finish)
  redis.call('DEL', timeout, revokedTimeout, linger == '0' and finishedTimeout or timeout)
  if outcome == GONE then
    readersServed()
    return GONE
  elseif redis.call('HLEN', lock) > 1 then
    return {outcome, 'sweep'}
  end
  redis.call('DEL', lock)
  publish(tagged('redisson_rwlock:'), '0')
  return outcome
end
