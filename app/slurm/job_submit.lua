-- For Slurm's job_submit/lua plugin, beside bbtarget's burst_buffer.lua. It respells a job's directives as Slurm's
-- own parser needs them, each on its line. Slurm sees no #DW, wants pool= beside every capacity=, and misreads a
-- size with a decimal point.
--
-- A site that has a job_submit.lua can load this one under another name, and call bbtarget_job_submit from its own.

dofile((debug.getinfo(1, "S").source:match("^@(.*)/") or ".") .. "/burst_buffer.lua")

local function respell(text, uid)
	local lines, index = {}, 0
	for line in (text .. "\n"):gmatch("([^\n]*)\n") do
		lines[#lines + 1] = line
	end
	local _, directives, first_command = bbtarget.parse(function()
		index = index + 1
		return lines[index]
	end)
	for number = first_command, #lines do
		if bbtarget.body_of(lines[number]) then
			slurm.log_user("%s", ("line %d is ignored: directives must come before the first command"):format(number))
			break
		end
	end
	if #directives == 0 then
		return nil
	end
	bbtarget.check_owner(uid)
	-- Slurm stops at a line of spaces.
	for number = 1, first_command - 1 do
		lines[number] = lines[number]:match("^%s*$") and "" or lines[number]
	end
	for _, directive in ipairs(directives) do
		for number = directive.first + 1, directive.last do
			lines[number] = "#"
		end
		lines[directive.first] = ("#%s %s"):format(bbtarget.site.directive, directive.for_slurm or "")
	end
	return table.concat(lines, "\n")
end

-- `burst_buffer` holds what --bb gave. It is checked together with the script, into which Slurm would put it.
local function respell_job(job_desc)
	local script, given, uid = job_desc.script, job_desc.burst_buffer, job_desc.user_id
	if script and given and given ~= "" then
		local shebang, rest = script:match("^([^\n]*\n?)(.*)$")
		script = respell(shebang .. given .. "\n" .. rest, uid)
		if script then
			job_desc.script, job_desc.burst_buffer = script, ""
		end
	elseif script then
		script = respell(script, uid)
		if script then
			job_desc.script = script
		end
	elseif given then
		job_desc.burst_buffer = respell(given, uid) or given
	end
end

function bbtarget_job_submit(job_desc)
	local ok, cause = pcall(respell_job, job_desc)
	if not ok then
		slurm.log_user("%s", cause)
	end
	return ok and slurm.SUCCESS or slurm.ESLURM_INVALID_BURST_BUFFER_REQUEST or slurm.ERROR
end

slurm_job_submit = bbtarget_job_submit

function slurm_job_modify()
	return slurm.SUCCESS
end

return slurm.SUCCESS
