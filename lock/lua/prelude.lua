-- Every script is this file, then one kind's file, then driver.lua.
--
-- A kind fills the table op. Each operation gets the same arguments:
--   k      the index in KEYS of its first key, which is the lock's name
--   field  the holder's field in the lock's Hash
--   ms     a duration or a count, as text
--   extra  a channel or another argument, as text
--   last   the index in KEYS of its last key
--
-- Any operation can run twice, or late, with no harm: only acquire creates a
-- field, counts are set and never added to, and a live hold's TTL only grows.
--
-- When memory is full, Redis refuses a script's first write if that can use
-- memory. So whatever must still work then starts with HDEL or PEXPIRE.
local op = {}

local redis, KEYS, ARGV = redis, KEYS, ARGV -- locals are quicker

local GRANTED = 0

-- busy is acquire's refusal: minus the ms after which to ask again at most.
local function busy(ttl)
  if ttl < 0 then
    return -1000
  end
  return -ttl - 1
end

-- integer spells n with all its digits, as tostring does not.
local function integer(n)
  return string.format('%.0f', n)
end

-- micros and millis read the server's clock. No client's clock is trusted.
local function micros()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

local function millis()
  return math.floor(micros() / 1000)
end

-- prolong makes key last for at least ms, and reports whether it exists. It
-- writes even if the TTL is long enough, since WAIT confirms only writes.
local function prolong(key, ms)
  local left = redis.call('PTTL', key)
  if left > tonumber(ms) then
    ms = integer(left)
  end
  return redis.call('PEXPIRE', key, ms)
end

-- publish wakes waiters, and returns how many clients on this node heard. If
-- it is denied, they poll. In a cluster, Redisson may listen either way.
local function publish(channel, message)
  if ARGV[1] == 'cluster' then
    redis.pcall('SPUBLISH', channel, message)
  end
  local heard = redis.pcall('PUBLISH', channel, message)
  return type(heard) == 'number' and heard or 0
end

-- renew returns 1, or 0 if the hold is gone. The client says steady if nothing
-- can have made the TTL longer than this lease, which saves looking.
function op.renew(k, field, lease, steady)
  if redis.call('HEXISTS', KEYS[k], field) == 0 then
    return 0
  elseif steady == 'steady' then
    return redis.call('PEXPIRE', KEYS[k], lease)
  end
  return prolong(KEYS[k], lease)
end

-- count records re-entry. It returns 1, or 0 if the hold is gone.
function op.count(k, field, count)
  redis.call('HDEL', KEYS[k], '') -- no such field; see above on memory
  if redis.call('HEXISTS', KEYS[k], field) == 0 then
    return 0
  end
  redis.call('HSET', KEYS[k], field, count)
  return 1
end

-- fenced is acquire with a token, whose counter is the last key. The token is
-- at least the clock, so it still grows if the counter was lost. It is returned
-- as text, since Lua rounds above 2^53. If minting fails, the client undoes the
-- grant, as it does after any failed acquire.
function op.fenced(k, field, lease, extra, last)
  local counter, floor = KEYS[last], micros()
  local previous = tonumber(redis.call('GET', counter) or 0)
  if not previous then
    return {err = 'WRONGTYPE the fencing counter is not a number'}
  end
  local answer = op.acquire(k, field, lease, extra)
  if answer ~= GRANTED then
    return answer
  end
  if previous < floor then
    redis.call('SET', counter, integer(floor))
  else
    redis.call('INCR', counter)
  end
  return redis.call('GET', counter)
end

-- drop ends a hold, and returns 1, or 0 if it was gone. With time left of a
-- MinHold, the field stays and the key runs out then.
local function drop(key, field, linger)
  if linger == '0' then
    return redis.call('HDEL', key, field)
  end
  if redis.call('HEXISTS', key, field) == 0 then
    return 0
  end
  return redis.call('PEXPIRE', key, linger)
end

