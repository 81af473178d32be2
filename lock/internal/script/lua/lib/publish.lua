-- needs: lib/tagged
-- shared: mode

-- publish wakes waiters, and returns how many clients on this node heard. If it
-- is denied, they poll. In a cluster, Redisson may listen either way.
local function publish(channel, message)
  if mode == 'cluster' then
    redis.pcall('SPUBLISH', channel, message)
  end
  local heard = redis.pcall('PUBLISH', channel, message)
  return type(heard) == 'number' and heard or 0
end
