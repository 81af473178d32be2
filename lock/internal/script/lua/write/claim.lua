-- A waiting writer's mark holds back only holdfast's readers. While Java's readers keep
-- coming, that would stop ours and still not let the writer in. So once only Java's are
-- inside, the writer watches when the lock will expire. If that moves, they are at work,
-- and it lifts its mark for a while. If not, they may have crashed, and the mark must
-- stay so that the lock runs out.
--
-- The mark is "<field>", "<field> watching <since> <expiry>" or "<field> lifted <since>".
-- needs: read/turns read/java lib/clock lib/publish

local WATCH, LIFT = 200, 4000 -- the least ms for which it watches; the ms for which it lifts

-- progress returns what follows the field in the mark, given that Java's readers are
-- inside. It also reports whether the writer should look again soon.
local function progress(ours, left)
  local before = string.match(redis.call('GET', writerMark) or '', ' %a+ [%d ]+$') or ''
  local state, since, expiry = string.match(before, '(%a+) (%d+) ?(%d*)')
  if state == 'lifted' and millis() < since + LIFT then
    return before, false
  elseif ours then
    return '', true
  elseif state ~= 'watching' then
    return ' watching ' .. integer(millis()) .. ' ' .. integer(millis() + left), true
  elseif millis() < since + WATCH or math.abs(millis() + left - expiry) < 20 then
    return before, millis() < since + WATCH
  end
  publish(tagged('redisson_rwlock:'), '1')
  return ' lifted ' .. integer(millis()), false
end

-- claim leaves the writer's mark, and returns the ms after which to ask again. left is
-- the lock's PTTL. If memory is full or an ACL is in the way, the writer goes without.
local function claim(left)
  local ok, suffix, soon = pcall(function()
    local java, ours = readersInside()
    if java then
      return progress(ours, left)
    end
  end)
  redis.pcall('SET', writerMark, field .. (ok and suffix or ''), 'PX', PATIENCE)
  return soon and math.min(left, WATCH) or left
end
