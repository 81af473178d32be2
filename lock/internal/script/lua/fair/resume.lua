-- Fair waiters listen on channels of their own, so they too must be told if resuming
-- a hold has shortened the TTL.
-- needs: mutex/resume fair/announce

local resume = run

local function run()
  local before = redis.call('PTTL', lock)
  local reply = resume()
  if reply == 0 and before > tonumber(ttl) then
    announce(before, tonumber(ttl))
  end
  return reply
end
