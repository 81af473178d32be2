-- needs: lib/tagged
-- shared: mode

-- listeners counts the clients on this node that are subscribed to one of the lock's
-- channels. It returns 0 if an ACL denies that.
local function listeners(prefix)
  local sharded = mode == 'cluster' and redis.pcall('PUBSUB', 'SHARDNUMSUB', tagged(prefix))[2] or 0
  return math.max(sharded, redis.pcall('PUBSUB', 'NUMSUB', tagged(prefix))[2] or 0)
end
