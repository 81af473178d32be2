-- Records how often the holder has entered.
-- needs: lib/marks mutex/detached
-- args: count

local function run()
  redis.call('HDEL', lock, '') -- this lets HSET through when memory is full, as in lib/rename
  if redis.call('HEXISTS', lock, field) == 0 then
    return missing()
  elseif redis.pcall('HGET', lock, field) ~= DETACHED then -- a late count must not spend a ticket
    redis.call('HSET', lock, field, count)
  end
  return LIVE
end
