-- An acquire that grants the lock replies with a number: how many more holders
-- could enter now. One that refuses replies with a refusal.
--
-- ms is how long the refusal can stay true if no message comes. It is negative for
-- a key with no TTL. sweep says that dead holders may be in the way. The last
-- element is how many clients are ahead in the wait list, which only that fills in.
local function refusal(ms, sweep)
  return {'busy', ms, sweep and 1 or 0, 0}
end
