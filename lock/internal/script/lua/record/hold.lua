-- Records a hold that was granted, resumed, renewed or detached.
-- needs: record/entries
-- optional: LIVE

local unrecorded = run

local function run()
  local reply = unrecorded()
  if type(reply) ~= 'number' or (operation == 'renew' or operation == 'detach') and reply ~= LIVE then
    return reply
  end
  local fields = redis.call('HLEN', lock) -- a mutex has one; the others add mode
  recordLock(fields <= 2 and field or '*')
  if fields > 1 then
    write(field, redis.call('PTTL', timeout or lock), field)
  end
  return reply
end
