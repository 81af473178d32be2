-- Redis remembers that a client tracks a key until that key is written, even after
-- the client has gone. For a key that is absent, that may be never. So this writes
-- such a key, and deletes it before any other command can see it.
-- keys: lock
-- args: field

local function run()
  if redis.call('PTTL', lock) == -2 then
    -- When memory is full, Redis rejects a script's HSET unless the script has already
    -- written. This HDEL deletes nothing, but counts as that first write.
    redis.call('HDEL', lock, field)
    redis.call('HSET', lock, field, '1')
    redis.call('HDEL', lock, field)
  end
  return 0
end
