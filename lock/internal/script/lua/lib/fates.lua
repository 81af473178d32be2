-- What became of a hold: the reply of renew, count, check and release.
local LIVE, GONE, REVOKED = 1, 0, -1
