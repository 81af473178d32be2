-- One step of a sweep for dead readers. A script may read only the keys that it
-- declares, so each step returns the next cursor and a page of readers, and the
-- next step has their timeout keys at the end of KEYS. It runs alone.
--
-- Java's readers are never dropped, and keep the TTL as it is: in Redisson 3, a
-- live one's timeout key can lapse.
-- needs: lib/sweeper lib/publish read/guess
-- optional: recorded unmarked recordLock

local SUFFIX = ':rwlock_timeout:1'
local SLACK = 50 -- ms by which the lock may outlast its readers

-- settle drops the dead among the declared readers. If those are all there are,
-- it cuts the lock's TTL to the longest lease left.
local function settle()
  local live, longest = 0, 0
  for i = keysPerCall + 1, #KEYS do
    local reader = string.sub(KEYS[i], #tagged('') + 2, -#SUFFIX - 1)
    local left = redis.call('PTTL', KEYS[i])
    if left < 0 and recorded then -- it may have been evicted
      left = recorded(unmarked(reader))
    end
    if left <= 0 then
      redis.call('HDEL', lock, reader)
    elseif redis.call('HEXISTS', lock, reader) == 1 then
      live, longest = live + 1, math.max(longest, left)
    end
  end
  -- A needless write would make those who track the key look, and sweep, again.
  if redis.call('HLEN', lock) ~= live + 1 or live > 0 and redis.call('PTTL', lock) <= longest + SLACK then
    return
  end
  redis.call('PEXPIRE', lock, live > 0 and string.format('%.0f', longest + 1) or '0')
  if recorded and recorded(lock) > 0 then -- there is none if no reader keeps the record
    recordLock('*')
  end
  publish(tagged('redisson_rwlock:'), '0') -- waiters sleep for the TTL that they read
end

local function run()
  local suspicious = false
  if redis.call('HGET', lock, 'mode') ~= 'read' then
    return {'', {}}
  elseif #KEYS > keysPerCall then
    settle()
  elseif cursor == '0' then
    suspicious = guessAtWriter()
  end
  local hash, following = sweepPage()
  local readers = {}
  for i = 1, #hash, 2 do
    if string.find(hash[i], '/', 1, true) then
      readers[#readers + 1] = hash[i]
    end
  end
  return {following, readers, suspicious and 1 or 0}
end
