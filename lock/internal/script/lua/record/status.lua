-- Adds the entry of a lock whose key is absent: its ms left, and its holder.
-- needs: record/entries

local unrecorded = run

local function run()
  local reply = unrecorded()
  if reply[3] == -2 then
    reply[6], reply[7] = recorded(lock)
  end
  return reply
end
