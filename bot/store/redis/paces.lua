-- Sliding windows of bookings.

function steps.reserve_send()
  local key, calls, span = take(3)
  local bookings = prefix .. 'pace:' .. key
  call('ZREMRANGEBYSCORE', bookings, '-inf', now - span)
  local oldest_that_counts = call('ZRANGE', bookings, -calls, -calls, 'WITHSCORES')[2]
  local at = oldest_that_counts and oldest_that_counts + span or now
  call('ZADD', bookings, at, sender .. serial)
  call('PEXPIREAT', bookings, milliseconds(at + span))
  return at - now
end

function steps.recent_sends()
  local counts = {}
  while more_to_take() do
    local key, span = take(2)
    push(counts, call('ZCOUNT', prefix .. 'pace:' .. key, now - span + 1, '+inf'))
  end
  return counts
end
