-- A hold of several permits is stored as that many ordinary fields, with consecutive
-- serial numbers, so that a client which knows nothing of weights counts it in full.
-- needs: lib/clock lib/fates
-- args: field weight

-- The count of each permit but a hold's first. Every client reads it as 1, and
-- Status takes it to mean that the permit belongs with the one before it.
local FURTHER = '01'

-- eachPermit calls step with field set to each of the hold's permits in turn, and
-- tells it whether that is the first. A hold is live only if all its permits are, so
-- eachPermit returns the worst fate that step has returned.
local function eachPermit(step)
  local first = field
  local client, serial = string.match(first, '^(.*:)(%d+)$')
  local worst = step(true)
  for i = 1, weight - 1 do
    field = client .. integer(serial + i)
    worst = math.min(worst, step(false))
  end
  field = first
  return worst
end
