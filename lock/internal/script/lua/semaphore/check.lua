-- Says what became of a hold's permits, and writes nothing.
-- needs: any/check semaphore/weight
-- limit: 50

local checkOne = run

local function run()
  return eachPermit(checkOne)
end
