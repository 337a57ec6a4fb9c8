// cancel FIFO, in the directory to be tested: wherever a thread is cancelled, its destructors run.
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <functional>

#include "check.h"

namespace
{

std::atomic<int> started, destroyed;

struct Witness {
	~Witness()
	{
		destroyed++;
	}
};

void *
repeat(void *call)
{
	Witness witness;

	started++;
	for (;;) {
		(*static_cast<std::function<void()> *>(call))();
	}
}

void
cancel_in(std::function<void()> call, int microseconds)
{
	pthread_t thread;
	void *result;

	CHECK(pthread_create(&thread, nullptr, repeat, &call) == 0);
	while (started == destroyed) {
		usleep(100);
	}
	usleep(microseconds);
	CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
	CHECK(result == PTHREAD_CANCELED && started == destroyed);
}

} // namespace

int
main(int count, char **words)
{
	static char bytes[100000];
	struct flock lock = {};
	int fd = OK(open("file", O_CREAT | O_RDWR, 0600));
	int other = OK(open("file", O_RDWR));
	int ends[2];

	CHECK(count == 2);
	OK(pipe(ends));
	OK(mkfifo(words[1], 0600));
	lock.l_type = F_WRLCK;
	OK(fcntl(other, F_OFD_SETLK, &lock));
	for (int round = 0; round < 20; round++) {
		cancel_in([&] { OK(read(ends[0], bytes, 1)); }, round * 100);
		cancel_in([&] { OK(open(words[1], O_RDONLY)); }, round * 100);
		cancel_in([&] { OK(fcntl(fd, F_SETLKW, &lock)); }, round * 100);
		cancel_in([&] { OK(pwrite(fd, bytes, sizeof(bytes), 0)); }, round * 100);
		// Short calls, so that the thread is often in a stub or in the dispatcher.
		cancel_in([&] { OK(write(ends[1], bytes, 0)); }, round * 100);
	}
	CHECK(pwrite(fd, "end", 3, 0) == 3 && pread(other, bytes, 3, 0) == 3 && memcmp(bytes, "end", 3) == 0);
	return 0;
}
