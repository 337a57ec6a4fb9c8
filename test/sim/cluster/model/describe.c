#include "sim/cluster/model/describe.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *const kind_names[OP_KINDS] = {
	[OP_OPEN] = "open",	    [OP_MKDIR] = "mkdir",	[OP_RMDIR] = "rmdir", [OP_UNLINK] = "unlink",
	[OP_RENAME] = "rename",	    [OP_LINK] = "link",		[OP_STAT] = "stat",   [OP_LIST] = "list",
	[OP_FSTAT] = "fstat",	    [OP_READ] = "read",		[OP_WRITE] = "write", [OP_APPEND] = "append",
	[OP_TRUNCATE] = "truncate", [OP_ALLOCATE] = "allocate", [OP_LOCK] = "lock",   [OP_UNLOCK] = "unlock",
	[OP_CLOSE] = "close",
};

__attribute__((format(printf, 2, 3))) static void
add(struct description *description, const char *format, ...)
{
	size_t length = strlen(description->text);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(description->text + length, sizeof(description->text) - length, format, arguments);
	va_end(arguments);
}

struct description
describe_path(const struct path *path)
{
	struct description description = {"/"};

	for (unsigned i = 0; i < path->depth; i++) {
		description.text[2 * i] = '/';
		description.text[2 * i + 1] = (char)(FIRST_NAME + path->names[i]);
	}
	return description;
}

static void
add_arguments(struct description *description, const struct op *op)
{
	switch (op->kind) {
	case OP_OPEN:
		add(description, "%s%s%s%s", op->flags & O_CREAT ? " O_CREAT" : "",
		    op->flags & O_EXCL ? " O_EXCL" : "", op->flags & O_TRUNC ? " O_TRUNC" : "",
		    op->flags & O_DIRECTORY ? " O_DIRECTORY" : "");
		break;
	case OP_RENAME:
	case OP_LINK:
		add(description, " %s%s", describe_path(&op->new_path).text,
		    op->flags ? " RENAME_NOREPLACE" : "");
		break;
	case OP_READ:
	case OP_WRITE:
		add(description, " %" PRIu64 "+%" PRIu64, op->offset, op->size);
		break;
	case OP_APPEND:
		add(description, " +%" PRIu64, op->size);
		break;
	case OP_TRUNCATE:
	case OP_ALLOCATE:
		add(description, " to %" PRIu64, op->offset);
		break;
	case OP_LOCK:
		add(description, " %s %s %" PRIu64 "+%" PRIu64, op->is_flock ? "flock" : "range",
		    op->flags == F_WRLCK ? "exclusive" : "shared", op->offset, op->size);
		break;
	default:
		break;
	}
}

struct description
describe_question(const struct op *op)
{
	struct description description = {""};

	add(&description, "#%u %s %s", op->id, op->caller->process->name, kind_names[op->kind]);
	if (op->opener == NULL) {
		add(&description, " %s", describe_path(&op->path).text);
	}
	add_arguments(&description, op);
	if (op->opener != NULL) {
		add(&description, " of #%u (inode %" PRIx64 ")", op->opener->id, op->ino);
	}
	return description;
}

static void
add_findings(struct description *description, const struct op *op)
{
	if (op->type == ENTRY_DIRECTORY) {
		add(description, ", directory %" PRIx64, op->ino);
	} else if (op->type == ENTRY_FILE) {
		add(description, ", inode %" PRIx64 ", %u links, %" PRIu64 " bytes, mtime %" PRIu64, op->ino,
		    op->link_count, op->file_size, op->mtime_ns);
	} else if (op->kind == OP_APPEND) {
		add(description, " at %" PRIu64, op->offset);
	}
	for (unsigned name = 0; name < NAMES; name++) {
		if (op->entries[name] != ENTRY_NONE) {
			add(description, ", %c%s", FIRST_NAME + name,
			    op->entries[name] == ENTRY_DIRECTORY ? "/" : "");
		}
	}
	for (const struct run *run = op->runs; run != NULL && run < op->runs + op->run_count; run++) {
		if (run->write != NULL) {
			add(description, ", #%u to %" PRIu64, run->write->id, run->end);
		} else {
			add(description, ", zeros to %" PRIu64, run->end);
		}
	}
}

struct description
describe_op(const struct op *op)
{
	struct description description = describe_question(op);

	if (op->was_killed) {
		add(&description, " = killed");
	} else if (op->result < 0) {
		add(&description, " = %s (%zd)", strerror((int)-op->result), op->result);
	} else {
		add(&description, " = %zd", op->result);
		add_findings(&description, op);
	}
	return description;
}
