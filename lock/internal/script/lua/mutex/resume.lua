-- Takes over the detached hold in the field other, which spends its ticket.
-- needs: mutex/detached lib/rename lib/prolong
-- shared: ttl
-- args: field other

local function run()
  if redis.call('HGET', lock, other) == DETACHED then
    rename(other, field, '1')
    redis.call('PEXPIRE', lock, ttl) -- nobody relies on the detached lease
  elseif redis.call('HEXISTS', lock, field) == 0 then -- or else an earlier try's reply was lost
    return {'spent'}
  end
  prolong(lock, ttl)
  return 0
end
