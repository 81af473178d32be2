-- keys: lock

-- rename moves a hold to another field. The key is never empty meanwhile, so it
-- keeps its TTL.
local function rename(from, to, value)
  redis.call('HDEL', lock, '') -- no such field: see script.go on full memory
  redis.call('HSET', lock, to, value)
  redis.call('HDEL', lock, from)
end
