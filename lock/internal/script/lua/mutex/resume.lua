-- Takes over the detached hold whose field is other. That field goes, so its ticket
-- works only once.
-- needs: mutex/detached lib/rename lib/prolong lib/publish
-- shared: ttl
-- args: field other

local function run()
  if redis.call('HGET', lock, other) == DETACHED then
    local before = redis.call('PTTL', lock)
    rename(other, field, '1')
    redis.call('PEXPIRE', lock, ttl) -- nobody relies on the detached hold's lease
    if before > tonumber(ttl) then -- waiters sleep for the TTL that they have read
      publish(tagged('redisson_lock__channel:'), '0')
    end
  elseif redis.call('HEXISTS', lock, field) == 1 then -- an earlier try's reply was lost
    prolong(lock, ttl)
  else
    return {'spent'}
  end
  return 0
end
