-- While its entry stands, a lock whose key is absent is still busy. Each acquire
-- also looks at a few entries, so that those of crashed holders do not stay.
-- needs: record/hold

local unguarded = run

local function run()
  local sample = redis.pcall('HRANDFIELD', record, 4, 'WITHVALUES')
  for i = 1, #sample, 2 do
    if parse(sample[i + 1]) <= millis() then
      redis.call('HDEL', record, sample[i])
    end
  end
  local left, holder = recorded(lock)
  if left > 0 and holder ~= field and redis.call('PTTL', lock) == -2 then
    return refusal(left)
  end
  return unguarded()
end
