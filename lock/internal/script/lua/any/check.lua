-- Says what became of a hold, and writes nothing.
-- needs: lib/marks

local function run()
  return redis.call('HEXISTS', lock, field) == 1 and LIVE or missing()
end
