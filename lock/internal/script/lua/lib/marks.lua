-- needs: lib/fates
-- keys: lock
-- args: field

-- A hold that must keep the name taken, but that nothing may renew, moves to
-- another field: its serial number gets a sign. Every client sees a holder there.
local REVOKED_SIGN, FINISHED_SIGN = '-', '+'

local function marked(sign)
  local client, serial = string.match(field, '^(.*:)(%d.*)$')
  return client .. sign .. serial
end

-- missing is the reply when the hold's own field is not there.
local function missing()
  return redis.call('HEXISTS', lock, marked(REVOKED_SIGN)) == 1 and REVOKED or GONE
end
