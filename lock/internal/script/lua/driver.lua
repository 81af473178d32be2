-- The end of every script. run serves each call in turn. A call that fails gives
-- its error as its reply, and the others go on. While all have had the same
-- number, that stands for their replies.
local common, replies
for call = 1, calls do
  -- bind: the linker sets the declared keys and args to this call's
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
