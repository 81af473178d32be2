-- needs: lib/marks
-- shared: linger

-- drop ends a hold, and returns the fate that it had. If time is left of its MinHold,
-- drop calls finish, which must keep the name taken for linger ms more. A field that
-- is already marked as finished means that this release has run before.
local function drop(finish)
  if linger == '0' then
    if redis.call('HDEL', lock, field) == 1 or redis.call('HDEL', lock, marked(FINISHED_SIGN)) == 1 then
      return LIVE
    end
  elseif redis.call('HEXISTS', lock, field) == 1 then
    finish()
    return LIVE
  elseif redis.call('HEXISTS', lock, marked(FINISHED_SIGN)) == 1 then
    return LIVE
  end
  return redis.call('HDEL', lock, marked(REVOKED_SIGN)) == 1 and REVOKED or GONE
end
