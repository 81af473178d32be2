-- Records how often the holder has entered.
-- needs: lib/marks
-- args: count

local function run()
  redis.call('HDEL', lock, '') -- no such field: see script.go on full memory
  if redis.call('HEXISTS', lock, field) == 0 then
    return missing()
  end
  redis.call('HSET', lock, field, count)
  return LIVE
end
