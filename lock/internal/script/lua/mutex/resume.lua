-- Takes over the hold in the field other. To resume, that must be detached, and
-- this spends its ticket. To replace, it is one that this client is done with.
-- needs: mutex/detached lib/rename lib/prolong
-- shared: ttl
-- args: field other

local function isOffered()
  if operation == 'replace' then
    return redis.call('HEXISTS', lock, other) == 1
  end
  return redis.call('HGET', lock, other) == DETACHED
end

local function run()
  if isOffered() then
    rename(other, field, '1')
    redis.call('PEXPIRE', lock, ttl) -- nobody relies on the other's lease
  elseif redis.call('HEXISTS', lock, field) == 1 then -- an earlier try's reply was lost
    prolong(lock, ttl)
  else
    return {'spent'}
  end
  return 0
end
