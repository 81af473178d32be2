-- Takes a mutex. As in Redisson, that is a Hash whose one field names the holder, and
-- whose TTL is the lease. The mutex is free only if the key is absent.
-- keys: lock
-- shared: ttl
-- args: field
-- optional: created

-- For speed, a mutex is made as a copy of an earlier one in this run that has the same
-- field. COPY keeps the TTL, and does nothing if its target exists. A grant's reply
-- is 0, or -1 to tell the client that the server refuses COPY.
local model, modelField, granted = nil, nil, 0

local function run()
  if field == modelField and granted == 0 then
    local copied = redis.pcall('COPY', model, lock)
    if copied == 1 then
      created = lock
      return granted
    elseif copied ~= 0 then
      granted = -1
    end
  end
  local left = redis.call('PTTL', lock)
  if left == -2 then -- the key is absent
    redis.call('HSET', lock, field, '1')
    redis.call('PEXPIRE', lock, ttl)
    created, model, modelField = lock, lock, field
  elseif redis.call('HEXISTS', lock, field) == 1 then
    -- An earlier try by the same caller was granted, but its reply was lost. The
    -- caller times its lease from this try, so the key must last for ttl from now.
    -- needs: lib/prolong
    prolong(lock, ttl)
  else
    -- needs: lib/refusal
    return refusal(left)
  end
  return granted
end
