-- Takes a client that no longer waits out of the wait list.
-- needs: list/list

local function run()
  local rank = redis.call('ZRANK', list, place)
  if rank then
    advance(rank, ASK)
  end
  return 0
end
