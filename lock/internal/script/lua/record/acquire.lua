-- While its entry stands, a lock whose key is absent is still busy. A grant also
-- looks at a few entries, so that those of crashed holders do not stay.
-- needs: record/hold lib/refusal

local unguarded = run

-- What a run need not do twice: by lock, and by record.
local present, sampled = {}, {}

local function dropExpired()
  local sample = redis.pcall('HRANDFIELD', record, 4, 'WITHVALUES')
  for i = 1, #sample, 2 do
    if parse(sample[i + 1]) <= millis() then
      redis.call('HDEL', record, sample[i])
    end
  end
end

local function run()
  present[lock] = present[lock] or redis.call('PTTL', lock) ~= -2
  if not present[lock] then
    local left, holder = recorded(lock)
    if left > 0 and holder ~= field then
      return refusal(left)
    end
  end
  local reply = unguarded()
  if type(reply) == 'number' and not sampled[record] then
    sampled[record] = true
    dropExpired()
  end
  return reply
end
