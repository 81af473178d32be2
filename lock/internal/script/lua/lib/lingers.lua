-- needs: lib/marks
-- shared: linger

-- lingers reports, after a release, whether the hold keeps the name taken for what
-- is left of its MinHold.
local function lingers()
  return linger ~= '0' and redis.call('HEXISTS', lock, marked(FINISHED_SIGN)) == 1
end
