-- Removes the entries that have run out from one page of a record, which is given as
-- lock. It returns the next cursor, and how many it removed.
-- needs: lib/page lib/clock

local function run()
  local entries, following = page()
  local removed = 0
  for i = 1, #entries, 2 do
    if tonumber(string.match(entries[i + 1], '^%d+') or 0) <= millis() then
      removed = removed + redis.call('HDEL', lock, entries[i])
    end
  end
  return {following, removed}
end
