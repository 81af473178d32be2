-- Renews a hold whose lease is the key's TTL, but only if its field is still there.
-- A renewal never shortens the TTL, because the holder may rely on an earlier and
-- longer one. steady is 'yes' if the client has never asked for a longer one, which
-- saves reading the TTL.
-- needs: lib/marks lib/prolong
-- shared: ttl steady

local function run()
  if redis.call('HEXISTS', lock, field) == 0 then
    return missing()
  elseif steady == 'yes' then
    redis.call('PEXPIRE', lock, ttl)
  else
    prolong(lock, ttl)
  end
  return LIVE
end
