-- keys: lock

-- tagged is prefix, then the lock's name as its other keys and its channels spell it.
local function tagged(prefix)
  if string.find(lock, '{', 1, true) then
    return prefix .. lock
  end
  return prefix .. '{' .. lock .. '}'
end
