-- Records a hold that was granted, resumed, renewed or detached.
-- needs: record/entries
-- optional: LIVE created

local unrecorded = run

local newEnd -- how the entry of each new mutex in this run begins

local function run()
  local reply = unrecorded()
  if type(reply) ~= 'number' or (operation == 'renew' or operation == 'detach') and reply ~= LIVE then
    return reply
  elseif created == lock then -- a new mutex, whose TTL need not be read
    newEnd = newEnd or integer(millis() + ttl) .. ' '
    redis.call('HSET', record, lock, newEnd .. field)
    return reply
  end
  local fields = redis.call('HLEN', lock) -- a mutex has one; the others add mode
  recordLock(fields <= 2 and field or '*')
  if fields > 1 then
    write(field, redis.call('PTTL', timeout or lock), field)
  end
  return reply
end
