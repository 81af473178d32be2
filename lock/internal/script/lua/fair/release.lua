-- Also serves a waiter that gives up. Each waiter has its own channel.
-- Leaving takes a search of the List.
-- limit: 20
-- needs: fair/java lib/expire

local function run()
  if redis.call('EXISTS', queue) == 0 then
    return drop(expire)
  end
  local before = redis.call('PTTL', lock)
  local outcome = drop(expire)
  local left = redis.call('PTTL', lock)
  if outcome == GONE then
    leave()
  end
  local first = (outcome ~= GONE or left == -2) and head()
  if not first then
    return outcome
  end
  wake(first)
  local mixed = isMixed()
  keep(left, mixed)
  local java = mixed and survey(before)[1]
  if java and java.behindOurs then
    wake(java.id) -- those ahead may be dead, and Java does not poll
  elseif java and left > 0 then
    setTurn(java, left) -- the end of a MinHold
  end
  return outcome
end
