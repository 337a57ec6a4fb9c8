/*
 * Locks. This node's clients contend in lib/meta/clients, as on any target. So that other I/O nodes and
 * direct access meet their locks too, a mirror holds the union of them on the backing file, through one
 * descriptor.
 *
 * A lock is taken there before it is granted here, and given up there afterwards, so the mirror never holds
 * less than this node's clients do. Each file's requests go one at a time.
 */
#include <sys/file.h>

#include "forward/calls/walk.h"

#define GAPS_MAX 64

/* fcntl's locks and flock's do not meet. */
enum space {
	RECORDS,
	WHOLE_FILES,
	SPACES,
};

struct range {
	uint64_t start;
	uint64_t end; /* inclusive; it is empty if that is below the start */
};

struct mirror {
	struct forward *forward;
	uint64_t ino;
	UT_hash_handle hh;
	struct descriptor *held; /* NULL until a lock is asked for */
	bool busy;
	STAILQ_HEAD(, forward_call) calls;
	struct forward_call *first; /* taken from those, and answered when the mirror is in step again */
	int first_status;
	struct range doubted[SPACES]; /* where it may hold more than it should */

	/* ---- For the job under way ---- */
	struct backing_job job;
	struct bb_lock lock;
	enum space space;
	struct range gaps[GAPS_MAX];
	unsigned gap_count;
};

static const struct range nothing = {UINT64_MAX, 0};
static const struct range everything = {0, INT64_MAX};

static void advance(struct mirror *mirror);

static struct mirror *
mirror_of(struct backing_job *job)
{
	return BB_CONTAINER_OF(job, struct mirror, job);
}

/* ---- On a thread of the pool ---- */

static struct flock
to_flock(uint64_t start, uint64_t end, int type)
{
	return (struct flock){.l_type = (short)type,
			      .l_start = (off_t)start,
			      .l_len = end == INT64_MAX ? 0 : (off_t)(end - start + 1)};
}

static int
lock_backing(int fd, enum space space, uint64_t start, uint64_t end, enum bb_lock_type type)
{
	static const int record_types[] = {F_RDLCK, F_WRLCK, F_UNLCK};
	static const int whole_types[] = {LOCK_SH, LOCK_EX, LOCK_UN};
	struct flock range = to_flock(start, end, record_types[type]);
	int rc = bb_status(space == RECORDS ? fcntl(fd, F_OFD_SETLK, &range)
					    : flock(fd, whole_types[type] | LOCK_NB));

	/* EBADF: the file could not be opened for both kinds of lock, and this is the other. */
	return rc == -EACCES ? -EAGAIN : rc == -EBADF ? -ENOLCK : rc;
}

/* It must serve every client's locks, shared and exclusive, whatever the first one opened the file for. */
static struct descriptor *
open_mirror(const struct forward_call *call)
{
	const uint32_t both = BB_HANDLE_READ | BB_HANDLE_WRITE;
	int own = call->bases[0]->fd;
	int fd = -1;

	if ((call->wire->file.handle & both) != both) {
		fd = open(backing_fd_path(own).text, O_RDWR | O_CLOEXEC | O_NONBLOCK);
		/* Its user may only read it, and the next may be another. */
		if (fd < 0 && errno == EACCES && backing_become(NULL) == 0) {
			fd = open(backing_fd_path(own).text, O_RDWR | O_CLOEXEC | O_NONBLOCK);
		}
	}
	fd = fd >= 0 ? fd : fcntl(own, F_DUPFD_CLOEXEC, 0);

	struct descriptor *descriptor = fd >= 0 ? descriptor_create(fd) : NULL;

	if (fd >= 0 && descriptor == NULL) {
		close(fd);
	}
	return descriptor;
}

static int
acquire(struct backing_job *job)
{
	struct mirror *mirror = mirror_of(job);
	const struct bb_lock *lock = &mirror->lock;

	if (mirror->held == NULL && (mirror->held = open_mirror(mirror->first)) == NULL) {
		return -ENOLCK;
	}
	return lock_backing(mirror->held->fd, mirror->space, lock->start, lock->end, lock->type);
}

static int
test(struct backing_job *job)
{
	struct mirror *mirror = mirror_of(job);
	struct bb_lock *lock = &mirror->lock;
	struct flock range =
		to_flock(lock->start, lock->end, lock->type == BB_LOCK_SHARED ? F_RDLCK : F_WRLCK);
	const struct descriptor *file = mirror->held != NULL ? mirror->held : mirror->first->bases[0];

	if (fcntl(file->fd, F_OFD_GETLK, &range) != 0) {
		return -errno;
	}
	if (range.l_type == F_UNLCK) {
		lock->type = BB_LOCK_NONE;
		return 0;
	}
	*lock = (struct bb_lock){
		.start = (uint64_t)range.l_start,
		.end = range.l_len == 0 ? INT64_MAX : (uint64_t)(range.l_start + range.l_len - 1),
		.pid = range.l_pid,
		.kind = range.l_pid < 0 ? BB_LOCK_OPEN : BB_LOCK_PROCESS,
		.type = range.l_type == F_RDLCK ? BB_LOCK_SHARED : BB_LOCK_EXCLUSIVE,
	};
	return 0;
}

static int
unlock_gaps(struct backing_job *job)
{
	const struct mirror *mirror = mirror_of(job);

	for (unsigned i = 0; i < mirror->gap_count; i++) {
		lock_backing(mirror->held->fd, mirror->space, mirror->gaps[i].start, mirror->gaps[i].end,
			     BB_LOCK_NONE);
	}
	return 0;
}

/* ---- What the mirror holds beyond this node's clients ---- */

static void
doubt(struct mirror *mirror, enum space space, struct range range)
{
	struct range *doubted = &mirror->doubted[space];

	*doubted = (struct range){bb_min(doubted->start, range.start), bb_max(doubted->end, range.end)};
}

/* The lock here that starts first, among those in a range. */
static bool
find_lock(const struct mirror *mirror, enum space space, struct range range, struct bb_lock *lock)
{
	static const struct lock_owner nobody;

	*lock = (struct bb_lock){.start = range.start,
				 .end = range.end,
				 .kind = space == RECORDS ? BB_LOCK_PROCESS : BB_LOCK_FLOCK,
				 .type = BB_LOCK_EXCLUSIVE};
	locks_test(&mirror->forward->clients->locks, &nobody, mirror->ino, lock);
	return lock->type != BB_LOCK_NONE;
}

static bool
find_gaps(struct mirror *mirror, enum space space)
{
	struct range *doubted = &mirror->doubted[space];
	struct bb_lock lock;

	mirror->space = space;
	mirror->gap_count = 0;
	while (mirror->held != NULL && doubted->start <= doubted->end && mirror->gap_count < GAPS_MAX) {
		bool found = find_lock(mirror, space, *doubted, &lock);

		if (!found || lock.start > doubted->start) {
			mirror->gaps[mirror->gap_count++] =
				(struct range){doubted->start, found ? lock.start - 1 : doubted->end};
		}
		doubted->start = (found ? lock.end : doubted->end) + 1;
	}
	if (mirror->held == NULL || doubted->start > doubted->end) {
		*doubted = nothing;
	}
	return mirror->gap_count > 0;
}

/* ---- A request's steps, last first ---- */

static void
submit(struct mirror *mirror, int (*run)(struct backing_job *job),
       void (*done)(struct backing_job *job, int status))
{
	const struct backing_user own = {geteuid(), getegid(), 0, NULL};

	mirror->job = (struct backing_job){
		.user = run == unlock_gaps ? own : mirror->first->job.user, .run = run, .done = done};
	backing_submit(mirror->forward->main_pool.port, &mirror->job);
}

static void
go_on(struct backing_job *job, int status)
{
	(void)status;
	mirror_of(job)->busy = false;
	advance(mirror_of(job));
}

/* The request's file may have been closed, or its session ended, while it waited. */
static int
check_still_open(const struct forward_call *call)
{
	return call->session->ended ? -ESHUTDOWN
				    : files_check(call->forward->clients, call->session, &call->wire->file,
						  BB_HANDLE_OPEN);
}

static struct lock_owner *
owner_of(const struct forward_call *call, const struct bb_lock *lock)
{
	return lock_owner_for(call->forward->clients, call->session, &call->wire->file, lock->kind);
}

static void
grant(struct mirror *mirror, int status)
{
	struct forward_call *call = mirror->first;
	struct bb_lock *lock = &mirror->lock;
	int rc = check_still_open(call);
	bool still_open = rc == 0;

	/* A flock that fails to change its type is lost, there as here. */
	if (still_open && status == -EAGAIN && mirror->space == WHOLE_FILES) {
		lock->type = BB_LOCK_NONE;
		locks_set(&call->forward->clients->locks, owner_of(call, lock), mirror->ino, lock);
	}
	rc = rc ?: status;
	mirror->first_status = rc ?: forward_call_locally(call, op_setlk);
	if (still_open) {
		call->request->reply.value = locks_are_held(&call->forward->clients->locks,
							    owner_of(call, lock), mirror->ino, lock->kind)
						     ? BB_HAS_LOCKS
						     : 0;
	}
	if (mirror->first_status != 0 || lock->type == BB_LOCK_NONE) {
		doubt(mirror, mirror->space, (struct range){lock->start, lock->end});
	}
}

static void
on_acquired(struct backing_job *job, int status)
{
	grant(mirror_of(job), status);
	go_on(job, 0);
}

static void
on_tested(struct backing_job *job, int status)
{
	struct mirror *mirror = mirror_of(job);

	*(struct bb_lock *)mirror->first->result = mirror->lock;
	mirror->first_status = status;
	go_on(job, 0);
}

/* Whether only the backing file system can now refuse the lock. */
static bool
needs_backing(const struct forward_call *call, const struct bb_lock *lock)
{
	uint32_t needed = lock->type == BB_LOCK_SHARED ? BB_HANDLE_READ : BB_HANDLE_WRITE;
	struct bb_lock conflict = *lock;

	if (lock->type == BB_LOCK_NONE ||
	    (lock->kind != BB_LOCK_FLOCK && !(call->wire->file.handle & needed))) {
		return false;
	}
	locks_test(&call->forward->clients->locks, owner_of(call, lock), call->wire->file.ino, &conflict);
	return conflict.type == BB_LOCK_NONE;
}

/* Returns whether it has submitted a job. */
static bool
start_first(struct mirror *mirror)
{
	struct forward_call *call = mirror->first;
	struct bb_lock *lock = &mirror->lock;

	mirror->first_status = call->wire->op == BB_OP_CLOSE ? 0 : check_still_open(call);
	if (call->wire->op == BB_OP_CLOSE || mirror->first_status != 0) {
		return false;
	}
	*lock = *(const struct bb_lock *)call->request->payload.arguments;
	mirror->space = lock->kind == BB_LOCK_FLOCK ? WHOLE_FILES : RECORDS;
	if (mirror->space == WHOLE_FILES) {
		lock->start = everything.start;
		lock->end = everything.end;
	}
	if (call->wire->op == BB_OP_GETLK) {
		mirror->first_status = forward_call_locally(call, op_getlk);
		if (mirror->first_status != 0 || mirror->space == WHOLE_FILES ||
		    ((const struct bb_lock *)call->result)->type != BB_LOCK_NONE) {
			return false;
		}
		submit(mirror, test, on_tested);
		return true;
	}
	if (needs_backing(call, lock)) {
		submit(mirror, acquire, on_acquired);
		return true;
	}
	grant(mirror, 0);
	return false;
}

static void
end_first(struct mirror *mirror)
{
	struct forward_call *call = mirror->first;

	mirror->first = NULL;
	if (call->wire->op == BB_OP_CLOSE) {
		call->go_on_closing(call);
	} else {
		forward_call_end(call, mirror->first_status);
	}
}

static void
forget_if_unlocked(struct mirror *mirror)
{
	struct bb_lock lock;

	if (!find_lock(mirror, RECORDS, everything, &lock) &&
	    !find_lock(mirror, WHOLE_FILES, everything, &lock)) {
		HASH_DEL(mirror->forward->mirrors, mirror);
		descriptor_put(&mirror->forward->descriptors, mirror->held);
		free(mirror);
	}
}

/*
 * Answering a call can end its session, which closes files and so calls this again. `busy` makes that inner
 * call return, and the loop then finds what it had to do.
 */
static void
advance(struct mirror *mirror)
{
	if (mirror->busy) {
		return;
	}
	mirror->busy = true;
	for (;;) {
		if (find_gaps(mirror, RECORDS) || find_gaps(mirror, WHOLE_FILES)) {
			submit(mirror, unlock_gaps, go_on);
			return;
		}
		if (mirror->first != NULL) {
			end_first(mirror);
			continue;
		}
		mirror->first = STAILQ_FIRST(&mirror->calls);
		if (mirror->first == NULL) {
			break;
		}
		STAILQ_REMOVE_HEAD(&mirror->calls, lock_link);
		if (start_first(mirror)) {
			return;
		}
	}
	mirror->busy = false;
	forget_if_unlocked(mirror);
}

static struct mirror *
find_mirror(const struct forward *forward, uint64_t ino)
{
	struct mirror *mirror;

	HASH_FIND(hh, forward->mirrors, &ino, sizeof(ino), mirror);
	return mirror;
}

static void
enqueue(struct mirror *mirror, struct forward_call *call)
{
	STAILQ_INSERT_TAIL(&mirror->calls, call, lock_link);
	advance(mirror);
}

void
forward_await_locks(struct forward_call *call, void (*go_on_closing)(struct forward_call *call))
{
	struct mirror *mirror = find_mirror(call->forward, call->wire->file.ino);

	call->go_on_closing = go_on_closing;
	if (mirror != NULL) {
		enqueue(mirror, call);
	} else {
		go_on_closing(call);
	}
}

int
forward_begin_lock(struct forward_call *call)
{
	const struct bb_request *wire = call->wire;
	const struct bb_lock *lock = call->request->payload.arguments;
	bool in_range = lock->kind == BB_LOCK_FLOCK || (lock->start <= lock->end && lock->end <= INT64_MAX);

	if (lock_must_await_probe(call->forward->clients, wire)) {
		return -BB_EBUSY;
	}
	/*
	 * These need no mirror: a lock for a map concerns only the preload, a claim sets no lock, and a
	 * malformed request is refused.
	 */
	if (lock->kind >= BB_LOCK_MAP || wire->arg.flags != 0 || lock->type > BB_LOCK_NONE || !in_range) {
		return forward_call_locally(call, wire->op == BB_OP_SETLK ? op_setlk : op_getlk);
	}
	struct mirror *mirror = find_mirror(call->forward, wire->file.ino);

	if (mirror == NULL) {
		mirror = malloc(sizeof(*mirror));
		if (mirror == NULL) {
			return -ENOLCK;
		}
		*mirror = (struct mirror){
			.forward = call->forward, .ino = wire->file.ino, .doubted = {nothing, nothing}};
		STAILQ_INIT(&mirror->calls);
		HASH_ADD(hh, call->forward->mirrors, ino, sizeof(mirror->ino), mirror);
	}
	enqueue(mirror, call);
	return OP_PENDING;
}

void
forward_check_locks(struct forward *forward, uint64_t ino)
{
	struct mirror *mirror = find_mirror(forward, ino);

	if (mirror != NULL) {
		doubt(mirror, RECORDS, everything);
		doubt(mirror, WHOLE_FILES, everything);
		advance(mirror);
	}
}
