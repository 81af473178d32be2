-- Adds a token to a grant. It is at least the clock, so it still grows if the
-- counter was lost. It is returned as text, since Lua rounds above 2^53.
-- needs: lib/clock
-- keys: counter

local unfenced = run

local function run()
  local floor = micros()
  local previous = tonumber(redis.call('GET', counter) or 0)
  if not previous then
    return {err = 'WRONGTYPE the fencing counter is not a number'}
  end
  local reply = unfenced()
  if type(reply) ~= 'number' then
    return reply
  elseif previous < floor then
    redis.call('SET', counter, integer(floor))
  else
    redis.call('INCR', counter)
  end
  return {'token', redis.call('GET', counter), reply}
end
