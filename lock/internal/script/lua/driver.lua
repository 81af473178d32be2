-- The end of every script. bind sets the names that the files above declare to
-- one call's keys and arguments, and run serves that call. A call that fails
-- gives its error as its reply, and the others go on.
local replies, alike = {}, true
for i = 1, calls do
  bind(i - 1)
  local ok, reply = pcall(run)
  if not ok then
    reply = {err = type(reply) == 'table' and reply.err or tostring(reply)}
  end
  replies[i] = reply
  alike = alike and reply == replies[1]
end
if alike and type(replies[1]) == 'number' then
  return replies[1]
end
return replies
