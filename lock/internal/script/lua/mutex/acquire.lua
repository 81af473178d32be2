-- The mutex, as Redisson's Lock: a Hash of one field, whose TTL is the lease.
-- keys: lock
-- shared: ttl
-- args: field

local function run()
  local left = redis.call('PTTL', lock)
  if left == -2 then
    redis.call('HSET', lock, field, '1')
    redis.call('PEXPIRE', lock, ttl)
  elseif redis.call('HEXISTS', lock, field) == 1 then -- an earlier try's reply was lost
    -- needs: lib/prolong
    prolong(lock, ttl)
  else
    -- needs: lib/refusal
    return refusal(left)
  end
  return 0
end
