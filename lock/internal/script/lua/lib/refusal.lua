-- An acquire's reply is a number if it grants: how many more could enter now.
--
-- refusal is its other reply. ms is how long the answer can stand with no
-- message; it is negative for a key with no TTL. listeners is what lib/crowd
-- counts. sweep says that dead holders may be in the way.
local function refusal(ms, listeners, sweep)
  return {'busy', ms, listeners or 0, sweep and 1 or 0}
end
