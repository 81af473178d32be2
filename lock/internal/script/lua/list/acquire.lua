-- Lets only the front of the wait list have the lock. This wraps a kind's acquire, and
-- all that it can do to that is to turn a grant into a refusal.
--
-- A refused client joins the list, and one that is granted leaves it. waited is how many
-- ms ago it first joined, or 0. With that, a client that has lost its entry gets its
-- place back. A semaphore defines spare, and a fair mutex has a queue. Both leave untaken
-- what is reserved for those ahead.
-- needs: list/list lib/clock lib/refusal
-- args: waited
-- optional: spare weight queue reserved

local GRACE, SLOW_GRACE = 250, 1000 -- the ms for which the head may leave a free lock untaken
local KEEP = 300000 -- the list's TTL; its head asks again before that is over
local POLL = 1000 -- the ms for which the front may go without a look at the lock
-- The front of a mutex's list may be this much longer than the list. A client that unlocks
-- and locks again is then in it at once, and has the same head start as an outsider that does.
local DEBT = 8
local PAGE = 128

local unlisted = run

local function isRefusal(reply)
  return type(reply) == 'table' and reply[1] == 'busy'
end

-- join adds the client to the list, and returns its rank.
local function join()
  local arrival = micros() - waited * 1000
  if waited == '0' then -- it goes last, even if the clock has not advanced
    arrival = math.max(arrival, (redis.call('ZRANGE', list, -1, -1, 'WITHSCORES')[2] or 0) + 1)
  end
  redis.call('HDEL', frontState, '') -- this lets ZADD through when memory is full, as in lib/rename
  redis.call('ZADD', list, integer(arrival), place)
  return redis.call('ZRANK', list, place)
end

-- need returns how many permits the first n clients wait for. Only the head's weight is
-- known. Each of the others counts as 1 until it gets there.
local function need(n)
  return n - 1 + (redis.call('HGET', frontState, 'need') or 1)
end

local function isFree()
  return spare and spare() >= need(1) or redis.call('PTTL', lock) == -2
end

-- hurry calls a head that has not taken the free lock, and drops it if it still has not
-- asked when its grace is over. It returns the ms after which to look again.
local function hurry()
  local called, slow = unpack(redis.call('HMGET', frontState, 'called', 'slow'))
  local left = called and called + (slow and SLOW_GRACE or GRACE) - millis()
  if left and left > 0 then
    return left
  end
  if called or not call(at(0), ASK) then
    advance(0, ASK)
  end
  redis.call('HSET', frontState, 'called', integer(millis()))
  return GRACE
end

-- compete keeps outsiders from starving the list. They are clients that take the lock
-- without it, such as Redisson and TryLock. Against 20 of them, the head would win
-- one race in 21. So each grant to an outsider adds a client to the front, and each grant
-- to the list takes one away. That settles where the list gets half of the grants.
local function compete()
  if spare and spare() > 0 or redis.call('HLEN', lock) > PAGE or redis.call('HGET', lock, 'mode') == 'read' then
    return -- no race was lost, or the newest holder is unknown, or it is the readers' turn
  end
  local holder, seen = table.remove(redis.call('HKEYS', lock)), redis.call('HGET', frontState, 'holder')
  if holder and not (seen and string.sub(holder, 1, #seen) == seen) then
    redis.call('HSET', frontState, 'holder', holder)
    if seen then
      local last = redis.call('HINCRBY', frontState, 'extra', 1)
      tell(last, FRONT)
      tell(last + 1, NEXT)
    end
  end
end

-- askBehind is the try of a client that is not in the front. It runs the kind's acquire
-- wherever that cannot take what others wait for, because that also recognises a grant
-- whose reply was lost, and notices dead holders.
local function askBehind(rank)
  if spare or queue then
    reserved = need(rank)
  elseif redis.call('PTTL', lock) == -2 then
    return refusal(-1)
  end
  return unlisted()
end

-- served takes the client out of the list. It returns how many more of its callers could
-- enter, given that room for so many is left.
local function served(rank, room)
  -- All of a client's fields begin with its place, so this covers its whole turn.
  redis.call('HSET', frontState, 'holder', place, 'extra', math.max(0, extra() - 1))
  -- The next client asks at once if its first poll might come after this lease has ended.
  advance(rank, (room > 0 or tonumber(ttl) <= POLL) and ASK or FRONT)
  -- A semaphore would otherwise admit one client for each round trip.
  for behind = 1, math.min(room, 16) - 1 do
    if need(behind + 1) > room or not tell(behind, ASK) then
      break
    end
  end
  return math.floor(room / (redis.call('ZCARD', list) + 1))
end

local function try()
  local rank = redis.call('ZRANK', list, place)
  local joining = not rank
  if joining then
    -- The others may all have crashed, and then nobody would ever call this client.
    while at(0) and not call(at(0), NEXT) do
      advance(0, ASK)
    end
    rank = join()
  end

  -- A client that has just unlocked always finds the lock free, and leaves the watch
  -- over the head to those who are nearer.
  local watches = rank == extra() + 1 or rank > extra() and not joining
  local again = watches and isFree() and hurry()
  rank = redis.call('ZRANK', list, place) or join()
  if rank == 0 then
    redis.call('HDEL', frontState, 'called')
    redis.call('HSET', frontState, 'need', weight or 1)
    if joining and waited ~= '0' then
      redis.call('HSET', frontState, 'slow', '1')
    end
  end

  local behind = rank - extra()
  local reply = behind > 0 and askBehind(rank) or unlisted()
  if type(reply) == 'number' then
    return served(rank, reply)
  elseif not isRefusal(reply) then
    advance(rank, ASK)
  elseif behind > 0 then
    -- Those far back need not all wake up when the holder's lease ends.
    reply[2], reply[4] = again or behind == 1 and reply[2] or -1, behind
  elseif extra() < redis.call('ZCARD', list) + (spare and -1 or DEBT) then
    compete()
  end
  return reply
end

-- found begins a list with a client that was refused.
local function found(reply)
  redis.call('DEL', frontState) -- the last list may have been evicted alone
  join()
  redis.call('HSET', frontState, 'need', weight or 1)
  return reply
end

local function run()
  reserved = 0
  local first = redis.call('EXISTS', list) == 0 and unlisted()
  if first and not isRefusal(first) then
    return first
  end
  -- The keys must get their TTL even if a command fails, as under an ACL.
  local ok, reply = pcall(first and found or try, first)
  redis.call('PEXPIRE', list, KEEP)
  redis.call('PEXPIRE', frontState, KEEP)
  return ok and reply or error(reply)
end
