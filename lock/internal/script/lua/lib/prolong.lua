-- prolong makes key last for at least ms, and returns 1 if the key exists. It writes
-- even if the TTL is long enough already, because replicas confirm only writes.
local function prolong(key, ms)
  local left = redis.call('PTTL', key)
  if left > tonumber(ms) then
    ms = string.format('%.0f', left) -- tostring would round a large number
  end
  return redis.call('PEXPIRE', key, ms)
end
