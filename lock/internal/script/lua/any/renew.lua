-- Renews a hold whose lease is the key's TTL. The client says steady if nothing
-- can have made the TTL longer than this lease, which saves looking.
-- needs: lib/marks lib/prolong
-- shared: ttl steady

local function run()
  if redis.call('HEXISTS', lock, field) == 0 then
    return missing()
  elseif steady == 'yes' then
    return redis.call('PEXPIRE', lock, ttl)
  end
  return prolong(lock, ttl)
end
