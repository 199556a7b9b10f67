-- What each write does in Redis.
--
-- Redis cannot undo, so a commit has two passes. First each write looks at the store as the
-- writes before it will leave it, and returns false for a conflict. Whatever it wants done, it
-- gives to `later`. Only if there was no conflict is all that done.

local writes, planned = {}, {}
local values, lengths, lanes, rewrites, sums = {}, {}, {}, {}, {}
local fenced, fenced_signal -- the leased item, and its signal before this commit

local function later(action, ...)
  push(planned, { action, ... })
end

local function value_of(key)
  if values[key] == nil then
    values[key] = call('GET', prefix .. 'record:' .. key)
  end
  return values[key]
end

function writes.Put()
  local key, value, ttl = take(3)
  values[key] = value
  later(put_record, key, value, ttl)
end

function writes.Drop()
  local key = take(1)
  values[key] = false
  later(drop_record, key)
end

function writes.Expect()
  local key, value = take(2)
  return value_of(key) == value
end

function writes.ExpectAbsent()
  return not value_of(take(1))
end

function writes.Add()
  local key, amount, limit, ttl = take(4)
  local before = value_of(key)
  local sum = sum_of(before or '0', amount)
  values[key] = sum
  push(sums, { key, sum })
  if before then
    later(call, 'SET', prefix .. 'record:' .. key, sum, 'KEEPTTL')
  else
    later(put_record, key, sum, ttl)
  end
  return limit == '' or not exceeds(sum, limit)
end

local function length_of(log)
  lengths[log] = lengths[log] or call('XLEN', prefix .. 'log:' .. log)
  return lengths[log]
end

function writes.Append()
  local log, entry, index = take(3)
  lengths[log] = length_of(log) + 1
  later(call, 'XADD', prefix .. 'log:' .. log, lengths[log] .. '-0', 'entry', entry)
  if lengths[log] == 1 then
    later(call, 'ZADD', prefix .. 'logs', 0, log)
  end
  return index == '' or tonumber(index) == lengths[log]
end

function writes.Rewrite()
  local log, index, entry = take(3)
  if tonumber(index) <= length_of(log) then
    rewrites[log] = rewrites[log] or {}
    rewrites[log][index .. '-0'] = entry
  end
end

-- A stream's entry cannot be changed, and XDEL leaves its text in memory and in snapshots.
local function rebuild(log, replacements)
  local old, new = prefix .. 'log:' .. log, prefix .. 'rebuilt'
  for start = 1, lengths[log], 100 do
    for _, entry in ipairs(call('XRANGE', old, start, start + 99)) do
      call('XADD', new, entry[1], 'entry', replacements[entry[1]] or entry[2][2])
    end
  end
  if lengths[log] > 0 then
    call('RENAME', new, old)
  end
end

function writes.PutBlob()
  local log, name, data = take(3)
  later(call, 'HSET', prefix .. 'blobs:' .. log, name, data)
  later(call, 'ZADD', prefix .. 'logs', 0, log)
end

local function drop_blob(log, name)
  call('HDEL', prefix .. 'blobs:' .. log, name)
  if call('EXISTS', prefix .. 'blobs:' .. log, prefix .. 'log:' .. log) == 0 then
    call('ZREM', prefix .. 'logs', log)
  end
end

function writes.DropBlob()
  later(drop_blob, take(2))
end

function writes.DropLog()
  local log = take(1)
  lengths[log], rewrites[log] = 0, nil
  later(call, 'UNLINK', prefix .. 'log:' .. log, prefix .. 'blobs:' .. log)
  later(call, 'ZREM', prefix .. 'logs', log)
end

-- The first pass keeps a lane's size and items, and an item's `held`, `mark` and `replaced`.
local function lane_of(queue, name)
  local key = lane_key(queue, name)
  lanes[key] = lanes[key] or { key = key, size = call('ZCARD', key), items = {} }
  return lanes[key]
end

local function find(lane, key)
  if lane.items[key] == nil then
    local number = lane.size > 0 and call('ZSCORE', lane.key, key)
    lane.items[key] = number and load_item(id_of(number))
  end
  return lane.items[key]
end

local function plan_removal(item)
  local lane = lane_of(item.queue, item.lane)
  lane.size, lane.items[item.key], item.gone = lane.size - 1, false, true
  later(remove, item)
end

local function number_and_insert(item, body)
  item.id = id_of(call('HINCRBY', prefix .. 'store', 'number', 1))
  insert(item, body)
end

function writes.Enqueue()
  local queue, name, key, conversation, pool, gate, body, delay, cap = take(9)
  local lane = lane_of(queue, name)
  local same = find(lane, key)
  if same then
    same.replaced = true
    return later(save, same, 'body', body, 'replaced', 1)
  elseif cap ~= '' and lane.size > tonumber(cap) then
    return false
  end
  local stopped = fenced_signal == STOP and queue == 'turn' and gate == ''
  local item = {
    queue = queue, lane = name, key = key, conversation = conversation, pool = pool, gate = gate,
    due = now + delay, first = lane.size == 0, holder = '', token = 0, attempts = 0, mark = '',
    signal = stopped and STOP or '',
  }
  lane.size, lane.items[key] = lane.size + 1, item
  later(number_and_insert, item, body)
end

function writes.Amend()
  local queue, name, key, body = take(4)
  local item = find(lane_of(queue, name), key)
  if item and not item.held and item.mark == '' then
    later(save, item, 'body', body)
  end
end

function writes.Withdraw()
  local queue, name, key, must = take(4)
  local item = find(lane_of(queue, name), key)
  if item and not item.held and item.mark == '' then
    plan_removal(item)
  elseif must == '1' then
    return false
  end
end

function writes.Signal()
  local conversation, word, before = take(3)
  later(signal, conversation, word, tonumber(before))
end

function writes.Hasten()
  later(hasten_turns, take(1))
end

function writes.NotStopped()
  return fenced_signal ~= STOP
end

function writes.Mark()
  local text = take(1)
  if not fenced.gone then
    fenced.mark = text
    later(save, fenced, 'mark', text)
  end
end

local function plan_return(due, attempts)
  fenced.held, fenced.attempts = false, attempts
  later(put_back, fenced, due, attempts)
end

function writes.Finish()
  if fenced.gone then
    return
  elseif fenced.replaced then
    plan_return(now, 0)
  else
    plan_removal(fenced)
  end
end

function writes.Postpone()
  local span, uncounted = take(2)
  if not fenced.gone then
    plan_return(now + span, fenced.attempts - uncounted)
  end
end

local function commit()
  local position = 0
  while more_to_take() do
    if writes[take(1)]() == false then
      return { 'conflict', position }
    end
    position = position + 1
  end
  for _, plan in ipairs(planned) do
    plan[1](unpack(plan, 2))
  end
  for log, replacements in pairs(rewrites) do
    rebuild(log, replacements)
  end
  call('HINCRBY', prefix .. 'store', 'commits', 1)
  return { 'done', sums, changed and 1 or 0 }
end

-- A fenced commit's outcome is kept apart from its item, since the last one removes the item.
-- Its sender may repeat it for as long as the holder lives, and does so within seconds.
local REPEAT_WITHIN = 60 * 1000000

function steps.commit()
  local number, token, step = take(3)
  if number == '' then
    return commit()
  end
  local receipt = prefix .. 'step:' .. number .. ':' .. token
  local kept = call('GET', receipt)
  local last = kept and cmsgpack.unpack(kept)
  if last and last.step == step then
    return last.outcome
  end
  local item, left = leased(number, token)
  if not item then
    return { 'lost' }
  elseif tonumber(step) <= item.step then
    return { 'done', {}, 0 }
  end
  fenced, fenced_signal = item, item.signal
  later(save, item, 'step', step)
  local outcome = commit()
  if outcome[1] == 'done' then
    local packed = cmsgpack.pack({ step = step, outcome = outcome })
    call('SET', receipt, packed, 'PX', milliseconds(left + REPEAT_WITHIN))
  end
  return outcome
end
