-- needs: semaphore/update
-- shared: ttl

local function run()
  return update(nil, ttl)
end
