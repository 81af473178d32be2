-- keys: lock

-- readersInside reports whether Java's readers hold the lock, and whether holdfast's do.
-- Of a large Hash, it looks at one page.
local function readersInside()
  local hash, java, ours = redis.call('HSCAN', lock, '0', 'COUNT', 128)[2], false, false
  for i = 1, #hash, 2 do
    if string.find(hash[i], '/', 1, true) then
      ours = true
    elseif hash[i] ~= 'mode' then
      java = true
    end
  end
  return java, ours
end
