-- Items and leases: who holds what, and what can be claimed.

local STOP = 'stop'
local loaded = {}

local function id_of(number)
  return string.format('%016d', number)
end

-- An item without its body, or nil. It is read once in a step, and the table is then kept true.
local function load_item(id)
  if not loaded[id] then
    local f = call('HMGET', prefix .. 'item:' .. id, 'queue', 'lane', 'key', 'conversation',
      'pool', 'gate', 'due', 'first', 'holder', 'token', 'step', 'attempts', 'replaced', 'mark',
      'signal')
    loaded[id] = f[1] and {
      id = id, queue = f[1], lane = f[2], key = f[3], conversation = f[4], pool = f[5],
      gate = f[6], due = tonumber(f[7]), first = f[8] == '1', holder = f[9],
      token = tonumber(f[10]), step = tonumber(f[11]), attempts = tonumber(f[12]),
      replaced = f[13] == '1', mark = f[14], signal = f[15], held = f[9] ~= '',
    } or nil
  end
  return loaded[id]
end

local function save(item, ...)
  call('HSET', prefix .. 'item:' .. item.id, ...)
end

-- What queues.py reads.
local function describe(id)
  local fields = call('HMGET', prefix .. 'item:' .. id, 'queue', 'lane', 'key', 'conversation',
    'pool', 'gate', 'mark', 'signal', 'holder', 'token', 'attempts', 'due', 'body')
  push(fields, id)
  return fields
end

local function lane_key(queue, lane)
  return prefix .. 'lane:' .. queue .. ':' .. lane
end

local function ready_key(queue, pool)
  return prefix .. 'ready:' .. queue .. ':' .. pool
end

local function first_number(queue, lane)
  return tonumber(call('ZRANGE', lane_key(queue, lane), 0, 0, 'WITHSCORES')[2])
end

-- Let workers find an item that is first in its lane and that nobody holds.
local function offer(item)
  local command = item.gate ~= '' and first_number('control', item.gate)
  if command and command < tonumber(item.id) then
    call('ZADD', prefix .. 'gated:' .. item.gate, item.id, item.id)
  else
    call('ZADD', ready_key(item.queue, item.pool), item.due, item.id)
    changed = true
  end
end

local function open_gate(lane, up_to)
  local gated = prefix .. 'gated:' .. lane
  for _, id in ipairs(call('ZRANGEBYSCORE', gated, '-inf', up_to)) do
    call('ZREM', gated, id)
    offer(load_item(id))
  end
end

local function insert(item, body)
  loaded[item.id] = item
  save(item, 'queue', item.queue, 'lane', item.lane, 'key', item.key,
    'conversation', item.conversation, 'pool', item.pool, 'gate', item.gate, 'due', item.due,
    'first', item.first and 1 or 0, 'holder', '', 'token', item.token, 'step', 0,
    'attempts', item.attempts, 'replaced', 0, 'mark', item.mark, 'signal', item.signal,
    'body', body)
  call('ZADD', lane_key(item.queue, item.lane), item.id, item.key)
  call('ZADD', prefix .. 'conversation:' .. item.conversation, item.id, item.id)
  call('ZADD', prefix .. 'items', item.id, item.id)
  if item.first then
    offer(item)
  end
end

-- Take an item from its holder, or from wherever workers would find it.
local function detach(item)
  if item.holder ~= '' then
    call('SREM', prefix .. 'held:' .. item.holder, item.id)
    if item.signal ~= '' then
      call('HDEL', prefix .. 'signals:' .. item.holder, item.id)
    end
    item.holder = ''
  elseif item.first then
    call('ZREM', ready_key(item.queue, item.pool), item.id)
    call('ZREM', prefix .. 'gated:' .. item.gate, item.id)
  end
end

local function put_back(item, due, attempts)
  detach(item)
  item.due, item.attempts = due, attempts
  save(item, 'holder', '', 'due', due, 'attempts', attempts)
  offer(item)
end

local function remove(item)
  detach(item)
  call('DEL', prefix .. 'item:' .. item.id)
  call('ZREM', lane_key(item.queue, item.lane), item.key)
  call('ZREM', prefix .. 'conversation:' .. item.conversation, item.id)
  call('ZREM', prefix .. 'items', item.id)
  if not item.first then
    return
  end
  local number = first_number(item.queue, item.lane)
  if number then
    -- The lane goes to the back of the line, so that a long one cannot starve the others.
    local following = load_item(id_of(number))
    following.first, following.due = true, math.max(following.due, now)
    save(following, 'first', 1, 'due', following.due)
    offer(following)
  end
  if item.queue == 'control' then
    open_gate(item.lane, number or '+inf')
  end
end

local function hasten(item)
  if item.due > now then
    item.due = now
    save(item, 'due', now)
    if item.first and item.holder == '' then
      offer(item)
    end
  end
end

local function turns_of(conversation)
  local turns = {}
  for _, id in ipairs(call('ZRANGE', prefix .. 'conversation:' .. conversation, 0, -1)) do
    if load_item(id).queue == 'turn' then
      push(turns, load_item(id))
    end
  end
  return turns
end

local function hasten_turns(conversation)
  for _, item in ipairs(turns_of(conversation)) do
    if item.first then
      hasten(item)
    end
  end
end

local function signal(conversation, word, before)
  for _, item in ipairs(turns_of(conversation)) do
    if item.signal ~= STOP and (item.gate == '' or item.first and tonumber(item.id) < before) then
      item.signal, changed = word, true
      save(item, 'signal', word)
      hasten(item)
      if item.holder ~= '' and word == '' then
        call('HDEL', prefix .. 'signals:' .. item.holder, item.id)
      elseif item.holder ~= '' then
        call('HSET', prefix .. 'signals:' .. item.holder, item.id, word)
      end
    end
  end
end

-- How long until others may free a holder's leases, which is 0 if they may now. Nil if they have.
local function time_left(holder)
  local expires = tonumber(call('ZSCORE', prefix .. 'holders', holder))
  return expires and math.max(expires - now, 0)
end

-- The item and the time left, if this lease can still write.
local function leased(number, token)
  local item = load_item(id_of(number))
  local left = item and item.token == tonumber(token) and time_left(item.holder)
  return left and item, left
end

local function release(holder, attempted)
  for _, id in ipairs(call('SMEMBERS', prefix .. 'held:' .. holder)) do
    local item = load_item(id)
    -- A send that was cut short may have arrived, so it counts however its lease ended.
    local counts = attempted or item.queue == 'outbox'
    item.held = false
    put_back(item, item.due, item.attempts - (counts and 0 or 1))
  end
  call('ZREM', prefix .. 'holders', holder)
  call('DEL', prefix .. 'claim:' .. holder)
end

local function renew(holder, span)
  call('ZADD', prefix .. 'holders', now + span, holder)
  for _, silent in ipairs(call('ZRANGEBYSCORE', prefix .. 'holders', '-inf', now)) do
    release(silent, true)
  end
  return 1
end

function steps.join()
  return renew(take(2))
end

function steps.heartbeat()
  local holder, span = take(2)
  local left = time_left(holder)
  if left and left < span / 2 then
    for _, other in ipairs(call('ZRANGE', prefix .. 'holders', 0, -1)) do
      call('ZADD', prefix .. 'holders', 'GT', now + span, other)
    end
  end
  return left and renew(holder, span) or 0
end

function steps.leave()
  release(take(1), false)
  return 1
end

local function lease(item, holder)
  call('ZREM', ready_key(item.queue, item.pool), item.id)
  -- Taken from the clock, a token is new even if Redis has lost the claims before it.
  save(item, 'holder', holder, 'token', math.max(item.token + 1, now), 'step', 0, 'replaced', 0,
    'attempts', item.attempts + 1)
  call('SADD', prefix .. 'held:' .. holder, item.id)
  if item.signal ~= '' then
    call('HSET', prefix .. 'signals:' .. holder, item.id, item.signal)
  end
end

local function due_in(ready, only, room)
  if only == '' then
    return call('ZRANGEBYSCORE', ready, '-inf', now, 'LIMIT', 0, room)
  end
  local ids = {}
  for _, id in ipairs(call('ZRANGE', prefix .. 'conversation:' .. only, 0, -1)) do
    local due = tonumber(call('ZSCORE', ready, id))
    if due and due <= now and #ids < tonumber(room) then
      push(ids, id)
    end
  end
  return ids
end

-- `heard` counts the claims with leases that the holder has received. While it is behind, the
-- holder is told the last one again. A claim that finds nothing writes nothing.
function steps.claim()
  local holder, pool, only, heard = take(4)
  if not time_left(holder) then
    return false
  end
  local kept = call('GET', prefix .. 'claim:' .. holder)
  local last = kept and cmsgpack.unpack(kept)
  local behind = last and last.count > tonumber(heard)
  local ids, soonest = behind and last.ids or {}, math.huge
  while more_to_take() do
    local queue, room = take(2)
    local ready = ready_key(queue, pool)
    local earliest = tonumber(call('ZRANGE', ready, 0, 0, 'WITHSCORES')[2])
    if earliest and earliest <= now then
      room = behind and 0 or room
      for _, id in ipairs(due_in(ready, only, room)) do
        lease(load_item(id), holder)
        push(ids, id)
      end
      earliest = call('ZRANGEBYSCORE', ready, now + 1, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2]
    end
    soonest = math.min(soonest, tonumber(earliest) or math.huge)
  end
  if #ids > 0 and not behind then
    call('SET', prefix .. 'claim:' .. holder, cmsgpack.pack({ count = heard + 1, ids = ids }))
  end
  local leases = {}
  for n, id in ipairs(ids) do
    leases[n] = describe(id)
  end
  local signals = call('HGETALL', prefix .. 'signals:' .. holder)
  return { leases, signals, soonest < math.huge and soonest - now, behind and 1 or 0 }
end

function steps.is_held()
  return leased(take(2)) and 1 or 0
end

function steps.items()
  local index, after, limit = take(3)
  local found = call('ZRANGEBYSCORE', prefix .. index, '(' .. after, '+inf', 'LIMIT', 0, limit)
  for n, id in ipairs(found) do
    found[n] = describe(id)
  end
  return found
end
