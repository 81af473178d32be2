-- needs: lib/tagged
-- shared: mode

-- publish wakes waiters, and returns how many clients on this node heard. It does not
-- fail if an ACL denies it, since waiters also poll. On a cluster, Redisson may listen
-- for either kind of message, and holdfast listens for both.
local function publish(channel, message)
  local sharded = mode == 'cluster' and tonumber(redis.pcall('SPUBLISH', channel, message)) or 0
  return math.max(sharded, tonumber(redis.pcall('PUBLISH', channel, message)) or 0)
end
