/* spawning COUNT, in the directory to be tested: one thread writes while another starts children that write
 * too. */
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

#define RECORD_WORDS 8
#define RECORDS_KEPT 4096

static atomic_bool stop;
static int data_fd;

static void *
write_records(void *count)
{
	long record[RECORD_WORDS] = {0};

	for (; !stop; record[0]++) {
		CHECK(pwrite(data_fd, record, sizeof(record), record[0] % RECORDS_KEPT * sizeof(record)) ==
		      sizeof(record));
		usleep(100);
	}
	*(long *)count = record[0];
	return NULL;
}

static void
await(pid_t pid)
{
	int status;

	CHECK(pid > 0 && waitpid(pid, &status, 0) == pid && status == 0);
}

static void
start_child(long number)
{
	char *words[] = {"printf", "x", NULL};
	pid_t pid;

	switch (number % 3) {
	case 0:
		pid = fork();
		if (pid == 0) {
			_exit(write(STDOUT_FILENO, "x", 1) != 1);
		}
		await(pid);
		break;
	case 1:
		CHECK(system("printf x") == 0);
		break;
	default:
		CHECK(posix_spawnp(&pid, words[0], NULL, NULL, words, environ) == 0);
		await(pid);
	}
}

int
main(int count, char **words)
{
	long children = count == 2 ? strtol(words[1], NULL, 10) : 0;
	long record[RECORD_WORDS];
	long records;
	pthread_t writer;

	data_fd = OK(open("data", O_CREAT | O_RDWR, 0600));
	OK(dup2(OK(open("children", O_CREAT | O_WRONLY, 0600)), STDOUT_FILENO));
	CHECK(pthread_create(&writer, NULL, write_records, &records) == 0);
	for (long i = 0; i < children; i++) {
		start_child(i);
	}
	stop = true;
	CHECK(pthread_join(writer, NULL) == 0 && records > 0);
	CHECK(children > 0 && lseek(STDOUT_FILENO, 0, SEEK_END) == children);
	for (long i = records > RECORDS_KEPT ? records - RECORDS_KEPT : 0; i < records; i++) {
		CHECK(pread(data_fd, record, sizeof(record), i % RECORDS_KEPT * sizeof(record)) ==
		      sizeof(record));
		CHECK(record[0] == i);
	}
	return 0;
}
