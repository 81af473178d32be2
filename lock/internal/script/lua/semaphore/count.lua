-- needs: semaphore/update
-- args: count

local function run()
  return update(count, 0)
end
