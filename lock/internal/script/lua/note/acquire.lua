-- Stores a hold's note, after the time of its grant, for as long as the lease.
-- needs: lib/clock
-- keys: note
-- args: text

local unnoted = run

local function run()
  local reply = unnoted()
  if type(reply) == 'number' then
    redis.call('SET', note, integer(millis()) .. ' ' .. text, 'PX', ttl)
  end
  return reply
end
