-- Says what became of a reader. A Java reader's renewal sets TTLs to its own
-- lease, even if that shortens them, so this restores the ms that are relied on.
-- On Redis 7.0, a tracked read costs more the more keys its run has.
-- limit: 20
-- needs: lib/marks lib/prolong
-- keys: timeout
-- args: relied

local DELAY = 250 -- by which a TTL may fall short just because this came late

local function run()
  local left = redis.call('PTTL', timeout)
  if left == -2 or redis.call('HEXISTS', lock, field) == 0 then
    return missing()
  elseif math.min(left, redis.call('PTTL', lock)) + DELAY < tonumber(relied) then
    prolong(timeout, relied)
    prolong(lock, relied)
  end
  return LIVE
end
