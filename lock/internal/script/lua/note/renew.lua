-- keys: note

local unnoted = run

local function run()
  local outcome = unnoted()
  if outcome == LIVE then
    prolong(note, ttl)
  end
  return outcome
end
