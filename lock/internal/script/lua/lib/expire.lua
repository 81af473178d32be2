-- needs: lib/drop lib/rename

-- expire is drop's finish for a lock's only holder.
local function expire()
  rename(field, marked(FINISHED_SIGN), '1')
  redis.call('PEXPIRE', lock, linger)
end
