#include "env/env.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/util.h"

void
env_init(struct env *env, const struct env_ops *ops, int wake_fd)
{
	*env = (struct env){.ops = ops, .wake_fd = wake_fd};
	TAILQ_INIT(&env->timers);
}

void
env_log(struct env *env, const char *format, ...)
{
	struct bb_error raw, line;
	va_list arguments;

	va_start(arguments, format);
	/* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it has been started */
	vsnprintf(raw.text, sizeof(raw.text), format, arguments);
	va_end(arguments);
	bb_error_set(&line, "%s", raw.text);
	env->ops->log(env, line.text);
}

void *
env_must_alloc(struct env *env, size_t size)
{
	void *memory = calloc(1, bb_max(size, 1));

	if (memory == NULL) {
		env_log(env, "out of memory; restart with more, and nothing acknowledged is lost");
		abort();
	}
	return memory;
}

/* ---- Timers ---- */

void
timer_cancel(struct env *env, struct timer *timer)
{
	ASSERT_ON(env);
	if (timer_is_running(timer)) {
		TAILQ_REMOVE(&env->timers, timer, link);
		timer->expired = NULL;
	}
}

/*
 * A timer is never due in the poll that set it, so one that sets itself again cannot keep that poll from
 * ending.
 */
void
timer_set(struct env *env, struct timer *timer, uint64_t due_ns, void (*expired)(struct timer *timer))
{
	struct timer *later;

	timer_cancel(env, timer);
	timer->due_ns = bb_max(due_ns, env->now_ns + 1);
	timer->expired = expired;
	TAILQ_FOREACH(later, &env->timers, link) {
		if (later->due_ns > timer->due_ns) {
			TAILQ_INSERT_BEFORE(later, timer, link);
			return;
		}
	}
	TAILQ_INSERT_TAIL(&env->timers, timer, link);
}

uint64_t
env_next_due_ns(const struct env *env)
{
	return TAILQ_EMPTY(&env->timers) ? UINT64_MAX : TAILQ_FIRST(&env->timers)->due_ns;
}

static void
run_timers(struct env *env)
{
	while (env_next_due_ns(env) <= env->now_ns) {
		struct timer *timer = TAILQ_FIRST(&env->timers);
		void (*expired)(struct timer *) = timer->expired;

		timer_cancel(env, timer);
		expired(timer);
	}
}

/* ---- Pollers ---- */

void
poller_add(struct env *env, struct poller *poller)
{
	ASSERT_ON(env);
	LIST_INSERT_HEAD(&env->pollers, poller, link);
}

void
poller_remove(struct env *env, struct poller *poller)
{
	ASSERT_ON(env);
	LIST_REMOVE(poller, link);
}

static int
run_pollers(struct env *env)
{
	int work = 0;

	for (struct poller *poller = LIST_FIRST(&env->pollers), *next; poller != NULL; poller = next) {
		next = LIST_NEXT(poller, link);
		work += poller->poll(poller);
	}
	return work;
}

/* ---- The loop ---- */

int
env_run(struct env *env)
{
	assert(env->fiber == NULL);
	int work = mailbox_run(&env->mailbox);

	work += run_pollers(env);
	run_timers(env);
	return work;
}

int
env_poll(struct env *env)
{
	env_tick(env);
	int work = env->ops->poll_sockets(env);

	return work + env_run(env);
}
