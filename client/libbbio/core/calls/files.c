/* Opening, locking and closing: what a session holds. */
#include "core/calls/compose.h"
#include "core/session/session.h"
#include "core/stripes/stripes.h"
#include "proto/calls.h"

_Static_assert((int)BBIO_LOCK_OPEN == BB_LOCK_OPEN && (int)BBIO_LOCK_MAP == BB_LOCK_MAP,
	       "they are passed through");

static uint32_t
to_open_flags(int flags)
{
	return bb_open_flags(flags) | ((flags & O_PATH) && (flags & BBIO_O_PIN) ? BB_OPEN_PIN : 0);
}

/* Fails, and says so, if the client's options name a target that the cluster does not have. */
static int
check_named_targets(struct bbio *client)
{
	const char *name = client->options.targets;
	int rc = *name != '\0' ? route_discover(client) : 0;

	for (size_t length; rc == 0 && !client->members.alone && *name != '\0';
	     name += length + (name[length] == ',')) {
		length = strcspn(name, ",");
		if (!map_has_shard(client, bb_shard_of_name(name, length))) {
			segments_report_bad_targets(client);
			return -EINVAL;
		}
	}
	return rc;
}

/* Gives an empty file the layout that the client's options prescribe, if they do. */
static int
fix_layout(struct bbio *client, const struct bbio_file *file)
{
	struct bb_placement placement;
	struct bb_segment segment;
	struct call call;

	if (file->shard == 0 || !segments_are_prescribed(client)) {
		return 0;
	}
	segment_ask(client, file, 0, BB_PLACE_FIX, &call, &placement, &segment);
	return segment_check(client, &call, route_call(client, &call));
}

int
bbio_open(struct bbio *client, const struct bbio_at *at, int flags, mode_t mode, struct bbio_file *file,
	  struct stat *st)
{
	struct bb_opened opened = {0};
	struct call call = {
		.request = {.op = BB_OP_OPEN,
			    .flags = flags & O_NOFOLLOW ? BB_FLAG_NOFOLLOW : 0,
			    .arg = {.flags = to_open_flags(flags), .mode = mode}},
		.result = {&opened, sizeof(opened)},
	};
	/* A mistyped option must be found before a file has been made or emptied. */
	bool may_change = call.request.arg.flags & (BB_OPEN_CREATE | BB_OPEN_TRUNCATE);
	int rc = (may_change ? check_named_targets(client) : 0) ?: call_run_at(client, &call, at);

	if (rc != 0) {
		return rc;
	}
	*file = file_at(&opened.file, call.shards[0]);
	held_add(client, file, 0);
	if (st != NULL) {
		stat_from_attr(client, &opened.attr, st);
	}
	if (S_ISREG(opened.attr.mode) && opened.attr.size == 0 && (file->handle & BB_HANDLE_WRITE) &&
	    (rc = fix_layout(client, file)) != 0) {
		bbio_close(client, file);
	}
	return rc;
}

void
bbio_receive_file(struct bbio *client, const struct bbio_file *file)
{
	struct bb_statfs space;
	struct call call = {.request = {.op = BB_OP_STATFS, .arg.flags = BB_STATFS_RECEIVED},
			    .result = {&space, sizeof(space)}};

	if (file->handle != 0) {
		call_run_on(client, &call, file);
		held_add(client, file, 0);
	}
}

static int
close_file(struct bbio *client, const struct bbio_file *file, uint32_t flags)
{
	if (file->handle == 0) {
		return 0;
	}
	if (!(flags & BB_CLOSE_KEEP_LOCKS) && (file->handle & BB_HANDLE_OPEN)) {
		held_note_locks(client, file, BBIO_LOCK_PROCESS, false);
	}
	held_remove(client, file);

	struct call call = {.request = {.op = BB_OP_CLOSE, .arg.flags = flags}};
	int rc = call_run_on(client, &call, file);

	if (call.reply.length == 0 || (call.reply.value & BB_UNRECORDED)) {
		held_note_doubtful_close(client, file, flags);
	}
	return rc;
}

int
bbio_close(struct bbio *client, const struct bbio_file *file)
{
	return close_file(client, file, 0);
}

int
bbio_close_keeping_locks(struct bbio *client, const struct bbio_file *file)
{
	return close_file(client, file, BB_CLOSE_KEEP_LOCKS);
}

/* The next session then claims the process's locks, and so finds out if a restart has lost one. */
static void
doubt_locks(struct target *target)
{
	if (target != NULL) {
		control_lock(target);
		target->session.incarnation = 0;
		control_unlock(target);
	}
}

static int
run_lock(struct bbio *client, const struct bbio_file *file, enum bb_op op, struct bbio_lock *lock)
{
	static const int types[] = {
		[BB_LOCK_SHARED] = F_RDLCK, [BB_LOCK_EXCLUSIVE] = F_WRLCK, [BB_LOCK_NONE] = F_UNLCK};
	struct bb_lock wire = {.start = lock->start,
			       .end = lock->end,
			       .owner = lock->owner,
			       .pid = lock->pid,
			       .kind = lock->kind};
	struct call call = {.request.op = op, .result = {&wire, sizeof(wire)}};

	while (wire.type < BB_COUNT_OF(types) && types[wire.type] != lock->type) {
		wire.type++;
	}
	call_add_part(&call, &wire, sizeof(wire));

	int rc = call_run_on(client, &call, file);

	if (op == BB_OP_SETLK && (rc == 0 || rc == -EAGAIN || rc == -ENOLCK)) {
		held_note_locks(client, file, lock->kind, call.reply.value & BB_HAS_LOCKS);
		if (call.reply.value & BB_UNRECORDED) {
			doubt_locks(members_target(client, file->shard));
		}
	}
	if (rc == 0 && wire.type < BB_COUNT_OF(types)) {
		*lock = (struct bbio_lock){wire.kind, types[wire.type], wire.start,
					   wire.end,  wire.owner,	wire.pid};
	}
	return rc;
}

int
bbio_setlk(struct bbio *client, const struct bbio_file *file, const struct bbio_lock *lock)
{
	struct bbio_lock copy = *lock;

	return run_lock(client, file, BB_OP_SETLK, &copy);
}

int
bbio_getlk(struct bbio *client, const struct bbio_file *file, struct bbio_lock *lock)
{
	return run_lock(client, file, BB_OP_GETLK, lock);
}
