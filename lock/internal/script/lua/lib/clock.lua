-- The server's clock. No client's clock is trusted.

local function micros()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

local began

-- millis is the same throughout a run.
local function millis()
  began = began or math.floor(micros() / 1000)
  return began
end

-- integer spells n with all its digits, as tostring does not.
local function integer(n)
  return string.format('%.0f', n)
end
