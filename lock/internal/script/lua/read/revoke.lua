-- Moves a revoked reader's timeout key along with its field.
-- needs: any/revoke
-- keys: timeout revokedTimeout

local revoke = run

local function run()
  local outcome, left = revoke(), redis.call('PTTL', timeout)
  if outcome == REVOKED and left > 0 then
    redis.call('SET', revokedTimeout, '1', 'PX', string.format('%.0f', left))
    redis.call('DEL', timeout)
  end
  return outcome
end
