-- Where the server can evict, each slot has a record: a Hash with no TTL, which
-- volatile-* policies never touch. It maps a held lock to "<deadline> <holder>",
-- where the holder is '*' unless there is just one. Each holder of a
-- read-write lock or semaphore also has an entry of its own, under its field.
-- needs: lib/clock
-- keys: lock record
-- optional: timeout recorded unmarked recordLock

local function parse(entry)
  if not entry then
    return 0
  end
  local deadline, holder = string.match(entry, '^(%d+) (.*)$')
  return tonumber(deadline or 0), holder
end

-- recorded returns the ms left of name's entry, and its holder.
function recorded(name)
  local deadline, holder = parse(redis.call('HGET', record, name))
  return deadline > 0 and deadline - millis() or 0, holder
end

-- unmarked is a holder's field as it was before any sign was added.
function unmarked(holder)
  return (string.gsub(holder, ':[-+]', ':'))
end

local function write(name, ms, holder)
  if ms > 0 then
    redis.call('HSET', record, name, integer(millis() + ms) .. ' ' .. holder)
  else
    redis.call('HDEL', record, name)
  end
end

-- recordLock makes the lock's entry end when its key does.
function recordLock(holder)
  write(lock, redis.call('PTTL', lock), holder)
end
