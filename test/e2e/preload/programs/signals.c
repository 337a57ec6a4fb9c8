/* signals CASE, in the directory to be tested. */
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "check.h"

#define BLOCK_BYTES 70000
#define BLOCKS 300
#define SMALL_STACK_BYTES 16384

static int log_fd;
static atomic_int handled;
static sigjmp_buf way_out;

static void
handle(int signal, void (*handler)(int), int flags)
{
	OK(sigaction(signal, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL));
}

static void
alarm_every(long microseconds)
{
	OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL));
}

static void
alarm_once_in(long microseconds)
{
	OK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, microseconds}}, NULL));
}

/* It sets the next alarm itself, so that the program advances however long the write takes. */
static void
write_to_log(int signal)
{
	int saved_errno = errno;

	(void)signal;
	CHECK(write(log_fd, "x", 1) == 1);
	handled++;
	alarm_once_in(100);
	errno = saved_errno;
}

static void
check_log(void)
{
	handle(SIGALRM, SIG_IGN, 0);
	CHECK(handled > 0 && lseek(log_fd, 0, SEEK_END) == handled);
}

/* As on a disk, no call is cut short, although the handler does not ask for restarts. */
static void
storm(void)
{
	static char block[BLOCK_BYTES], back[BLOCK_BYTES];
	int fd = OK(open("data", O_CREAT | O_RDWR, 0600));

	handle(SIGALRM, write_to_log, 0);
	alarm_once_in(100);
	for (int i = 0; i < BLOCKS; i++) {
		CHECK(write(fd, memset(block, i, sizeof(block)), sizeof(block)) == sizeof(block));
	}
	for (int i = 0; i < BLOCKS; i++) {
		CHECK(pread(fd, back, sizeof(back), (off_t)i * BLOCK_BYTES) == sizeof(back));
		CHECK(memcmp(back, memset(block, i, sizeof(block)), sizeof(block)) == 0);
	}
	check_log();
}

static void *
do_nothing(void *argument)
{
	return argument;
}

/* The first data moves in a handler that has most likely interrupted malloc, which locks once there are
 * threads. */
static void
inside_malloc(void)
{
	pthread_t thread;

	CHECK(pthread_create(&thread, NULL, do_nothing, NULL) == 0 && pthread_join(thread, NULL) == 0);
	handle(SIGALRM, write_to_log, 0);
	alarm_once_in(100);
	while (handled < 500) {
		void *volatile memory = malloc(5000);

		free(memory);
	}
	check_log();
}

static void
small_stack(void)
{
	char *pages = mmap(NULL, 4096 + SMALL_STACK_BYTES, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	OK(mprotect(pages, 4096, PROT_NONE));
	OK(sigaltstack(&(stack_t){.ss_sp = pages + 4096, .ss_size = SMALL_STACK_BYTES}, NULL));
	handle(SIGALRM, SIG_IGN, 0);
	handle(SIGUSR1, write_to_log, SA_ONSTACK);
	raise(SIGUSR1);
	check_log();
}

static void
note_sender(int signal, siginfo_t *info, void *context)
{
	handled = signal == SIGUSR2 && info->si_pid == getpid() && context != NULL;
}

static void
unchanged(void)
{
	struct sigaction before[NSIG] = {0}, after;
	sigset_t mask;

	OK(sigaction(SIGUSR2, &(struct sigaction){.sa_sigaction = note_sender, .sa_flags = SA_SIGINFO},
		     NULL));
	for (int signal = 1; signal < NSIG; signal++) {
		sigaction(signal, NULL, &before[signal]);
	}
	sigemptyset(&mask);
	sigaddset(&mask, SIGHUP);
	OK(sigprocmask(SIG_SETMASK, &mask, NULL));
	CHECK(write(log_fd, "x", 1) == 1);
	OK(sigprocmask(SIG_SETMASK, NULL, &mask));
	for (int signal = 1; signal < NSIG; signal++) {
		CHECK(sigismember(&mask, signal) == (signal == SIGHUP));
		if (sigaction(signal, NULL, &after) == 0) {
			CHECK(after.sa_handler == before[signal].sa_handler &&
			      after.sa_flags == before[signal].sa_flags);
			CHECK(signal == SIGUSR2 ? after.sa_sigaction == note_sender
						: after.sa_handler == SIG_DFL || after.sa_handler == SIG_IGN);
		}
	}
	raise(SIGUSR2);
	CHECK(handled);
}

static void
unlock_at_fifth(int signal)
{
	(void)signal;
	if (++handled == 5) {
		OK(flock(log_fd, LOCK_UN));
	}
}

static void
ignore(int signal)
{
	(void)signal;
}

static void
jump_out(int signal)
{
	(void)signal;
	alarm_every(0);
	siglongjmp(way_out, 1);
}

static void
waiting_for_lock(void)
{
	int fd = OK(open("log", O_RDWR));

	OK(flock(log_fd, LOCK_EX));
	handle(SIGALRM, ignore, 0);
	alarm_every(20000);
	FAILS(flock(fd, LOCK_EX), EINTR);
	if (sigsetjmp(way_out, true) == 0) {
		handle(SIGALRM, jump_out, SA_RESTART);
		flock(fd, LOCK_EX);
		CHECK(false);
	}
	handle(SIGALRM, unlock_at_fifth, SA_RESTART);
	alarm_every(20000);
	CHECK(flock(fd, LOCK_EX) == 0 && handled >= 5);
	CHECK(write(fd, "x", 1) == 1);
}

static void
during_exec(void)
{
	char *const none[] = {"none", NULL};

	handle(SIGALRM, write_to_log, 0);
	alarm_once_in(100);
	while (handled < 500) {
		FAILS(execv("/no/such/program", none), ENOENT);
	}
	handle(SIGALRM, ignore, 0);
}

int
main(int count, char **words)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} CASES[] = {
		{"storm", storm},
		{"inside_malloc", inside_malloc},
		{"small_stack", small_stack},
		{"unchanged", unchanged},
		{"waiting_for_lock", waiting_for_lock},
		{"during_exec", during_exec},
	};

	log_fd = OK(open("log", O_CREAT | O_WRONLY | O_APPEND, 0600));
	for (size_t i = 0; count == 2 && i < sizeof(CASES) / sizeof(CASES[0]); i++) {
		if (strcmp(words[1], CASES[i].name) == 0) {
			CASES[i].run();
			return 0;
		}
	}
	return 2;
}
