-- needs: lib/drop lib/rename

-- expire marks a lock's only holder as finished, and lets the key run out with its MinHold.
local function expire()
  rename(field, marked(FINISHED_SIGN), '1')
  redis.call('PEXPIRE', lock, linger)
end
