-- Takes a mutex. As in Redisson, that is a Hash whose one field names the holder, and
-- whose TTL is the lease. The mutex is free only if the key is absent.
-- keys: lock
-- shared: ttl
-- args: field

local function run()
  local left = redis.call('PTTL', lock)
  if left == -2 then -- the key is absent
    redis.call('HSET', lock, field, '1')
    redis.call('PEXPIRE', lock, ttl)
  elseif redis.call('HEXISTS', lock, field) == 1 then
    -- An earlier try by the same caller was granted, but its reply was lost. The
    -- caller times its lease from this try, so the key must last for ttl from now.
    -- needs: lib/prolong
    prolong(lock, ttl)
  else
    -- needs: lib/refusal
    return refusal(left)
  end
  return 0
end
