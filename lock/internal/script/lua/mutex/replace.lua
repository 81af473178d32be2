-- Hands a mutex from one caller of a client to the next, with no moment in which it
-- is free. other is the field of the first, whose hold has already ended. If that field
-- is gone or revoked, the client no longer has the mutex to hand over.
-- needs: lib/rename lib/prolong
-- shared: ttl
-- args: field other

local function run()
  if redis.call('HEXISTS', lock, other) == 1 then
    rename(other, field, '1')
  elseif redis.call('HEXISTS', lock, field) == 0 then -- it exists if a reply was lost
    return {'spent'}
  end
  -- Nothing is published, so the TTL that waiters have read must not get shorter.
  prolong(lock, ttl)
  return 0
end
