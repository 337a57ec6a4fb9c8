/* The threads that make the calls which may block. No such call is made with the pool's lock held. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include "backing/internal.h"

struct backing_pool {
	pthread_mutex_t lock;
	pthread_cond_t stirred;
	cpu_set_t cores;
	char name[16];
	unsigned threads_max;

	struct backing_job *first;
	struct backing_job **end;
	unsigned waiting_jobs;
	unsigned threads;
	unsigned idle_threads;
	unsigned holds; /* by its creator, its threads and its trays */
	bool stopping;
};

struct backing_pool *
backing_pool_create(const struct backing *backing, const char *name, unsigned threads_max)
{
	struct backing_pool *pool = calloc(1, sizeof(*pool));

	if (pool != NULL) {
		pthread_mutex_init(&pool->lock, NULL);
		pthread_cond_init(&pool->stirred, NULL);
		snprintf(pool->name, sizeof(pool->name), "%s", name);
		memset(&pool->cores, 0xff, sizeof(pool->cores));
		if (backing != NULL) {
			pool->cores = backing->cores;
		}
		pool->threads_max = threads_max;
		pool->end = &pool->first;
		pool->holds = 1;
	}
	return pool;
}

const cpu_set_t *
backing_pool_cores(const struct backing_pool *pool)
{
	return &pool->cores;
}

static void
release_and_unlock(struct backing_pool *pool)
{
	bool last = --pool->holds == 0;

	pthread_mutex_unlock(&pool->lock);
	if (last) {
		pthread_cond_destroy(&pool->stirred);
		pthread_mutex_destroy(&pool->lock);
		free(pool);
	}
}

static struct backing_job *
take_job(struct backing_pool *pool)
{
	struct backing_job *job = pool->first;

	if (job != NULL) {
		pool->first = job->next;
		pool->end = pool->first != NULL ? pool->end : &pool->first;
		pool->waiting_jobs--;
	}
	return job;
}

/* Under the lock. */
static void
finish(struct backing_job *job, int result)
{
	struct backing_tray *tray = job->tray;

	tray->jobs--;
	if (tray->closed) {
		if (tray->jobs == 0) {
			free(tray);
		}
		return;
	}
	struct backing_job *newest = atomic_load(&tray->finished);

	job->result = result;
	do {
		job->next = newest;
	} while (!atomic_compare_exchange_weak(&tray->finished, &newest, job));

	if (newest == NULL && tray->wake_fd >= 0) {
		eventfd_write(tray->wake_fd, 1);
	}
}

static void *
work(void *argument)
{
	struct backing_pool *pool = argument;

	pthread_setname_np(pthread_self(), pool->name);
	pthread_setaffinity_np(pthread_self(), sizeof(pool->cores), &pool->cores);
	if (unshare(CLONE_FS) == 0) {
		umask(0);
	}
	pthread_mutex_lock(&pool->lock);
	while (!pool->stopping) {
		struct backing_job *job = take_job(pool);

		if (job == NULL) {
			pool->idle_threads++;
			pthread_cond_wait(&pool->stirred, &pool->lock);
			pool->idle_threads--;
		} else if (job->tray->closed) {
			finish(job, -ECANCELED);
		} else {
			pthread_mutex_unlock(&pool->lock);

			int result = backing_become(&job->user) ?: job->run(job);

			pthread_mutex_lock(&pool->lock);
			finish(job, result);
		}
	}
	release_and_unlock(pool);
	return NULL;
}

/* Under the lock. The thread takes no signals. */
static void
add_thread(struct backing_pool *pool)
{
	sigset_t all, before;
	pthread_t thread;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	if (pthread_create(&thread, NULL, work, pool) == 0) {
		pthread_detach(thread);
		pool->threads++;
		pool->holds++;
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void
backing_pool_destroy(struct backing_pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	pool->stopping = true;
	for (struct backing_job *job; (job = take_job(pool)) != NULL;) {
		finish(job, -ECANCELED);
	}
	pthread_cond_broadcast(&pool->stirred);
	release_and_unlock(pool);
}

struct backing_tray *
backing_tray_create(struct backing_pool *pool, int wake_fd)
{
	struct backing_tray *tray = calloc(1, sizeof(*tray));

	if (tray != NULL) {
		tray->pool = pool;
		tray->wake_fd = wake_fd;
		pthread_mutex_lock(&pool->lock);
		pool->holds++;
		pthread_mutex_unlock(&pool->lock);
	}
	return tray;
}

void
backing_tray_close(struct backing_tray *tray)
{
	struct backing_pool *pool = tray->pool;

	pthread_mutex_lock(&pool->lock);
	tray->closed = true;
	if (tray->jobs == 0) {
		free(tray);
	}
	release_and_unlock(pool);
}

void
backing_tray_submit(struct backing_tray *tray, struct backing_job *job)
{
	struct backing_pool *pool = tray->pool;

	job->tray = tray;
	job->next = NULL;
	pthread_mutex_lock(&pool->lock);
	tray->jobs++;
	if (pool->waiting_jobs >= pool->idle_threads && pool->threads < pool->threads_max &&
	    !pool->stopping) {
		add_thread(pool);
	}
	if (pool->threads == 0 || pool->stopping) {
		finish(job, pool->stopping ? -ECANCELED : -ENOMEM);
	} else {
		*pool->end = job;
		pool->end = &job->next;
		pool->waiting_jobs++;
	}
	pthread_mutex_unlock(&pool->lock);
	pthread_cond_signal(&pool->stirred);
}

struct backing_job *
backing_tray_take(struct backing_tray *tray)
{
	struct backing_job *oldest = NULL;
	struct backing_job *next;

	if (atomic_load_explicit(&tray->finished, memory_order_relaxed) == NULL) {
		return NULL;
	}
	for (struct backing_job *job = atomic_exchange(&tray->finished, NULL); job != NULL; job = next) {
		next = job->next;
		job->next = oldest;
		oldest = job;
	}
	return oldest;
}
