-- needs: lib/listeners
-- shared: waits

-- crowd counts, for a caller that will wait, the listeners that would stand back if
-- they were too many. Readers, Java and earlier releases never do.
local function crowd()
  return waits == 'yes' and listeners('redisson_lock__channel:', ':holdfast_crowd')
end
