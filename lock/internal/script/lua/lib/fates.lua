-- A hold's fate is what has become of it. Renew, count, check and release reply with it.
local LIVE, GONE, REVOKED = 1, 0, -1
