-- needs: record/entries
-- args: channel

local unrecorded = run

-- onlyJavaRemains is asked since Java's unlock would leave the entry standing.
local function onlyJavaRemains()
  return redis.call('HLEN', lock) <= 32 and not string.find(table.concat(redis.call('HGETALL', lock)), '/', 1, true)
end

local function run()
  local reply = unrecorded()
  if timeout then
    write(field, tonumber(linger), field)
  end
  if reply == GONE then
    if select(2, recorded(lock)) == field then -- the key was evicted
      write(lock, tonumber(linger), '*')
      publish(channel, '0')
    end
  elseif onlyJavaRemains() then
    write(lock, 0)
  else
    recordLock('*')
  end
  return reply
end
