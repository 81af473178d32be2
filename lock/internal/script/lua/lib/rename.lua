-- keys: lock

-- rename moves a hold to another field. It adds the new field first, so that the key
-- is never empty and keeps its TTL.
local function rename(from, to, value)
  -- When memory is full, Redis rejects a script's HSET unless the script has already
  -- written. This HDEL deletes nothing, but counts as that first write.
  redis.call('HDEL', lock, '')
  redis.call('HSET', lock, to, value)
  redis.call('HDEL', lock, from)
end
