-- The note goes with the hold, or at the end of its MinHold.
-- needs: lib/lingers
-- keys: note

local unnoted = run

local function run()
  local reply = unnoted()
  redis.call('PEXPIRE', note, lingers() and linger or '0')
  return reply
end
