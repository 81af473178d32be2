-- While its entry stands, a lock whose key is absent is still busy. A run's first grant
-- also looks at a few entries, so that those of crashed holders do not stay.
-- needs: record/hold lib/refusal

local unguarded = run

local present = {} -- the locks whose keys this run has seen
local sampled = false

local function dropExpired()
  local sample = redis.pcall('HRANDFIELD', record, 4, 'WITHVALUES')
  for i = 1, #sample, 2 do
    if parse(sample[i + 1]) <= millis() then
      redis.call('HDEL', record, sample[i])
    end
  end
end

local function run()
  if not present[lock] then
    local left, holder = recorded(lock)
    if left > 0 and holder ~= field then
      if redis.call('PTTL', lock) == -2 then
        return refusal(left)
      end
      present[lock] = true
    end
  end
  local reply = unguarded()
  if type(reply) == 'number' and not sampled then
    sampled = true
    dropExpired()
  end
  return reply
end
