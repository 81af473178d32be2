-- needs: lib/marks
-- shared: linger

-- drop ends a hold, and says what had become of it. With time left of a MinHold,
-- it calls finish, which keeps the name taken for linger ms more.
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
