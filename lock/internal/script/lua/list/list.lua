-- The wait list is a Sorted Set of the clients that wait for a lock, oldest first. It
-- decides who may ask for the lock, and never who holds it. Each client in it is
-- subscribed to a channel of its own, and place is this caller's name.
--
-- Those who may ask are the front of the list. That is normally just its head. The
-- Hash frontState lasts as long as the list, and has these fields:
--   extra   how many clients are in the front besides the head
--   holder  the lock's newest holder, as last seen
--   need    how many permits the head waits for
--   called  when the head was first found to leave the lock free
--   slow    set if the head was dropped for that before, and has come back
-- needs: lib/tagged
-- keys: lock list frontState
-- shared: mode
-- args: place

-- The messages on a client's channel.
local ASK = 'ask' -- it is in the front, and the lock may be free
local FRONT = 'front' -- it is in the front, and the lock has just been taken
local NEXT = 'next' -- it is just behind the front, or nearer

local function at(rank)
  return redis.call('ZRANGE', list, rank, rank)[1]
end

local function extra()
  return tonumber(redis.call('HGET', frontState, 'extra') or 0)
end

local function remove(rank)
  redis.call('ZREMRANGEBYRANK', list, rank, rank)
  if rank == 0 then
    redis.call('HDEL', frontState, 'need', 'called', 'slow')
  end
end

-- call sends a client a message, and reports whether it is still subscribed.
local function call(client, message)
  local isFairWaiter = string.sub(client, -1) ~= ':' -- it goes by its ID, and has a channel already
  local channel = (isFairWaiter and tagged('redisson_lock__channel:') or list) .. ':' .. client
  return mode == 'cluster' and redis.pcall('SPUBLISH', channel, message) == 1 or redis.call('PUBLISH', channel, message) > 0
end

-- tell calls the client at rank. Any that is no longer subscribed has crashed or been
-- closed, so it is dropped, and the one behind it is called instead.
local function tell(rank, message)
  local client = at(rank)
  while client and not call(client, message) do
    remove(rank)
    client = at(rank)
  end
  return client
end

-- advance takes out the client at rank, and tells those who move up to the front, or
-- to just behind it.
local function advance(rank, message)
  local last = extra()
  remove(rank)
  if rank <= last then
    tell(last, message)
  end
  if rank <= last + 1 then
    tell(last + 1, NEXT)
  end
  if redis.call('EXISTS', list) == 0 then
    redis.call('DEL', frontState)
  end
end
