-- Returns what had become of the hold; if it was LIVE, plus the number of
-- clients that heard. Within a MinHold, the message has Java read the new TTL.
-- needs: lib/expire lib/publish

local function run()
  local outcome = drop(expire)
  if outcome == GONE then
    return GONE
  end
  local heard = publish(tagged('redisson_lock__channel:'), '0')
  return outcome == LIVE and LIVE + heard or outcome
end
