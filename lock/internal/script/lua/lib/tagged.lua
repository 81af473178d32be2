-- keys: lock

-- tagged returns the name of one of the lock's channels or other keys. Braces put it
-- in the lock's cluster slot, unless the lock's name has its own.
local function tagged(prefix)
  if string.find(lock, '{', 1, true) then
    return prefix .. lock
  end
  return prefix .. '{' .. lock .. '}'
end
