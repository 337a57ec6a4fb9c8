/* Timers, fibers and workers, on a real env whose clock the tests move. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "env/posix.h"
#include "env/socket.h"
#include "env/worker.h"
#include "unit/unit.h"
#include "util/util.h"

static struct posix_env posix;
static struct env *const env = &posix.env;
static _Atomic uint64_t clock_ns;
static char trace[32];

static uint64_t
read_clock(struct env *unused, clockid_t clock)
{
	(void)unused;
	(void)clock;
	return clock_ns;
}

static void
begin(void)
{
	static struct env_ops ops;

	ops = posix_env_ops;
	ops.clock_ns = read_clock;
	clock_ns = 0;
	memset(trace, 0, sizeof(trace));
	ASSERT_EQ(posix_env_open(&posix, &ops), 0);
}

static void
note(char letter)
{
	trace[strlen(trace)] = letter;
}

static void
run_until(uint64_t time_ns)
{
	clock_ns = time_ns;
	while (env_poll(env) > 0 || env->mailbox.newest != NULL) {
	}
}

static void
end(const char *expected_trace)
{
	CU_ASSERT_STRING_EQUAL(trace, expected_trace);
	ASSERT_EQ(env_next_due_ns(env), UINT64_MAX);
	posix_env_close(&posix);
}

static struct timer timers[4];

static void
note_timer(struct timer *timer)
{
	note((char)('a' + (timer - timers)));
}

TEST(timers_expire_in_order_unless_moved_or_cancelled)
{
	begin();
	timer_set(env, &timers[0], 10, note_timer);
	timer_set(env, &timers[1], 20, note_timer);
	timer_set(env, &timers[2], 20, note_timer);
	timer_set(env, &timers[3], 5, note_timer);
	timer_set(env, &timers[0], 30, note_timer);
	timer_cancel(env, &timers[3]);
	run_until(19);
	note('.');
	run_until(30);
	end(".bca");
}

static void
set_again(struct timer *timer)
{
	note('t');
	timer_set(env, timer, 0, set_again);
}

TEST(a_timer_that_sets_itself_again_lets_the_poll_end)
{
	begin();
	timer_set(env, &timers[0], 0, set_again);
	run_until(1);
	timer_cancel(env, &timers[0]);
	end("t");
}

static struct condition condition;

static void
wait_for_signal(void *letter)
{
	note(condition_wait(env, &condition, *(char *)letter == 'b' ? 10 : 100) ? *(char *)letter : '!');
}

TEST(a_signal_wakes_the_waiters_oldest_first_but_not_one_that_has_timed_out)
{
	begin();
	condition_signal(&condition);
	fiber_start(env, wait_for_signal, "a");
	fiber_start(env, wait_for_signal, "b");
	fiber_start(env, wait_for_signal, "c");
	run_until(0);
	run_until(10);
	condition_signal(&condition);
	note('.');
	run_until(11);
	end("!.ac");
}

struct crossing {
	struct task task;
	struct completion done;
	struct env *thread;
};

static void
finish_elsewhere(struct task *task)
{
	struct crossing *crossing = BB_CONTAINER_OF(task, struct crossing, task);

	completion_finish(&crossing->done,
			  env->ops->is_current(crossing->thread) && !env->ops->is_current(env));
}

static void
cross_often(void *thread)
{
	int crossed = 0;

	for (int i = 0; i < 1000; i++) {
		struct crossing crossing = {.done.env = env, .thread = thread};

		env_post(thread, &crossing.task, finish_elsewhere);
		if (i % 2 == 0) {
			fiber_yield(env);
		}
		crossed += completion_wait(&crossing.done);
	}
	note(crossed == 1000 ? 'y' : 'n');
}

/* A lost wake-up would leave this thread asleep for ever. */
TEST(a_fiber_waits_for_another_thread_and_both_sleep_meanwhile)
{
	struct env *thread;

	begin();
	ASSERT_EQ(env->ops->start_thread(env, "other", &thread), 0);
	fiber_start(env, cross_often, thread);
	while (trace[0] == '\0') {
		if (env_poll(env) == 0) {
			posix_env_sleep(&posix, UINT64_MAX, -1);
		}
	}
	env->ops->end_thread(thread);
	end("y");
}

static struct worker worker;

static uint64_t
pause_in_pass(struct worker *self)
{
	note('p');
	note(worker_pause(self, 10) == -ESHUTDOWN ? 's' : 'd');
	return 1000;
}

static void
stop_worker(void *unused)
{
	(void)unused;
	worker_stop(&worker);
	note('.');
}

TEST(a_worker_that_is_woken_in_a_pass_makes_another_and_a_stop_ends_its_pause)
{
	begin();
	ASSERT_EQ(worker_start(&worker, env, pause_in_pass, NULL), 0);
	run_until(0);
	worker_wake(&worker);
	run_until(9);
	CU_ASSERT_STRING_EQUAL(trace, "p");
	run_until(10);
	fiber_start(env, stop_worker, NULL);
	run_until(11);
	end("pdps.");
}

static struct env_socket sockets[2];

static void
close_both(struct env_socket *socket, uint32_t events)
{
	(void)socket;
	note(events & POLLOUT ? 'r' : '?');
	socket_close(env, &sockets[0], false);
	socket_close(env, &sockets[1], true);
}

TEST(a_socket_that_is_closed_during_a_poll_is_not_called_back)
{
	int fds[2];

	begin();
	ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
	for (int i = 0; i < 2; i++) {
		sockets[i] = (struct env_socket){.fd = fds[i], .ready = close_both};
		ASSERT_EQ(socket_watch(env, &sockets[i], POLLOUT), 0);
	}
	run_until(0);
	end("r");
}
