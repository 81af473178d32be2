-- Readers and writers take turns. A waiting writer leaves writerMark, which
-- holds new readers back. Clients with waiting readers are listed in the Hash
-- readersMark. A writer's unlock adds the field 'turn' to it, and no writer
-- enters until those clients' readers are all in, or TURN has passed. When
-- memory is full, a waiter goes without its mark.
-- keys: lock writerMark readersMark
-- args: field

local PATIENCE = 5000 -- a mark outlives its waiter by at most so long
local TURN = 100
local GUESS = '?' -- the mark of a writer that is only thought to wait: see read/guess

local function isReadersTurn()
  return redis.call('HEXISTS', readersMark, 'turn') == 1
end

local function client()
  return string.match(field, '^(.*):%d')
end

local function readersWait()
  if not isReadersTurn() then
    redis.pcall('HSET', readersMark, client(), '1')
    redis.call('PEXPIRE', readersMark, PATIENCE)
  end
end

local function readersServed()
  if redis.call('HDEL', readersMark, client()) == 1 and redis.call('HLEN', readersMark) == 1 then
    redis.call('HDEL', readersMark, 'turn')
  end
end

local function beginReadersTurn()
  if redis.call('PEXPIRE', readersMark, TURN) == 1 then
    redis.call('HSET', readersMark, 'turn', '1')
  end
end
