-- The note goes with the hold, or at the end of its MinHold.
-- needs: lib/marks
-- keys: note

local unnoted = run

local function run()
  local reply = unnoted()
  local finished = linger ~= '0' and redis.call('HEXISTS', lock, marked(FINISHED_SIGN)) == 1
  redis.call('PEXPIRE', note, finished and linger or '0')
  return reply
end
