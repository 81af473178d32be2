-- Renews a hold one last time, and marks it as one that a ticket can take over.
-- needs: any/renew mutex/detached

local renew = run

local function run()
  local outcome = renew()
  if outcome == LIVE then
    redis.call('HSET', lock, field, DETACHED)
  end
  return outcome
end
