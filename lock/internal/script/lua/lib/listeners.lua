-- needs: lib/tagged

-- listeners counts the clients on this node that wait on one of the lock's
-- channels. It is 0 if that is denied.
local function listeners(prefix)
  return redis.pcall('PUBSUB', 'NUMSUB', tagged(prefix))[2] or 0
end
