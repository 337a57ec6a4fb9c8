/* registers DIRECTORY: the compiler counts on a system call to change no vector register, and not errno. */
#include <fcntl.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

#define EACH_REGISTER(instruction) ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" instruction "\n.endr\n"

/* Calls `function` with the first four of `words`, and with the vector registers loaded from and stored to
 * `state`. */
#define CALL_WITH_VECTORS(name, move, prefix) \
	long name(long (*function)(long, ...), const long *words, uint8_t *state); \
	__asm__(".pushsection .text\n" #name ":\npush %rdx\n" EACH_REGISTER( \
		move " \\n*32(%rdx),%" prefix "\\n") "mov %rdi,%r11\nmov (%rsi),%rdi\nmov " \
						     "16(%rsi),%rdx\nmov 24(%rsi),%rcx\nmov 8(%rsi),%rsi\n" \
						     "call *%r11\npop %rdx\n" EACH_REGISTER( \
							     move " %" prefix \
								  "\\n,\\n*32(%rdx)") "ret\n.popsection")

CALL_WITH_VECTORS(call_with_sse, "movdqu", "xmm");
CALL_WITH_VECTORS(call_with_avx, "vmovdqu", "ymm");

static long
checked_call(long number, long a, long b, long c)
{
	uint8_t before[16 * 32], after[sizeof(before)];
	long result;

	for (size_t i = 0; i < sizeof(before); i++) {
		before[i] = after[i] = (uint8_t)(1 + i % 251);
	}
	errno = EDOM;
	result = (__builtin_cpu_supports("avx") ? call_with_avx
						: call_with_sse)(syscall, (long[]){number, a, b, c}, after);
	CHECK(result == -1 || errno == EDOM);
	CHECK(memcmp(before, after, sizeof(before)) == 0);
	return result;
}

int
main(int count, char **words)
{
	static char data[100000];
	const uint64_t action[4] = {1};
	struct stat st;
	long fd;

	CHECK(count == 2);
	OK(checked_call(SYS_stat, (long)"/usr/bin", (long)&st, 0));
	FAILS(checked_call(SYS_stat, (long)"/bin/nothing-of-this-name", (long)&st, 0), ENOENT);
	checked_call(SYS_rt_sigaction, 10, (long)action, 0);
	OK(checked_call(SYS_chdir, (long)words[1], 0, 0));
	fd = OK(checked_call(SYS_open, (long)"file", O_CREAT | O_RDWR, 0600));
	CHECK(checked_call(SYS_write, fd, (long)data, sizeof(data)) == sizeof(data));
	OK(checked_call(SYS_lseek, fd, 0, SEEK_SET));
	CHECK(checked_call(SYS_read, fd, (long)data, sizeof(data)) == sizeof(data));
	OK(checked_call(SYS_write, STDOUT_FILENO, (long)"", 0));
	OK(checked_call(SYS_close, fd, 0, 0));
	return 0;
}
