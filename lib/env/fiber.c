#include "env/fiber.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "util/util.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define __sanitizer_start_switch_fiber(fake_stack, bottom, size) ((void)(fake_stack))
#define __sanitizer_finish_switch_fiber(fake_stack, bottom, size) ((void)(fake_stack))
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

/*
 * Inaccessible, at the bottom of the stack. It is a multiple of every page size, and larger than any frame.
 */
#define GUARD_BYTES (128 * BB_KIB)

/* A place where execution has stopped, on a fiber's stack or on the thread's own. */
struct context {
	ucontext_t registers;
	const void *stack;
	size_t stack_bytes;
};

struct fiber {
	struct env *env;
	void (*run)(void *argument);
	void *argument;
	bool has_ended;
	struct task resumption;
	struct context own;
	struct context loop; /* where the env's loop resumed it */
};

/*
 * ASan is told of each switch, or it would take the other stack's frames for overflows. swapcontext() is
 * avoided because ASan wraps it, to warn and to wipe what it knows of the stack.
 */
static void
switch_context(struct context *from, struct context *to, bool is_final)
{
	volatile bool is_back = false;
	void *fake_stack = NULL;

	getcontext(&from->registers);
	if (!is_back) {
		is_back = true;
		__sanitizer_start_switch_fiber(is_final ? NULL : &fake_stack, to->stack, to->stack_bytes);
		setcontext(&to->registers);
	}
	__sanitizer_finish_switch_fiber(fake_stack, &to->stack, &to->stack_bytes);
}

/* makecontext() passes only ints. */
static void
enter(unsigned high, unsigned low)
{
	struct fiber *fiber = (struct fiber *)((uintptr_t)high << 32 | low);

	__sanitizer_finish_switch_fiber(NULL, &fiber->loop.stack, &fiber->loop.stack_bytes);
	fiber->run(fiber->argument);
	fiber->has_ended = true;
	switch_context(&fiber->own, &fiber->loop, true);
}

static void
destroy(struct fiber *fiber)
{
	void *stack = (void *)fiber->own.stack;

	ASAN_UNPOISON_MEMORY_REGION(stack, FIBER_STACK_BYTES);
	munmap((char *)stack - GUARD_BYTES, GUARD_BYTES + FIBER_STACK_BYTES);
	free(fiber);
}

static void
resume(struct task *task)
{
	struct fiber *fiber = BB_CONTAINER_OF(task, struct fiber, resumption);
	struct env *env = fiber->env;

	assert(env->fiber == NULL);
	env->fiber = fiber;
	switch_context(&fiber->loop, &fiber->own, false);
	env->fiber = NULL;
	if (fiber->has_ended) {
		destroy(fiber);
	}
}

/* Returns to the env's loop, until somebody resumes the fiber. */
static void
suspend(struct env *env)
{
	ASSERT_ON(env);
	assert(env->fiber != NULL);
	switch_context(&env->fiber->own, &env->fiber->loop, false);
}

/* On the fiber's own thread, since a context carries the signal mask of the thread that made it. */
static void
begin(struct task *task)
{
	struct fiber *fiber = BB_CONTAINER_OF(task, struct fiber, resumption);
	ucontext_t *registers = &fiber->own.registers;

	getcontext(registers);
	registers->uc_stack = (stack_t){.ss_sp = (void *)fiber->own.stack, .ss_size = FIBER_STACK_BYTES};
	makecontext(registers, (void (*)(void))enter, 2, (unsigned)((uintptr_t)fiber >> 32),
		    (unsigned)(uintptr_t)fiber);
	resume(task);
}

int
fiber_start(struct env *env, void (*run)(void *argument), void *argument)
{
	struct fiber *fiber = calloc(1, sizeof(*fiber));
	char *memory = mmap(NULL, GUARD_BYTES + FIBER_STACK_BYTES, PROT_NONE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);

	if (fiber == NULL || memory == MAP_FAILED ||
	    mprotect(memory + GUARD_BYTES, FIBER_STACK_BYTES, PROT_READ | PROT_WRITE) != 0) {
		munmap(memory, GUARD_BYTES + FIBER_STACK_BYTES);
		free(fiber);
		return -ENOMEM;
	}
	fiber->env = env;
	fiber->run = run;
	fiber->argument = argument;
	fiber->own.stack = memory + GUARD_BYTES;
	fiber->own.stack_bytes = FIBER_STACK_BYTES;
	env_post(env, &fiber->resumption, begin);
	return 0;
}

void
fiber_yield(struct env *env)
{
	env_post(env, &env->fiber->resumption, resume);
	suspend(env);
}

void
fiber_sleep(struct env *env, uint64_t duration_ns)
{
	struct condition never = {0};

	condition_wait(env, &never, duration_ns);
}

/* ---- Completions ---- */

static void
deliver(struct task *task)
{
	struct completion *completion = BB_CONTAINER_OF(task, struct completion, task);

	assert(!completion->is_done);
	completion->is_done = true;
	if (completion->waiter != NULL) {
		resume(&completion->waiter->resumption);
	}
}

void
completion_finish(struct completion *completion, int status)
{
	completion->status = status;
	env_post(completion->env, &completion->task, deliver);
}

int
completion_wait(struct completion *completion)
{
	if (!completion->is_done) {
		completion->waiter = completion->env->fiber;
		suspend(completion->env);
	}
	assert(completion->is_done);
	return completion->status;
}

/* ---- Conditions ---- */

/* It lies on the waiting fiber's stack. */
struct condition_wait {
	LIST_ENTRY(condition_wait) link;
	struct fiber *fiber;
	struct timer timer;
	bool has_timed_out;
};

static void
end_wait(struct condition_wait *wait)
{
	LIST_REMOVE(wait, link);
	timer_cancel(wait->fiber->env, &wait->timer);
	env_post(wait->fiber->env, &wait->fiber->resumption, resume);
}

static void
time_out(struct timer *timer)
{
	struct condition_wait *wait = BB_CONTAINER_OF(timer, struct condition_wait, timer);

	wait->has_timed_out = true;
	end_wait(wait);
}

bool
condition_wait(struct env *env, struct condition *condition, uint64_t timeout_ns)
{
	struct condition_wait wait = {.fiber = env->fiber};

	LIST_INSERT_HEAD(&condition->waits, &wait, link);
	if (timeout_ns < UINT64_MAX - env->now_ns) {
		timer_set(env, &wait.timer, env->now_ns + timeout_ns, time_out);
	}
	suspend(env);
	/* NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): end_wait() has taken it off the list */
	return !wait.has_timed_out;
}

/* The list has the latest first, and those who have waited longest should go first. */
void
condition_signal(struct condition *condition)
{
	struct condition oldest_first = {0};

	for (struct condition_wait *wait; (wait = LIST_FIRST(&condition->waits)) != NULL;) {
		LIST_REMOVE(wait, link);
		LIST_INSERT_HEAD(&oldest_first.waits, wait, link);
	}
	while (!LIST_EMPTY(&oldest_first.waits)) {
		end_wait(LIST_FIRST(&oldest_first.waits));
	}
}
