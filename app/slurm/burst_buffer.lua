-- bbtarget's script for Slurm's burst_buffer/lua plugin, from Slurm 22.05 to 26.05, on Lua 5.1 to 5.4.
-- It goes beside slurm.conf, with burst_buffer_directives.lua. A site's settings go in burst_buffer_site.lua there.
--
-- Directives are read in Lua, since slurmctld runs job_process, pools and paths under its locks. The other hooks
-- hand a request to bbslurm in a file, so no text from a job script reaches a shell.

local folder = debug.getinfo(1, "S").source:match("^@(.*)/") or "."

local site = {
	servers = "127.0.0.1:7420",
	mount = "/bb",
	helper = "/usr/bin/bbslurm",
	squeue = "/usr/bin/squeue",
	preload = "/usr/lib/libbbio.so",
	state = false,
	directive = "BB_LUA",
	pool = "bb",
	pool_capacity = "1024TiB",
	largest_persistent = "1024TiB",
}

local function exists(path)
	local file = io.open(path)
	return file ~= nil and file:close()
end

if exists(folder .. "/burst_buffer_site.lua") then
	for name, value in pairs(dofile(folder .. "/burst_buffer_site.lua")) do
		if site[name] == nil then
			error("burst_buffer_site.lua: there is no setting " .. tostring(name), 0)
		end
		site[name] = value
	end
end

local directives = assert(loadfile(folder .. "/burst_buffer_directives.lua"))(site)
local refuse, whole, job_directory = directives.refuse, directives.whole, directives.job_directory

local MIB = 2 ^ 20

local function read_plan(job_script, job_id)
	local file = assert(io.open(job_script))
	local ok, plan = pcall(directives.parse, file:lines(), job_id)
	file:close()
	return ok and plan or error(plan, 0)
end

local function check_owner(uid)
	if tonumber(uid) == 0 then
		refuse("root's jobs get no buffer; submit it as another user")
	end
end

-- For job_submit.lua.
bbtarget = { site = site, parse = directives.parse, body_of = directives.body_of, check_owner = check_owner }

---- The helper ----

local function to_json(value)
	if type(value) == "string" then
		return '"' .. value:gsub('[%c"\\]', function(char)
			return ("\\u%04x"):format(char:byte())
		end) .. '"'
	elseif type(value) ~= "table" then
		return type(value) == "number" and whole(value) or tostring(value)
	end
	local parts, is_list = {}, next(value) == nil or value[1] ~= nil
	for key, each in (is_list and ipairs or pairs)(value) do
		parts[#parts + 1] = (is_list and "" or to_json(key) .. ":") .. to_json(each)
	end
	return (is_list and "[%s]" or "{%s}"):format(table.concat(parts, ","))
end

local function write_file(path, text)
	local file = assert(io.open(path, "w"))
	assert(file:write(text))
	assert(file:close())
end

-- Lua 5.1 does not tell a pipe's exit status.
local function run(command)
	local pipe = assert(io.popen(command .. ' 2>&1; echo " $?"'))
	local output, status = pipe:read("*a"):match("^(.-)%s*(%d+)%s*$")
	pipe:close()
	return status == "0", output or "it was killed"
end

local function ask_helper(action, request)
	local path = os.tmpname()
	request.action, request.servers, request.mount = action, site.servers, site.mount
	write_file(path, to_json(request))
	local ok, output = run(("%s <'%s'"):format(site.helper, path))
	os.remove(path)
	return ok and output or error(output, 0)
end

---- What is kept of a job from one hook to the next ----

local function number_of(text)
	return tostring(text):match("^%d+$") or refuse('"%s" is not a number', directives.shown(tostring(text)))
end

-- Not beside the job's script, which may be an array's, or a file in memory.
local function state_prefix()
	local place = site.state
	if not place and exists(folder .. "/slurm.conf") then
		for line in io.lines(folder .. "/slurm.conf") do
			local key, value = line:match('^%s*(%a+)%s*=%s*"?([^%s#"]+)')
			place = key and key:lower() == "statesavelocation" and value or place
		end
	end
	return (place or folder) .. "/bbtarget.job."
end

local function state_path(job_id)
	return state_prefix() .. number_of(job_id)
end

-- `phase` is "set", "ran", "unsaved" (a stage-out has begun and not succeeded) or "saved". `claims` has a
-- line "uses NAME" or "destroys NAME" for each persistent buffer. `written` is the set of the persistent buffers'
-- directories that the job stages into, and that a run has had since the last stage-out that succeeded.
local function save_state(job_id, state)
	local path = state_path(job_id)
	local line = ("%s %s %s %s\n%s"):format(state.uid, state.gid, state.buffer, state.phase, state.claims)
	for directory in pairs(state.written) do
		line = ("%swritten %s\n"):format(line, directory)
	end
	if not pcall(write_file, path .. ".new", line) then
		refuse("cannot write %s; set state, in burst_buffer_site.lua, to a folder of SlurmUser's", path)
	end
	assert(os.rename(path .. ".new", path))
end

local function load_state(job_id)
	local file = io.open(state_path(job_id))
	if not file then
		return nil
	end
	local uid, gid, buffer, phase, rest = file:read("*a"):match("^(%d+) (%d+) (%a+) (%a+)\n(.*)")
	file:close()
	local state = { uid = uid, gid = gid, buffer = buffer, phase = phase, claims = "", written = {} }
	for verb, name in (rest or ""):gmatch("(%a+) (%S+)\n") do
		if verb == "written" then
			state.written[name] = true
		else
			state.claims = ("%s%s %s\n"):format(state.claims, verb, name)
		end
	end
	return uid and state
end

-- Lua cannot list a folder. The name has only letters, digits, - and _.
local function find_claimant(verb, name)
	local prefix = state_prefix():gsub("'", "'\\''")
	local _, paths = run(("grep -lsxF '%s %s' '%s'*[0-9]"):format(verb, name, prefix))
	return paths:match("%.(%d+)$")
end

local OPPOSITE = { uses = "destroys", destroys = "uses" }

-- Does `work` with these in place of the job's earlier claims, and drops them if that fails. Hooks run side by
-- side, so each records its own before it looks for others'.
local function with_claims(job_id, state, verb, lists, work)
	local names = {}
	state.claims = ""
	for _, list in ipairs(lists) do
		for _, persistent in ipairs(list) do
			names[#names + 1] = persistent.name
			state.claims = ("%s%s %s\n"):format(state.claims, verb, persistent.name)
		end
	end
	save_state(job_id, state)
	local ok, cause = pcall(function()
		for _, name in ipairs(names) do
			local other = find_claimant(OPPOSITE[verb], name)
			if other then
				refuse("job %s %s the persistent buffer %s; try again when it has ended", other, OPPOSITE[verb], name)
			end
		end
		work()
	end)
	if not ok then
		state.claims = ""
		save_state(job_id, state)
		error(cause, 0)
	end
end

local function request_for(job_id, job_script, state)
	local request = read_plan(job_script, number_of(job_id))
	request.uid, request.gid = tonumber(state.uid), tonumber(state.gid)
	request.directory = request.capacity and job_directory(job_id)
	return request
end

local function directory_of(copy)
	return copy.buffer:match("^/[^/]+")
end

local function capacity_of(directory)
	return ask_helper("size", { directory = directory }):match("(%d+)$")
end

local function resume(job_id, job_script, phase)
	local state = load_state(job_id) or refuse("job %s was never set up", job_id)
	if phase and state.phase ~= "unsaved" then
		state.phase = phase
		save_state(job_id, state)
	end
	return request_for(job_id, job_script, state), state
end

-- Slurm 22.05 gives no job_info.
local function add_size_and_account(request, job_info)
	if job_info then
		request.nodes, request.account = tonumber(job_info.num_nodes), job_info.account
	else
		local ok, output = run(("%s -h -t all -o '%%D %%a' -j %s"):format(site.squeue, number_of(request.job_id)))
		local nodes, account = output:match("^(%d+)%S* ([^\n]*)")
		if not ok or not nodes then
			refuse("squeue does not tell the size of job %s: %s", request.job_id, output)
		end
		request.nodes, request.account = tonumber(nodes), account ~= "(null)" and account or nil
	end
	return request
end

---- The hooks. Arguments that later versions add at the end are left out where they are not needed ----

local function hook(body)
	return function(...)
		local ok, result = pcall(body, ...)
		if result == nil or result == "" then
			return ok and slurm.SUCCESS or slurm.ERROR
		end
		return ok and slurm.SUCCESS or slurm.ERROR, tostring(result)
	end
end

slurm_bb_job_process = hook(function(job_script, uid)
	check_owner(uid)
	read_plan(job_script)
end)

slurm_bb_pools = hook(function()
	local quantity = math.ceil(directives.parse_size(site.pool_capacity) / MIB)
	return to_json({ pools = { { id = site.pool, quantity = quantity, granularity = MIB } } })
end)

slurm_bb_setup = hook(function(job_id, uid, gid, _, _, job_script, job_info)
	check_owner(uid)
	local state = { uid = number_of(uid), gid = number_of(gid), phase = "set", written = {} }
	local earlier = load_state(job_id)
	local request = request_for(job_id, job_script, state)
	-- A job that is queued again still has what its last run did not stage out.
	if earlier and earlier.uid == state.uid and (earlier.phase == "unsaved" or earlier.phase == "ran") then
		state.phase = request.directory and ask_helper("exists", request):match("yes$") and "unsaved" or "set"
	end
	for directory in pairs(earlier and earlier.uid == state.uid and earlier.written or {}) do
		state.written[directory] = capacity_of(directory) ~= "0" or nil
	end
	state.buffer = request.directory and "buffer" or "none"
	with_claims(job_id, state, "uses", { request.used, request.created }, function()
		ask_helper("setup", add_size_and_account(request, job_info))
	end)
end)

-- A buffer that was kept has been staged in before, and a new copy would replace what the job has written since.
slurm_bb_data_in = hook(function(job_id, job_script)
	local request, state = resume(job_id, job_script)
	local copies = {}
	for _, copy in ipairs(request.stage_in) do
		local directory = directory_of(copy)
		if not (state.written[directory] or (directory == request.directory and state.phase == "unsaved")) then
			copies[#copies + 1] = copy
		end
	end
	request.stage_in = copies
	ask_helper("stage_in", request)
end)

-- Slurm reads "3.5TB" as 3 bytes. This corrects its count of the pool.
slurm_bb_real_size = hook(function(job_id)
	return capacity_of(job_directory(number_of(job_id)))
end)

slurm_bb_paths = hook(function(job_id, job_script, path_file)
	local lines = { "BBIO_SERVERS=" .. site.servers, "BBIO_MOUNT=" .. site.mount }
	if site.preload then
		lines[#lines + 1] = "LD_PRELOAD=" .. site.preload
	end
	for variable, directory in pairs(directives.buffers_of(read_plan(job_script, number_of(job_id)))) do
		lines[#lines + 1] = variable .. "=" .. site.mount .. directory
	end
	table.sort(lines)
	write_file(path_file, table.concat(lines, "\n") .. "\n")
end)

-- Only now is the number of its nodes certain.
slurm_bb_pre_run = hook(function(job_id, job_script, _, _, job_info)
	local request, state = resume(job_id, job_script, "ran")
	for _, copy in ipairs(request.stage_in) do
		state.written[directory_of(copy)] = directory_of(copy) ~= request.directory or nil
	end
	save_state(job_id, state)
	ask_helper("register", add_size_and_account(request, job_info))
end)

slurm_bb_post_run = hook(function(job_id, job_script)
	resume(job_id, job_script, "unsaved")
end)

slurm_bb_data_out = hook(function(job_id, job_script)
	local request, state = resume(job_id, job_script, "unsaved")
	ask_helper("stage_out", request)
	state.phase, state.written = "saved", {}
	with_claims(job_id, state, "destroys", { request.destroyed }, function()
		if #request.destroyed > 0 then
			ask_helper("destroy", request)
		end
	end)
end)

-- The two above return when their copies are done.
slurm_bb_test_data_in = hook(function() end)
slurm_bb_test_data_out = hook(function() end)

-- Slurm may have lost the script by now, and may call this twice, or for a job that was never set up.
slurm_bb_job_teardown = hook(function(job_id, _, hurry)
	local state = load_state(job_id)
	if not state then
		return
	end
	local keep = state.phase == "unsaved" or (state.phase == "ran" and hurry ~= "true")
	local directory = state.buffer == "buffer" and job_directory(job_id) or nil
	ask_helper("teardown", { job_id = job_id, uid = tonumber(state.uid), directory = not keep and directory or nil })
	local kept = {}
	if keep and directory then
		kept[#kept + 1] = site.mount .. directory
	else
		state.buffer, state.phase = "none", "set"
	end
	for persistent in pairs(state.written) do
		kept[#kept + 1] = site.mount .. persistent
	end
	if #kept > 0 then
		state.claims = ""
		save_state(job_id, state)
		slurm.log_error("%s", ("bbtarget: job %s was not staged out; its data stays in %s"):format(
			job_id, table.concat(kept, ", ")))
	else
		os.remove(state_path(job_id))
	end
end)

-- For `scontrol show bbstat`. From 23.02 the caller's ids come first, but every user may see this.
slurm_bb_get_status = hook(function()
	return ask_helper("status", {}) .. "\n"
end)

return slurm.SUCCESS
