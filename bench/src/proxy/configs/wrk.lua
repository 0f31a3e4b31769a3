-- Arguments: the number of hosts, and the bytes of request body. With INSPECT set, it tallies each
-- response by status, generation and length.
local requests, turn, threads = {}, 0, {}
seen = {}

local function tally(status, headers, body)
  local generation = headers["X-Config-Generation"] or headers["x-config-generation"] or 0
  local kind = string.format("[%d, %d, %d]", status, generation, #body)
  seen[kind] = (seen[kind] or 0) + 1
end

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  local hosts, bytes = tonumber(args[1]), tonumber(args[2])
  if bytes > 0 then
    wrk.method, wrk.body = "POST", string.rep("x", bytes)
  end
  for user = 1, 1000 do
    wrk.headers["Host"] = "shop-" .. user % hosts .. ".example.com"
    wrk.headers["X-Canary-Key"] = "user-" .. user
    requests[user] = wrk.format()
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

-- wrk parses headers only for a script that defines this.
response = os.getenv("INSPECT") and tally

function done(summary)
  local errors, kinds = summary.errors, {}
  for kind, count in pairs(threads[1]:get("seen")) do
    table.insert(kinds, string.format("[%s, %d]", kind, count))
  end
  print(string.format('{"requests": %d, "micros": %d, "failed": %d, "seen": [%s]}',
    summary.requests, summary.duration,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    table.concat(kinds, ", ")))
end
