-- needs: fair/java

-- announce tells the queue that the lock is free or will be sooner. before and left
-- are its PTTL before and after the change.
local function announce(before, left)
  local first = head()
  if not first then
    return
  end
  wake(first)
  local mixed = isMixed()
  keep(left, mixed)
  local java = mixed and survey(before)[1]
  if java and java.behindOurs then
    wake(java.id) -- those ahead may be dead, and Java does not poll
  elseif java and left > 0 then
    setTurn(java, left)
  end
end
