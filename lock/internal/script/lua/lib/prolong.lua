-- prolong makes key last for at least ms, and returns 1 if it exists. It writes
-- even if the TTL is long enough, since WAIT confirms only writes.
local function prolong(key, ms)
  local left = redis.call('PTTL', key)
  if left > tonumber(ms) then
    ms = string.format('%.0f', left)
  end
  return redis.call('PEXPIRE', key, ms)
end
