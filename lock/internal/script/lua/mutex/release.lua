-- Returns what had become of the hold; if it was LIVE, plus the number of
-- clients that heard. Within a MinHold, the message has Java read the new TTL.
-- needs: lib/fates lib/publish
-- shared: linger
-- args: field

local function run()
  local outcome = LIVE -- the usual release is one HDEL, and needs none of drop's cases
  if linger ~= '0' or redis.call('HDEL', lock, field) == 0 then
    -- needs: lib/expire
    outcome = drop(expire)
  end
  if outcome == GONE then
    return GONE
  end
  local heard = publish(tagged('redisson_lock__channel:'), '0')
  return outcome == LIVE and LIVE + heard or outcome
end
