-- keys: lock

-- tagged is the lock's name as its other keys and its channels spell it.
local function tagged()
  if string.find(lock, '{', 1, true) then
    return lock
  end
  return '{' .. lock .. '}'
end
