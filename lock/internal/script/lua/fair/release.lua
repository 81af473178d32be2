-- Also serves a waiter that gives up. Each waiter has its own channel.
-- needs: fair/queue lib/expire lib/publish

local function run()
  local outcome = drop(expire)
  if outcome == GONE then
    leave()
  end
  if outcome ~= GONE or redis.call('EXISTS', lock) == 0 then
    local first = head(millis())
    if first then
      publish('redisson_lock__channel:' .. tagged() .. ':' .. first, '0')
    end
  end
  return outcome
end
