-- Records how often the holder has entered.
-- needs: lib/marks mutex/detached
-- args: count

local function run()
  redis.call('HDEL', lock, '') -- no such field: see script.go on full memory
  if redis.call('HEXISTS', lock, field) == 0 then
    return missing()
  elseif redis.pcall('HGET', lock, field) ~= DETACHED then -- a late count must not spend a ticket
    redis.call('HSET', lock, field, count)
  end
  return LIVE
end
