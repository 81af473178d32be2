-- The read side of Redisson's ReadWriteLock. Each reader has a field in the
-- Hash, and a timeout key whose TTL is its own lease. The Hash's TTL is the
-- longest of those.
-- Keys: the lock, the reader's timeout key, a waiting writer's mark.

local TIMEOUT = ':rwlock_timeout:'

function op.renew(k, field, lease)
  if redis.call('HEXISTS', KEYS[k], field) == 0 or prolong(KEYS[k + 1], lease) == 0 then
    return 0
  end
  return prolong(KEYS[k], lease)
end

-- outer is the field of a hold that this one is nested in. A writer waits for
-- that hold, so it must not keep this one out.
function op.acquire(k, field, lease, outer)
  local key = KEYS[k]
  local ttl = redis.call('PTTL', key)
  if op.renew(k, field, lease) == 1 then
    return GRANTED
  end
  local nested = outer ~= '' and redis.call('HEXISTS', key, outer) == 1
  local mode = redis.call('HGET', key, 'mode')
  if ttl ~= -2 and mode ~= 'read' and not (nested and string.sub(outer, -6) == ':write') then
    return busy(ttl)
  end
  local marked = redis.call('PTTL', KEYS[k + 2])
  if marked ~= -2 and not nested then
    return busy(marked)
  end
  redis.call('SET', KEYS[k + 1], '1', 'PX', lease)
  redis.call('HSET', key, 'mode', mode or 'read', field, '1')
  prolong(key, lease)
  return GRANTED
end

-- settle drops dead readers, and cuts the lock's TTL to what the others have
-- left. A script may read only the keys that it declares, so if any timeout key
-- is not among them, it changes nothing and returns the names of all.
function op.settle(k, field, _, channel, last)
  local key, own = KEYS[k], KEYS[k + 1]
  if redis.call('HGET', key, 'mode') ~= 'read' then
    return 1
  end
  local declared = {}
  for i = k + 1, last do
    declared[KEYS[i]] = true
  end
  local prefix = string.sub(own, 1, #own - #field - #TIMEOUT - 1)
  local hash = redis.call('HGETALL', key)
  local names, dead, longest, complete = {}, {}, 0, true
  for i = 1, #hash, 2 do
    local left = 0
    for n = 1, tonumber(hash[i + 1]) or 0 do -- Java has a key for each re-entry
      local name = prefix .. hash[i] .. TIMEOUT .. n
      names[#names + 1] = name
      complete = complete and declared[name]
      left = complete and math.max(left, redis.call('PTTL', name)) or 0
    end
    if left == 0 and hash[i] ~= 'mode' then
      dead[#dead + 1] = hash[i]
    end
    longest = math.max(longest, left)
  end
  if not complete then
    return names
  end
  if longest == 0 then
    redis.call('DEL', key)
    publish(channel, '0')
    return 1
  end
  for _, reader in ipairs(dead) do
    redis.call('HDEL', key, reader)
  end
  return redis.call('PEXPIRE', key, integer(longest + 1))
end

-- release returns 0 if the hold was gone, and otherwise as settle does.
function op.release(k, field, linger, channel, last)
  local key, own = KEYS[k], KEYS[k + 1]
  local left = redis.call('PTTL', own)
  local held = linger == '0' and redis.call('HDEL', key, field) or redis.call('HEXISTS', key, field)
  redis.call('PEXPIRE', own, held == 1 and linger or '0')
  if held == 0 then
    return 0
  end
  -- The TTL stays as it is if it is clearly another reader's, or if so many are
  -- left that reading them all would stall the server.
  local others = redis.call('HLEN', key) - 1
  if others > 64 or others > 0 and redis.call('PTTL', key) > left + 50 then
    return 1
  end
  return op.settle(k, field, linger, channel, last)
end
