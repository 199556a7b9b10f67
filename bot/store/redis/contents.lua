-- What only a copy or a monitor needs.

-- Counts one page of items, so that a long queue holds nobody up. Returns where the next starts.
function steps.backlog()
  local pool, after, limit = take(3)
  local ids = call('ZRANGEBYSCORE', prefix .. 'items', '(' .. after, '+inf', 'LIMIT', 0, limit)
  local by_queue, rows = {}, {}
  for _, id in ipairs(ids) do
    local queue, its_pool, holder, due =
      unpack(call('HMGET', prefix .. 'item:' .. id, 'queue', 'pool', 'holder', 'due'))
    if its_pool == pool then
      if not by_queue[queue] then
        by_queue[queue] = { queue, 0, 0, 0, 0 } -- held, waiting, delayed, the longest wait
        push(rows, by_queue[queue])
      end
      local row, wait = by_queue[queue], now - due
      if holder ~= '' then
        row[2] = row[2] + 1
      elseif wait >= 0 then
        row[3], row[5] = row[3] + 1, math.max(row[5], wait)
      else
        row[4] = row[4] + 1
      end
    end
  end
  return { #ids == tonumber(limit) and tonumber(ids[#ids]), rows }
end

function steps.is_answering()
  local pool = take(1)
  for _, holder in ipairs(call('ZRANGE', prefix .. 'holders', 0, -1)) do
    for _, id in ipairs(call('SMEMBERS', prefix .. 'held:' .. holder)) do
      local queue, its_pool = unpack(call('HMGET', prefix .. 'item:' .. id, 'queue', 'pool'))
      if its_pool == pool and (queue == 'turn' or queue == 'outbox') then
        return 1
      end
    end
  end
  return 0
end

function steps.holders()
  return call('ZCOUNT', prefix .. 'holders', now + 1, '+inf')
end

function steps.restore()
  call('HSET', prefix .. 'store', 'number', take(1))
  while more_to_take() do
    local queue, lane, key, conversation, pool, gate, body = take(7)
    local number, token, attempts, mark, word, due = take(6)
    insert({
      id = id_of(number), queue = queue, lane = lane, key = key, conversation = conversation,
      pool = pool, gate = gate, due = due, first = not first_number(queue, lane), token = token,
      attempts = attempts, mark = mark, signal = word,
    }, body)
  end
  return 1
end
