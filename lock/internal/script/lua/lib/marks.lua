-- needs: lib/fates
-- keys: lock
-- args: field

-- A hold that was revoked, or unlocked within its MinHold, must keep the name taken
-- but must not be renewed. So it moves to a field that has a sign before the serial
-- number. Every client still sees a holder there.
local REVOKED_SIGN, FINISHED_SIGN = '-', '+'

-- marked returns the hold's field with a sign.
local function marked(sign)
  local client, serial = string.match(field, '^(.*:)(%d.*)$')
  return client .. sign .. serial
end

-- missing returns the fate of a hold whose own field is not there.
local function missing()
  return redis.call('HEXISTS', lock, marked(REVOKED_SIGN)) == 1 and REVOKED or GONE
end
