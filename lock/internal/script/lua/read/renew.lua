-- needs: lib/marks lib/prolong
-- keys: timeout
-- shared: ttl

local function run()
  if redis.call('HEXISTS', lock, field) == 0 or prolong(timeout, ttl) == 0 then
    return missing()
  end
  return prolong(lock, ttl)
end
