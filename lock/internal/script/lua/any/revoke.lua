-- Marks a hold as revoked. Its holder finds its field gone, and the name stays
-- taken until it unlocks or the lease is over.
-- needs: lib/marks lib/rename

local function run()
  local value = redis.call('HGET', lock, field)
  if not value then
    return missing()
  end
  rename(field, marked(REVOKED_SIGN), value)
  return REVOKED
end
