-- Says what became of a reader. A Java reader's renewal sets TTLs to its own
-- lease, even if that shortens them, so this restores the ms that are relied on.
-- needs: lib/marks
-- keys: timeout
-- args: relied

local DELAY = 250 -- by which a TTL may fall short just because this came late

local function run()
  if redis.call('HEXISTS', lock, field) == 0 or redis.call('EXISTS', timeout) == 0 then
    return missing()
  end
  for _, key in ipairs({lock, timeout}) do
    if redis.call('PTTL', key) + DELAY < tonumber(relied) then
      redis.call('PEXPIRE', key, relied)
    end
  end
  return LIVE
end
