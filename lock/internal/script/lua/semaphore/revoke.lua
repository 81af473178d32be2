-- Marks each of a hold's permits as revoked.
-- needs: any/revoke semaphore/weight
-- limit: 50

local revokeOne = run

local function run()
  return eachPermit(revokeOne)
end
