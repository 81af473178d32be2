-- needs: record/entries

local unrecorded = run

local function run()
  local free = unrecorded()
  if free == 1 then
    write(lock, 0)
  end
  return free
end
