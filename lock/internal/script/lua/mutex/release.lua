-- Releases a mutex. It changes only the caller's own field, so a release that comes
-- late or twice cannot harm a later holder. Redis deletes the key with its last field.
--
-- linger is how many ms are left of the hold's MinHold. The reply is the hold's fate.
-- If that is LIVE, the number of clients that heard of the release is added to it.
-- needs: lib/fates lib/publish
-- shared: linger
-- args: field
-- optional: deleted

local function run()
  local fate = LIVE
  -- The usual release is this one HDEL. The block has the rare cases.
  deleted = linger == '0' and redis.call('HDEL', lock, field) == 1
  if not deleted then
    -- needs: lib/expire
    fate = drop(expire)
  end
  if fate == GONE then
    return GONE
  end
  -- Within a MinHold the mutex is not free yet, but waiters must read its new TTL.
  local heard = publish(tagged('redisson_lock__channel:'), '0')
  return fate == LIVE and LIVE + heard or fate
end
