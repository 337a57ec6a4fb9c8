#include <errno.h>
#include <sanitizer/lsan_interface.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "env/posix.h"
#include "pump/pump.h"
#include "unit/unit.h"
#include "util/util.h"

#define PIECE_BYTES 4096
#define FILE_BYTES (40 * PIECE_BYTES + 123)

static struct {
	struct posix_env posix;
	struct env *env;
	struct pump *pump;
	struct backing_user me;
	unsigned running; /* fibers that the test waits for */
	bool has_stopped_whole;
} rig;

static void
set_up(void)
{
	memset(&rig, 0, sizeof(rig));
	ASSERT_EQ(posix_env_open(&rig.posix, &posix_env_ops), 0);
	rig.env = &rig.posix.env;
	rig.pump = pump_create(rig.env, NULL, "test", 4);
	rig.me = (struct backing_user){geteuid(), getegid(), 0, NULL};
	env_tick(rig.env);
}

/* It sleeps whenever it is idle, so a completion that does not wake the env fails the test. */
static void
run_until(unsigned running)
{
	uint64_t deadline_ns = rig.env->now_ns + 60 * BB_NS_PER_SEC;

	while (rig.running > running) {
		if (env_poll(rig.env) == 0) {
			posix_env_sleep(&rig.posix, 60 * BB_NS_PER_SEC, -1);
		}
		CU_ASSERT_FATAL(env_clock_ns(rig.env, CLOCK_MONOTONIC) < deadline_ns);
	}
}

static void
start(void (*run)(void *argument), void *argument)
{
	rig.running++;
	ASSERT_EQ(pump_start_fiber(rig.pump, run, argument), 0);
}

static void
settle(void)
{
	while (env_poll(rig.env) > 0) {
	}
}

static void
run_stop(void *argument)
{
	(void)argument;
	rig.has_stopped_whole = pump_stop(rig.pump);
	rig.running--;
}

/* `left` of the test's fibers are expected never to end. */
static void
stop(unsigned left)
{
	rig.running++;
	ASSERT_EQ(fiber_start(rig.env, run_stop, NULL), 0);
	run_until(left);
}

static void
tear_down(void)
{
	stop(0);
	CU_ASSERT_FATAL(rig.has_stopped_whole);
	pump_destroy(rig.pump);
	posix_env_close(&rig.posix);
}

/* ---- Copies between real files ---- */

struct file_copy {
	struct pump_copy copy;
	struct pump_limit limit;
	int from, to;
	uint64_t at;
	int status;
};

static int
next_range(uint64_t *at, uint64_t end, struct pump_piece *piece)
{
	piece->offset = *at;
	piece->size = bb_min(end - *at, PIECE_BYTES);
	*at += piece->size;
	return 0;
}

static int
next_of_file(struct pump_copy *copy, struct pump_piece *piece)
{
	return next_range(&BB_CONTAINER_OF(copy, struct file_copy, copy)->at, FILE_BYTES, piece);
}

static int
read_file(struct pump_copy *copy, struct pump_piece *piece)
{
	int fd = BB_CONTAINER_OF(copy, struct file_copy, copy)->from;
	ssize_t got =
		pump_transfer(rig.pump, &rig.me, BACKING_READ, fd, piece->buffer, piece->size, piece->offset);

	return got < 0 ? (int)got : 0;
}

static int
write_file(struct pump_copy *copy, const struct pump_piece *piece)
{
	int fd = BB_CONTAINER_OF(copy, struct file_copy, copy)->to;
	ssize_t put = pump_transfer(rig.pump, &rig.me, BACKING_WRITE, fd, piece->buffer, piece->size,
				    piece->offset);

	return put < 0 ? (int)put : 0;
}

static void
run_file_copy(void *argument)
{
	struct file_copy *file = argument;

	file->status = pump_copy(&file->copy);
	rig.running--;
}

static struct file_copy
copy_file(struct pump_buffers *buffers, unsigned width, int from, int to)
{
	struct file_copy file = {.copy = {.buffers = buffers,
					  .limit = &file.limit,
					  .next = next_of_file,
					  .read = read_file,
					  .write = write_file},
				 .limit.pieces_max = width,
				 .from = from,
				 .to = to};

	start(run_file_copy, &file);
	run_until(0);
	return file;
}

TEST(a_copy_is_whole_or_gives_its_failure)
{
	static char bytes[FILE_BYTES], copied[FILE_BYTES + 1];
	int from = memfd_create("from", 0), to = memfd_create("to", 0);

	set_up();
	env_random(rig.env, bytes, sizeof(bytes));
	ASSERT_EQ(write(from, bytes, sizeof(bytes)), sizeof(bytes));

	struct pump_buffers *buffers = pump_add_buffers(rig.pump, PIECE_BYTES, 8);
	const struct file_copy made = copy_file(buffers, 8, from, to);

	ASSERT_EQ(made.status, 0);
	ASSERT_EQ(pread(to, copied, sizeof(copied), 0), sizeof(bytes));
	CU_ASSERT(memcmp(bytes, copied, sizeof(bytes)) == 0);

	close(to);
	ASSERT_EQ(copy_file(buffers, 3, from, 1000).status, -EBADF);
	close(from);
	tear_down();
}

/* ---- Copies whose pieces end when the test says so ---- */

struct held_copy {
	struct pump_copy copy;
	uint64_t at, end;
	struct condition released;
	int read_status;
	unsigned begun, written;
	int status;
	bool has_ended;
};

static int
next_of_held(struct pump_copy *copy, struct pump_piece *piece)
{
	struct held_copy *held = BB_CONTAINER_OF(copy, struct held_copy, copy);

	return next_range(&held->at, held->end, piece);
}

static int
read_held(struct pump_copy *copy, struct pump_piece *piece)
{
	struct held_copy *held = BB_CONTAINER_OF(copy, struct held_copy, copy);

	held->begun++;
	condition_wait(rig.env, &held->released, UINT64_MAX);
	return piece->offset == 0 ? held->read_status : 0;
}

static int
write_held(struct pump_copy *copy, const struct pump_piece *piece)
{
	(void)piece;
	BB_CONTAINER_OF(copy, struct held_copy, copy)->written++;
	return 0;
}

static void
run_held_copy(void *argument)
{
	struct held_copy *held = argument;

	held->status = pump_copy(&held->copy);
	held->has_ended = true;
	rig.running--;
}

static void
start_held(struct held_copy *held, struct pump_buffers *buffers, struct pump_limit *limit, uint64_t pieces)
{
	*held = (struct held_copy){.copy = {.buffers = buffers,
					    .limit = limit,
					    .next = next_of_held,
					    .read = read_held,
					    .write = write_held},
				   .end = pieces * PIECE_BYTES};
	start(run_held_copy, held);
	settle();
}

static void
release(struct held_copy *held)
{
	condition_signal(&held->released);
	settle();
}

TEST(the_oldest_copy_gets_the_buffers_that_come_free)
{
	struct pump_limit limit = {.pieces_max = 100};
	struct held_copy old, young;

	set_up();

	struct pump_buffers *buffers = pump_add_buffers(rig.pump, PIECE_BYTES, 3);

	start_held(&old, buffers, &limit, 7);
	start_held(&young, buffers, &limit, 2);
	CU_ASSERT(old.begun == 3 && young.begun == 0);
	release(&old);
	CU_ASSERT(old.begun == 6 && young.begun == 0);
	release(&old);
	CU_ASSERT(old.begun == 7 && young.begun == 2 && !old.has_ended);
	release(&old);
	release(&young);
	CU_ASSERT(old.has_ended && old.written == 7 && young.has_ended && young.written == 2);
	tear_down();
}

TEST(copies_that_are_at_their_limit_leave_the_other_buffers_to_younger_ones)
{
	struct pump_limit shared = {.pieces_max = 2}, own = {.pieces_max = 100};
	struct held_copy first, second, other;

	set_up();

	struct pump_buffers *buffers = pump_add_buffers(rig.pump, PIECE_BYTES, 3);

	start_held(&first, buffers, &shared, 2);
	start_held(&second, buffers, &shared, 1);
	start_held(&other, buffers, &own, 2);
	release(&other);
	release(&other);
	CU_ASSERT(other.has_ended && second.begun == 0);
	release(&first);
	release(&second);
	CU_ASSERT(first.has_ended && second.has_ended && shared.pieces == 0);
	tear_down();
}

TEST(no_piece_begins_after_a_failure_and_those_under_way_end_first)
{
	struct pump_limit limit = {.pieces_max = 3};
	struct held_copy held;

	set_up();
	start_held(&held, pump_add_buffers(rig.pump, PIECE_BYTES, 8), &limit, 10);
	held.read_status = -EIO;
	release(&held);
	CU_ASSERT_FATAL(held.has_ended);
	CU_ASSERT(held.status == -EIO && held.begun == 3 && held.written == 2);
	tear_down();
}

/* ---- Single calls ---- */

static int
tell_thread(void *argument)
{
	*(pid_t *)argument = gettid();
	return 7;
}

static int synced_status;

static void
note_synced(struct pump_sync *sync, int status)
{
	(void)sync;
	synced_status = status;
}

static void
make_single_calls(void *argument)
{
	struct pump_sync sync = {.done = note_synced};
	pid_t thread = 0;

	(void)argument;
	CU_ASSERT(pump_call(rig.pump, &rig.me, tell_thread, &thread) == 7 && thread != gettid());
	CU_ASSERT(pump_end_sync(&sync) == 0);
	pump_begin_sync(rig.pump, &sync, &rig.me, BACKING_FSYNC, 1000);
	while (synced_status == 0) {
		fiber_sleep(rig.env, BB_NS_PER_MS);
	}
	CU_ASSERT(synced_status == -EBADF && pump_end_sync(&sync) == -EBADF && pump_end_sync(&sync) == 0);
	pump_begin_sync(rig.pump, &sync, &rig.me, BACKING_FDATASYNC, 1000);
	CU_ASSERT(pump_end_sync(&sync) == -EBADF);
	rig.running--;
}

TEST(a_call_runs_on_another_thread_and_a_sync_goes_on_beside_its_fiber)
{
	set_up();
	start(make_single_calls, NULL);
	run_until(0);
	tear_down();
}

/* ---- Stopping ---- */

static sem_t is_hanging;

static int
hang(void *argument)
{
	(void)argument;
	sem_post(&is_hanging);
	for (;;) {
		pause();
	}
	return 0;
}

static int
read_hung(struct pump_copy *copy, struct pump_piece *piece)
{
	(void)copy;
	(void)piece;
	return pump_call(rig.pump, &rig.me, hang, NULL);
}

/* It is slower than the stop's patience, but is not waiting for the backing file system. */
static void
call_late(void *argument)
{
	pid_t thread;

	fiber_sleep(rig.env, 400 * BB_NS_PER_MS);
	*(int *)argument = pump_call(rig.pump, &rig.me, tell_thread, &thread);
	rig.running--;
}

/*
 * LeakSanitizer does not look at fibers' stacks, so what the hung fibers hold is excused while they are made.
 */
TEST(a_stop_leaves_hung_fibers_behind_and_waits_for_all_others)
{
	static struct pump_limit limit = {.pieces_max = 100};
	static struct held_copy hung, queued;
	int late_status = 0;

	__lsan_disable();
	set_up();
	sem_init(&is_hanging, 0, 0);

	struct pump_buffers *buffers = pump_add_buffers(rig.pump, PIECE_BYTES, 1);

	hung = (struct held_copy){
		.copy = {.buffers = buffers, .limit = &limit, .next = next_of_held, .read = read_hung},
		.end = FILE_BYTES};
	start(run_held_copy, &hung);
	start_held(&queued, buffers, &limit, 1);
	sem_wait(&is_hanging);
	start(call_late, &late_status);
	stop(1);
	CU_ASSERT(!rig.has_stopped_whole && !hung.has_ended);
	CU_ASSERT(queued.status == -ESHUTDOWN && queued.begun == 0 && late_status == -ESHUTDOWN);
	ASSERT_EQ(pump_start_fiber(rig.pump, call_late, NULL), -ESHUTDOWN);
	posix_env_close(&rig.posix);
	__lsan_enable();
}
