/*
 * Locks, which the target keeps. One thread tries again for all the requests that wait for one: on libfuse's
 * threads, enough waiters would leave none to unlock.
 */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/queue.h>
#include <time.h>

#include "bbmount.h"
#include "core/lock_wait.h"
#include "util/clock.h"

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
	struct lock_wait wait;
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
try_lock(struct bbio *client, struct handle *handle, const struct bbio_lock *lock, struct lock_wait *wait)
{
	bool takes_record = lock->kind == BBIO_LOCK_PROCESS && lock->type != F_UNLCK;
	int rc = takes_record ? remember_owner(handle, lock->owner) : 0;

	rc = rc ?: lock_wait_try(client, &handle->file, lock, wait);
	/* Another of its threads may have closed the file meanwhile, and had it forgotten. */
	if (rc == 0 && takes_record) {
		rc = remember_owner(handle, lock->owner);
	}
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
			&(struct bbio_lock){.type = F_UNLCK, .end = INT64_MAX, .owner = owner},
			&(struct lock_wait){0});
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

/* -EAGAIN if it must go on waiting. After an unlock through this mount it tries before its time. */
static int
retry(struct waiter *waiter, bool unlocked, uint64_t now_ns)
{
	if (fuse_req_interrupted(waiter->request)) {
		return -EINTR;
	}
	if (!unlocked && now_ns < waiter->wait.retry_ns) {
		return -EAGAIN;
	}
	return try_lock(client_of(waiter->request), waiter->handle, &waiter->lock, &waiter->wait);
}

/* Answers those whose wait is over, or all if `stopping`. Returns when the first of the rest is due. */
static uint64_t
retry_all(struct waiters *waiters, bool unlocked, bool stopping)
{
	struct waiters left = STAILQ_HEAD_INITIALIZER(left);
	uint64_t now_ns = bb_clock_ns(CLOCK_MONOTONIC);
	uint64_t due_ns = UINT64_MAX;

	for (struct waiter *waiter; (waiter = STAILQ_FIRST(waiters)) != NULL;) {
		int rc = stopping ? -ENOTCONN : retry(waiter, unlocked, now_ns);

		STAILQ_REMOVE_HEAD(waiters, link);
		if (rc == -EAGAIN) {
			due_ns = bb_min(due_ns, waiter->wait.retry_ns);
			STAILQ_INSERT_TAIL(&left, waiter, link);
		} else {
			reply_status(waiter->request, rc);
			free(waiter);
		}
	}
	STAILQ_CONCAT(waiters, &left);
	return due_ns;
}

/* Needs the lock. */
static void
await_news(uint64_t until_ns)
{
	const struct timespec until = {(time_t)(until_ns / BB_NS_PER_SEC), (long)(until_ns % BB_NS_PER_SEC)};

	if (until_ns == UINT64_MAX) {
		pthread_cond_wait(&waiting.news, &waiting.lock);
	} else {
		pthread_cond_clockwait(&waiting.news, &waiting.lock, CLOCK_MONOTONIC, &until);
	}
}

static void *
wait_for_locks(void *unused)
{
	struct waiters waiters = STAILQ_HEAD_INITIALIZER(waiters);
	uint64_t due_ns = UINT64_MAX;

	for (bool stopping = false; !stopping;) {
		pthread_mutex_lock(&waiting.lock);
		if (!waiting.stopping && !waiting.unlocked && STAILQ_EMPTY(&waiting.arrivals)) {
			await_news(due_ns);
		}
		bool unlocked = waiting.unlocked;

		STAILQ_CONCAT(&waiters, &waiting.arrivals);
		waiting.unlocked = false;
		stopping = waiting.stopping;
		pthread_mutex_unlock(&waiting.lock);
		due_ns = retry_all(&waiters, unlocked, stopping);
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
	struct lock_wait wait = {0};
	int rc = try_lock(client_of(request), handle, &lock, &wait);

	if (rc != -EAGAIN || !may_wait) {
		reply_status(request, rc);
		return;
	}
	struct waiter *waiter = malloc(sizeof(*waiter));

	if (waiter == NULL) {
		reply_status(request, -ENOLCK);
		return;
	}
	*waiter = (struct waiter){.request = request, .handle = handle, .lock = lock, .wait = wait};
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
