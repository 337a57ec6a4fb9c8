/*
 * Locks, which the target keeps. It never makes a caller wait, so a request that may wait is tried again and
 * again. One thread does that for all of them: on libfuse's threads, enough waiters would leave none to
 * unlock.
 */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/queue.h>
#include <time.h>

#include "bbmount.h"

#define PAUSE_MIN_NS (BB_NS_PER_MS / 2)
#define PAUSE_MAX_NS (32 * BB_NS_PER_MS)

/* A process or an open file. The kernel does not say which. */
struct lock_owner {
	uint64_t id;
	const struct handle *handle; /* through which it first locked */
	struct lock_owner *next;
};

struct waiter {
	fuse_req_t request;
	struct handle *handle;
	struct bbio_lock lock;
	STAILQ_ENTRY(waiter) link;
};

STAILQ_HEAD(waiters, waiter);

static pthread_mutex_t owners_lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t news;
	struct waiters arrivals;
	bool unlocked; /* something has been, through this mount */
	bool stopping;
} waiting = {
	.lock = PTHREAD_MUTEX_INITIALIZER,
	.news = PTHREAD_COND_INITIALIZER,
	.arrivals = STAILQ_HEAD_INITIALIZER(waiting.arrivals),
};

/* ---- Owners ---- */

/* Needs the lock. With a `handle`, the first that came through it, and otherwise the one with that `id`. */
static struct lock_owner **
find_owner(struct node *node, const struct handle *handle, uint64_t id)
{
	struct lock_owner **place = &node->lock_owners;

	while (*place != NULL && (handle != NULL ? (*place)->handle != handle : (*place)->id != id)) {
		place = &(*place)->next;
	}
	return place;
}

static int
remember_owner(const struct handle *handle, uint64_t id)
{
	pthread_mutex_lock(&owners_lock);

	struct lock_owner **place = find_owner(handle->node, NULL, id);

	if (*place == NULL && (*place = calloc(1, sizeof(**place))) != NULL) {
		**place = (struct lock_owner){.id = id, .handle = handle};
	}
	int rc = *place != NULL ? 0 : -ENOLCK;

	pthread_mutex_unlock(&owners_lock);
	return rc;
}

/* Returns false if there is none, as find_owner() sees it. Otherwise it sets `id`. */
static bool
forget_owner(struct node *node, const struct handle *handle, uint64_t *id)
{
	pthread_mutex_lock(&owners_lock);

	struct lock_owner **place = find_owner(node, handle, *id);
	struct lock_owner *owner = *place;
	bool found = owner != NULL;

	if (found) {
		*id = owner->id;
		*place = owner->next;
		free(owner);
	}
	pthread_mutex_unlock(&owners_lock);
	return found;
}

/* ---- Taking and giving up ---- */

static int
try_lock(struct bbio *client, struct handle *handle, const struct bbio_lock *lock)
{
	bool takes_record = lock->kind == BBIO_LOCK_PROCESS && lock->type != F_UNLCK;
	int rc = takes_record ? remember_owner(handle, lock->owner) : 0;

	rc = rc ?: bbio_setlk(client, &handle->file, lock);
	/* Another of its threads may have closed the file meanwhile, and had it forgotten. */
	rc = rc ?: takes_record ? remember_owner(handle, lock->owner) : 0;
	if (rc == 0 && lock->type == F_UNLCK) {
		pthread_mutex_lock(&waiting.lock);
		waiting.unlocked = true;
		pthread_cond_signal(&waiting.news);
		pthread_mutex_unlock(&waiting.lock);
	}
	return rc;
}

static int
unlock_all(struct bbio *client, struct handle *handle, uint64_t owner)
{
	return try_lock(client, handle,
			&(struct bbio_lock){.type = F_UNLCK, .end = INT64_MAX, .owner = owner});
}

/* An unlock for a bystander would clear the target's note that a holder has lost its lock. */
int
locks_flush(struct bbio *client, struct handle *handle, uint64_t owner)
{
	return forget_owner(handle->node, NULL, &owner) ? unlock_all(client, handle, owner) : 0;
}

void
locks_release(struct bbio *client, struct handle *handle)
{
	for (uint64_t owner = 0; forget_owner(handle->node, handle, &owner);) {
		unlock_all(client, handle, owner);
	}
}

/* ---- Waiting ---- */

/* Answers those who get their lock or have been interrupted, or all of them if `stopping`. */
static void
retry(struct waiters *waiters, bool stopping)
{
	struct waiters left = STAILQ_HEAD_INITIALIZER(left);

	for (struct waiter *waiter; (waiter = STAILQ_FIRST(waiters)) != NULL;) {
		int rc = stopping ? -ENOTCONN : fuse_req_interrupted(waiter->request) ? -EINTR : 0;

		rc = rc ?: try_lock(client_of(waiter->request), waiter->handle, &waiter->lock);
		STAILQ_REMOVE_HEAD(waiters, link);
		if (rc == -EAGAIN) {
			STAILQ_INSERT_TAIL(&left, waiter, link);
		} else {
			reply_status(waiter->request, rc);
			free(waiter);
		}
	}
	STAILQ_CONCAT(waiters, &left);
}

static void
pause_for_news(uint64_t pause_ns)
{
	struct timespec until;

	clock_gettime(CLOCK_MONOTONIC, &until);
	pause_ns += (uint64_t)until.tv_nsec;
	until.tv_sec += (time_t)(pause_ns / BB_NS_PER_SEC);
	until.tv_nsec = (long)(pause_ns % BB_NS_PER_SEC);
	pthread_cond_clockwait(&waiting.news, &waiting.lock, CLOCK_MONOTONIC, &until);
}

static void *
wait_for_locks(void *unused)
{
	struct waiters waiters = STAILQ_HEAD_INITIALIZER(waiters);
	uint64_t pause_ns = PAUSE_MIN_NS;

	for (bool stopping = false; !stopping; retry(&waiters, stopping)) {
		pthread_mutex_lock(&waiting.lock);
		if (!waiting.stopping && STAILQ_EMPTY(&waiting.arrivals)) {
			if (STAILQ_EMPTY(&waiters)) {
				pthread_cond_wait(&waiting.news, &waiting.lock);
			} else if (!waiting.unlocked) {
				pause_for_news(pause_ns);
			}
		}
		pause_ns =
			STAILQ_EMPTY(&waiting.arrivals) ? bb_min(2 * pause_ns, PAUSE_MAX_NS) : PAUSE_MIN_NS;
		STAILQ_CONCAT(&waiters, &waiting.arrivals);
		waiting.unlocked = false;
		stopping = waiting.stopping;
		pthread_mutex_unlock(&waiting.lock);
	}
	return unused;
}

int
locks_start(void)
{
	sigset_t all, before;

	/* The signals that end the mount must wake the main thread. */
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);

	int rc = pthread_create(&waiting.thread, NULL, wait_for_locks, NULL);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return -rc;
}

void
locks_stop(void)
{
	pthread_mutex_lock(&waiting.lock);
	waiting.stopping = true;
	pthread_cond_signal(&waiting.news);
	pthread_mutex_unlock(&waiting.lock);
	pthread_join(waiting.thread, NULL);
}

/* ---- Requests ---- */

static void
set_lock(fuse_req_t request, struct handle *handle, struct bbio_lock lock, bool may_wait)
{
	int rc = try_lock(client_of(request), handle, &lock);

	if (rc != -EAGAIN || !may_wait) {
		reply_status(request, rc);
		return;
	}
	struct waiter *waiter = malloc(sizeof(*waiter));

	if (waiter == NULL) {
		reply_status(request, -ENOLCK);
		return;
	}
	*waiter = (struct waiter){.request = request, .handle = handle, .lock = lock};
	pthread_mutex_lock(&waiting.lock);
	STAILQ_INSERT_TAIL(&waiting.arrivals, waiter, link);
	pthread_cond_signal(&waiting.news);
	pthread_mutex_unlock(&waiting.lock);
}

static struct bbio_lock
record_lock(const struct flock *range, uint64_t owner)
{
	return (struct bbio_lock){
		.kind = BBIO_LOCK_PROCESS,
		.type = range->l_type,
		.start = (uint64_t)range->l_start,
		.end = range->l_len != 0 ? (uint64_t)range->l_start + (uint64_t)range->l_len - 1 : INT64_MAX,
		.owner = owner,
		.pid = range->l_pid,
	};
}

static void
on_setlk(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info, struct flock *range, int may_wait)
{
	(void)id;
	set_lock(request, handle_of(info), record_lock(range, info->lock_owner), may_wait);
}

static void
on_getlk(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info, struct flock *range)
{
	struct bbio_lock lock = record_lock(range, info->lock_owner);
	int rc = bbio_getlk(client_of(request), &handle_of(info)->file, &lock);

	(void)id;
	if (rc != 0) {
		reply_status(request, rc);
		return;
	}
	fuse_reply_lock(request,
			&(struct flock){
				.l_type = (short)lock.type,
				.l_start = (off_t)lock.start,
				.l_len = lock.end != INT64_MAX ? (off_t)(lock.end - lock.start + 1) : 0,
				.l_pid = lock.pid,
			});
}

static void
on_flock(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info, int operation)
{
	int type = operation & LOCK_EX ? F_WRLCK : operation & LOCK_SH ? F_RDLCK : F_UNLCK;

	(void)id;
	set_lock(request, handle_of(info), (struct bbio_lock){.kind = BBIO_LOCK_FLOCK, .type = type},
		 !(operation & LOCK_NB));
}

void
locks_add_operations(struct fuse_lowlevel_ops *operations)
{
	operations->setlk = on_setlk;
	operations->getlk = on_getlk;
	operations->flock = on_flock;
}
