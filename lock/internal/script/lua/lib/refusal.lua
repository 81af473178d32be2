-- An acquire that grants the lock replies with a number: how many more holders
-- could enter now. One that refuses replies with a refusal.
--
-- ms is how long the refusal can stay true if no message comes. It is negative for
-- a key with no TTL. sweep says that dead holders may be in the way. rank is the
-- caller's place among the waiters, if it has one.
local function refusal(ms, sweep, rank)
  return {'busy', ms, sweep and 1 or 0, rank or 0}
end
