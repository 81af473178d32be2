-- keys: lock
-- args: cursor
-- limit: 20

local PAGE = 128

-- page returns some fields and values, so that no run reads a large Hash whole,
-- and the next cursor. The first cursor is '0', and '' follows the last.
local function page()
  if cursor == '0' and redis.call('HLEN', lock) <= PAGE then
    return redis.call('HGETALL', lock), ''
  end
  local scan = redis.call('HSCAN', lock, cursor, 'COUNT', PAGE)
  return scan[2], scan[1] == '0' and '' or scan[1]
end
