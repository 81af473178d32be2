-- If others wait for the name without Fair, the first fair waiter takes a place in their
-- wait list, dated from when it began to wait. So neither side can starve the other. The
-- later fair waiters stay out of the list. The first begins one only if it was woken and has
-- lost the race, which does not happen among fair waiters alone.
-- needs: list/acquire
-- args: woken

local listed = run

local function run()
  reserved = 0
  if redis.call('EXISTS', list) == 0 then
    local reply = unlisted()
    if woken == 'no' or not isRefusal(reply) then
      return reply
    end
  end
  local first = head()
  if not first or first == field then
    return listed()
  end
  local rank = redis.call('ZRANK', list, place)
  if rank then -- it was taken for dead, and has lost its place in the queue
    advance(rank, ASK)
  end
  return unlisted()
end
