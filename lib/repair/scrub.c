#include "repair/scrub.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "env/worker.h"
#include "fairshare/control.h"
#include "util/crc32c.h"
#include "util/units.h"

#define JOB_ID "bbtarget-scrub"
#define READ_BYTES (128 * BB_KIB)
#define FILES_PER_STEP 64

/* After a read it rests this many times as long as the read took, which leaves it a twentieth of the time. */
#define REST_FACTOR 19
#define REST_MAX_NS BB_NS_PER_SEC
#define OTHERS_GONE_NS BB_NS_PER_SEC

struct scrubber {
	struct env *env;
	struct store *store;
	struct server *server;
	uint64_t interval_ns;
	struct worker worker;
	struct scrub_status status;
	uint64_t next_pass_ns;

	/* ---- The present pass ---- */
	struct own_request request; /* its job is NULL between passes */
	enum {
		NO_READ,
		READ_QUEUED,
		READ_PICKED
	} read_state;
	struct completion read_done;
	struct bbfs_io io; /* also says how far the pass has come */
	uint32_t crcs[READ_BYTES / BBFS_BLOCK_SIZE];
	uint64_t picked_ns;
	uint64_t io_count; /* the store's, if nobody else has used it */
	uint64_t others_seen_ns;
	uint64_t last_damaged_ino;
};

/* ---- Passes ---- */

static bool
is_in_pass(const struct scrubber *scrubber)
{
	return scrubber->request.scheduled.job != NULL;
}

static void
schedule_next_pass(struct scrubber *scrubber)
{
	uint64_t now_ns = scrubber->env->now_ns;

	scrubber->next_pass_ns = now_ns + bb_min(scrubber->interval_ns ?: UINT64_MAX, UINT64_MAX - now_ns);
}

int
scrubber_begin_pass(struct scrubber *scrubber, struct bb_error *error)
{
	const struct fairshare_claim claim = {.id = JOB_ID,
					      .user = JOB_ID,
					      .group = JOB_ID,
					      .account = "",
					      .uid = geteuid(),
					      .gid = getegid(),
					      .size = 1};
	struct fairshare_job *job;

	ASSERT_ON(scrubber->env);
	/* A pass that was abandoned during a read has not ended yet, and simply goes on. */
	if (is_in_pass(scrubber)) {
		scrubber->status.is_running = true;
		return 0;
	}
	int rc = fairshare_job_join(scrubber->server->fairshare, &claim, scrubber->env->now_ns, &job, error);

	if (rc != 0) {
		schedule_next_pass(scrubber);
		return rc;
	}
	scrubber->request.scheduled.job = job;
	scrubber->status = (struct scrub_status){.is_running = true, .passes = scrubber->status.passes};
	scrubber->io.ino = BBFS_ROOT;
	scrubber->io.offset = 0;
	scrubber->last_damaged_ino = 0;
	scrubber->io_count = bbfs_io_count(scrubber->store->fs);
	worker_wake(&scrubber->worker);
	return 0;
}

static void
end_pass(struct scrubber *scrubber)
{
	assert(is_in_pass(scrubber) && scrubber->read_state == NO_READ);
	fairshare_job_leave(scrubber->server->fairshare, scrubber->request.scheduled.job,
			    scrubber->env->now_ns);
	scrubber->request.scheduled.job = NULL;
	scrubber->status.is_running = false;
	schedule_next_pass(scrubber);
}

/* A read that has been picked cannot be taken back, so the worker ends the pass once that is done. */
void
scrubber_abandon_pass(struct scrubber *scrubber)
{
	ASSERT_ON(scrubber->env);
	scrubber->status.is_running = false;
	if (scrubber->read_state == READ_QUEUED) {
		fairshare_cancel(store_reactor(scrubber->server)->queue, &scrubber->request.scheduled);
		scrubber->read_state = NO_READ;
		completion_finish(&scrubber->read_done, -ECANCELED);
	}
	if (is_in_pass(scrubber) && scrubber->read_state == NO_READ) {
		end_pass(scrubber);
	}
}

/* ---- One read ---- */

static void
on_picked(struct own_request *request)
{
	struct scrubber *scrubber = BB_CONTAINER_OF(request, struct scrubber, request);

	scrubber->read_state = READ_PICKED;
	scrubber->picked_ns = env_clock_ns(scrubber->env, CLOCK_MONOTONIC);
	bbfs_read(scrubber->store->fs, &scrubber->io);
}

static void
on_read(struct bbfs_io *io, int status)
{
	completion_finish(&BB_CONTAINER_OF(io, struct scrubber, io)->read_done, status);
}

/* Points `io` at the next data. False if there is none in the next few files, or `io->ino` has become 0. */
static bool
find_data(struct bbfs *fs, struct bbfs_io *io)
{
	struct bbfs_attr attr;

	for (int i = 0; i < FILES_PER_STEP && io->ino != 0; i++) {
		if (bbfs_seek(fs, io->ino, io->offset, SEEK_DATA, &io->offset) == 0 &&
		    bbfs_getattr(fs, io->ino, &attr) == 0) {
			io->length = bb_min(attr.size - io->offset, READ_BYTES);
			return true;
		}
		io->ino = bbfs_next_inode(fs, io->ino);
		io->offset = 0;
	}
	return false;
}

/* One line for a file, so that a dying drive does not flood the log. */
static void
note_damage(struct scrubber *scrubber, uint64_t offset)
{
	uint64_t ino = scrubber->io.ino;
	char path[BBFS_PATH_MAX];

	scrubber->status.damaged_blocks++;
	if (scrubber->last_damaged_ino != ino) {
		scrubber->last_damaged_ino = ino;
		scrubber->status.damaged_files++;
		env_log(scrubber->env, "scrub: damaged data at byte %" PRIu64 " of %s", offset,
			bbfs_path_of(scrubber->store->fs, ino, path) == 0 ? path : "a file with no name");
	}
}

/* Returns the bytes that it has checked. */
static uint64_t
check_blocks(struct scrubber *scrubber, int read_status)
{
	const struct bbfs_io *io = &scrubber->io;

	/* Neither is damage: the file was removed while the read was queued, or a drive has hung. */
	if (read_status == -ESTALE || store_has_hung(scrubber->store)) {
		return 0;
	}
	for (uint64_t at = 0; at < io->length; at += BBFS_BLOCK_SIZE) {
		if (read_status != 0 || bb_crc32c(0, (char *)io->buffer + at, BBFS_BLOCK_SIZE) !=
						io->crcs[at / BBFS_BLOCK_SIZE]) {
			note_damage(scrubber, io->offset + at);
		}
	}
	return io->length;
}

static uint64_t
choose_rest_ns(struct scrubber *scrubber)
{
	uint64_t now_ns = env_clock_ns(scrubber->env, CLOCK_MONOTONIC);
	uint64_t io_count = bbfs_io_count(scrubber->store->fs);

	if (io_count != scrubber->io_count + 1) {
		scrubber->others_seen_ns = now_ns;
	}
	scrubber->io_count = io_count;
	if (scrubber->others_seen_ns == 0 || now_ns - scrubber->others_seen_ns >= OTHERS_GONE_NS) {
		return 0;
	}
	return bb_min((now_ns - scrubber->picked_ns) * REST_FACTOR, REST_MAX_NS);
}

/* On the worker's fiber. Returns how long to rest. */
static uint64_t
read_and_check(struct scrubber *scrubber)
{
	struct reactor *reactor = store_reactor(scrubber->server);

	scrubber->request.scheduled.bytes = scrubber->io.length;
	scrubber->read_done = (struct completion){.env = scrubber->env};
	if (own_request_enqueue(reactor, &scrubber->request) != 0) {
		return WORKER_RETRY_NS;
	}
	scrubber->read_state = READ_QUEUED;

	int status = completion_wait(&scrubber->read_done);

	/* The pass was abandoned before the read's turn came, and another may have begun since. */
	if (scrubber->read_state != READ_PICKED) {
		return 0;
	}
	uint64_t bytes = check_blocks(scrubber, status);

	fairshare_complete(reactor->queue, &scrubber->request.scheduled, bytes, scrubber->env->now_ns);
	scrubber->read_state = NO_READ;
	scrubber->status.checked_bytes += bytes;
	scrubber->io.offset += bb_round_up(bytes, BBFS_BLOCK_SIZE);
	if (!scrubber->status.is_running || store_has_hung(scrubber->store)) {
		end_pass(scrubber);
	}
	return choose_rest_ns(scrubber);
}

/* ---- The worker ---- */

static uint64_t
await_next_pass(struct scrubber *scrubber)
{
	struct bb_error error;

	if (scrubber->env->now_ns < scrubber->next_pass_ns) {
		return scrubber->next_pass_ns == UINT64_MAX ? UINT64_MAX
							    : scrubber->next_pass_ns - scrubber->env->now_ns;
	}
	if (scrubber_begin_pass(scrubber, &error) != 0) {
		env_log(scrubber->env, "scrub: %s", error.text);
	}
	return 0;
}

static uint64_t
step(struct worker *worker)
{
	struct scrubber *scrubber = BB_CONTAINER_OF(worker, struct scrubber, worker);
	struct scrub_status *status = &scrubber->status;

	if (!is_in_pass(scrubber)) {
		return await_next_pass(scrubber);
	}
	if (find_data(scrubber->store->fs, &scrubber->io)) {
		return read_and_check(scrubber);
	}
	if (scrubber->io.ino == 0) {
		status->passes++;
		env_log(scrubber->env, "scrub: checked %s; %" PRIu64 " damaged blocks in %" PRIu64 " files",
			bb_format_size(status->checked_bytes).text, status->damaged_blocks,
			status->damaged_files);
		end_pass(scrubber);
	}
	return 0;
}

struct scrubber *
scrubber_create(struct server *server, uint64_t interval_ns)
{
	struct scrubber *scrubber = malloc(sizeof(*scrubber));

	if (scrubber != NULL) {
		*scrubber = (struct scrubber){
			.env = server->env,
			.store = server->store,
			.server = server,
			.interval_ns = interval_ns,
			.request = {.scheduled.kind = FAIRSHARE_READ, .start = on_picked},
			.io = {.crcs = scrubber->crcs, .done = on_read},
		};
	}
	return scrubber;
}

void
scrubber_destroy(struct scrubber *scrubber)
{
	free(scrubber);
}

int
scrubber_start(struct scrubber *scrubber, struct bb_error *error)
{
	scrubber->io.buffer = scrubber->env->ops->alloc_buffer(scrubber->env, READ_BYTES);
	if (scrubber->io.buffer == NULL) {
		return bb_fail(error, -ENOMEM, "no memory for the scrubber; raise -s, or leave it out");
	}
	schedule_next_pass(scrubber);
	return worker_start(&scrubber->worker, scrubber->env, step, error);
}

void
scrubber_stop(struct scrubber *scrubber)
{
	scrubber_abandon_pass(scrubber);
	worker_stop(&scrubber->worker);
	/* A drive that has hung may yet write to the buffer. */
	if (scrubber->io.buffer != NULL && !scrubber->io.buffer_is_lost) {
		scrubber->env->ops->free_buffer(scrubber->env, scrubber->io.buffer);
	}
	scrubber->io.buffer = NULL;
}

const struct scrub_status *
scrubber_status(const struct scrubber *scrubber)
{
	return &scrubber->status;
}
