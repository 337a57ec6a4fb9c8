-- lua call_hook.lua SCRIPT FUNCTION ARGUMENT...: calls one hook as Slurm does, in a new state with string
-- arguments, and prints what it returns. "job_info:NODES:ACCOUNT" stands for that table, "job_desc:FILE" for a
-- submission of that script.

local function log(form, ...)
	io.stderr:write(form:format(...), "\n")
end
slurm = { SUCCESS = 0, ERROR = -1, log_error = log, log_info = log, log_user = log }

local arguments, job_desc = {}, nil
for index = 3, #arg do
	local nodes, account = arg[index]:match("^job_info:(%d+):(.*)$")
	local script = arg[index]:match("^job_desc:(.*)$")
	job_desc = script and { script = io.open(script):read("*a") } or job_desc
	-- Slurm's has no fields of its own.
	arguments[index - 2] = nodes and setmetatable({}, { __index = { num_nodes = tonumber(nodes), account = account } })
		or script and job_desc
		or arg[index]
end

assert(dofile(arg[1]) == slurm.SUCCESS)
local status, text = _G[arg[2]]((table.unpack or unpack)(arguments))
assert(text == nil or type(text) == "string")
io.write(status, "\n", job_desc and job_desc.script or text or "")
