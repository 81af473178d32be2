-- needs: lib/page
-- keys: sweepMark

-- sweepPage is page for a sweep. A large lock is swept by one client at a time,
-- and the larger it is, the less often.
local function sweepPage()
  local size = redis.call('HLEN', lock)
  if cursor == '' or cursor == '0' and size > PAGE and not redis.call('SET', sweepMark, '1', 'NX', 'PX', 500 + math.floor(size / 10)) then
    return {}, ''
  end
  return page()
end
