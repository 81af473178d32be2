
-- Run each operation in turn. ARGV has five entries for each, from 2 on: its
-- name, how many keys it has, then field, ms and extra. One that fails gives
-- its error as its reply, and the others go on.
local replies, n, k, pcall = {}, 0, 1, pcall
for a = 2, #ARGV, 5 do
  local last = k + ARGV[a + 1] - 1
  local ok, reply = pcall(op[ARGV[a]], k, ARGV[a + 2], ARGV[a + 3], ARGV[a + 4], last)
  if not ok then
    reply = {err = type(reply) == 'table' and reply.err or tostring(reply)}
  end
  n, k = n + 1, last + 1
  replies[n] = reply
end
return replies
