-- One run of a script can serve many calls. This calls run for each in turn, and
-- returns an array of their replies. If all have the same number for a reply, it
-- returns just that number. A call that fails has its error for a reply, and does
-- not stop the others.
local common, replies
for call = 1, calls do
  -- bind: the keys and arguments of this call
  local ok, reply = pcall(run)
  if not ok then
    reply = {err = type(reply) == 'table' and reply.err or tostring(reply)}
  end
  if replies then
    replies[call] = reply
  elseif call == 1 and type(reply) == 'number' then
    common = reply
  elseif reply ~= common then
    replies = {}
    for earlier = 1, call - 1 do
      replies[earlier] = common
    end
    replies[call] = reply
  end
end
return replies or common
