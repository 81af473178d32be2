-- Records a hold that was granted, resumed or renewed.
-- needs: record/entries
-- optional: LIVE

local unrecorded = run

local function run()
  local reply = unrecorded()
  if type(reply) ~= 'number' or operation == 'renew' and reply ~= LIVE then
    return reply
  end
  local fields = redis.call('HLEN', lock)
  local sole = fields == 1 or fields == 2 and redis.call('HEXISTS', lock, 'mode') == 1
  recordLock(sole and field or '*')
  if timeout then
    write(field, redis.call('PTTL', timeout), field)
  end
  return reply
end
