-- The server's clock. No client's clock is trusted.

local function micros()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

local function millis()
  return math.floor(micros() / 1000)
end

-- integer spells n with all its digits, as tostring does not.
local function integer(n)
  return string.format('%.0f', n)
end
