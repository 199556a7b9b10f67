-- Records, and sums in them.

-- Lua's numbers are exact only up to 2^53, so a whole number is kept in two parts.
local BILLION = 1e9

local function split(text)
  local minus, digits = string.match(text, '^(-?)(%d*)')
  local sign = minus == '-' and -1 or 1
  local high, low = tonumber(string.sub(digits, 1, -10)), tonumber(string.sub(digits, -9))
  return sign * (high or 0), sign * (low or 0)
end

local function digits_of(high, low)
  high, low = high + math.floor(low / BILLION), low % BILLION
  if high < 0 then
    return '-' .. digits_of(-high, -low)
  end
  return high > 0 and string.format('%d%09d', high, low) or string.format('%d', low)
end

local function sum_of(a, b)
  local a_high, a_low = split(a)
  local b_high, b_low = split(b)
  return digits_of(a_high + b_high, a_low + b_low)
end

local function exceeds(a, b)
  local a_high, a_low = split(a)
  local b_high, b_low = split(b)
  return (a_high - b_high) * BILLION + (a_low - b_low) > 0
end

local function put_record(key, value, ttl)
  call('ZADD', prefix .. 'records', 0, key)
  if ttl == '' then
    call('SET', prefix .. 'record:' .. key, value)
    call('ZREM', prefix .. 'expiring', key)
  else
    call('SET', prefix .. 'record:' .. key, value, 'PXAT', milliseconds(now + ttl))
    call('ZADD', prefix .. 'expiring', now + ttl, key)
  end
end

local function drop_record(key)
  if call('DEL', prefix .. 'record:' .. key) == 1 then
    call('ZREM', prefix .. 'records', key)
    call('ZREM', prefix .. 'expiring', key)
  end
end

-- A record that has expired, and is not yet swept, comes with no value.
function steps.scan()
  local from, to, limit = take(3)
  local found = {}
  for _, key in ipairs(call('ZRANGEBYLEX', prefix .. 'records', from, to, 'LIMIT', 0, limit)) do
    local record = prefix .. 'record:' .. key
    push(found, { key, call('GET', record), call('PTTL', record) })
  end
  return found
end

function steps.sweep()
  local long_gone = now - 1000000 -- Redis itself expires keys by the millisecond
  local keys = call('ZRANGEBYSCORE', prefix .. 'expiring', '-inf', long_gone, 'LIMIT', 0, take(1))
  if #keys > 0 then
    call('ZREM', prefix .. 'expiring', unpack(keys))
    call('ZREM', prefix .. 'records', unpack(keys))
    -- Redis may take hours to collect one, and until then writes it to disk where no scan finds it.
    for n, key in ipairs(keys) do
      keys[n] = prefix .. 'record:' .. key
    end
    call('DEL', unpack(keys))
  end
  return #keys
end
