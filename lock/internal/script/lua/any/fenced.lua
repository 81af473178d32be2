-- Adds a token to a grant. It is at least the clock, so it still grows if the
-- counter was lost. It is returned as text, since Lua rounds above 2^53.
-- needs: lib/clock
-- keys: counter

local unfenced = run

-- Both are read before a grant, so that a failure leaves nothing, but not again
-- for each of a run's refusals.
local floor, counts = nil, {}

local function run()
  floor = floor or micros()
  counts[counter] = counts[counter] or tonumber(redis.call('GET', counter) or 0)
  local previous = counts[counter]
  if not previous then
    return {err = 'WRONGTYPE the fencing counter is not a number'}
  end
  local reply = unfenced()
  if type(reply) ~= 'number' then
    return reply
  end
  counts[counter] = nil
  if previous < floor then
    redis.call('SET', counter, integer(floor))
    return {'token', integer(floor), reply}
  end
  redis.call('INCR', counter)
  return {'token', redis.call('GET', counter), reply}
end
