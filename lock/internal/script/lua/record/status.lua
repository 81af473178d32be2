-- If the lock's key is absent, adds the ms left of its entry, and its holder. Nothing
-- shows whether such a key was evicted or deleted.
-- needs: record/entries

local unrecorded = run

local function run()
  local reply = unrecorded()
  if reply[3] == -2 then
    local left, holder = recorded(lock)
    if holder ~= lock then -- or else the entry is a holder's, not a lock's
      reply[6], reply[7] = left, holder
    end
  end
  return reply
end
