#include "repair/scrub.h"

#include "spdk/env.h"
#include "spdk/rpc.h"

#include "bdev/fairshare/rpc_params.h"
#include "bdev/fairshare/service.h"
#include "legacy.h"
#include "rpc/reactor.h"
#include "store/store.h"
#include "util/crc32c.h"
#include "util/units.h"
#include "util/util.h"

#define JOB_ID "bbtarget-scrub"
#define READ_BYTES (128 * BB_KIB)
#define FILES_PER_POLL 64

/*
 * After a read it rests this many times as long as the read took, which leaves it a twentieth of the time.
 */
#define REST_FACTOR 19
#define REST_MAX_NS BB_NS_PER_SEC
#define OTHERS_GONE_NS BB_NS_PER_SEC

static struct {
	enum {
		IDLE,
		BETWEEN_READS,
		QUEUED,
		READING
	} state;
	bool wanted;	 /* a pass is to begin, or to go on */
	uint64_t due_ns; /* of the next pass, or of the next read */
	step_done_fn stopped;

	struct own_request own;
	struct bbfs_io io; /* also says how far the pass has come */
	uint32_t crcs[READ_BYTES / BBFS_BLOCK_SIZE];
	uint64_t picked_ns;
	uint64_t io_count; /* the store's, if nobody else has used it */
	uint64_t others_seen_ns;

	uint64_t passes;
	uint64_t checked_bytes; /* these three are of the latest pass */
	uint64_t damaged_blocks;
	uint64_t damaged_files;
	uint64_t last_damaged_ino;
} scrub = {.due_ns = UINT64_MAX};

static void
rest_until_next_pass(void)
{
	uint64_t now_ns = fairshare_service_now_ns();

	scrub.state = IDLE;
	scrub.wanted = false;
	scrub.due_ns = g_options.scrub_interval_ns != 0
			       ? now_ns + bb_min(g_options.scrub_interval_ns, UINT64_MAX - now_ns)
			       : UINT64_MAX;
}

static int
begin_pass(struct bb_error *error)
{
	const struct fairshare_claim claim = {.id = JOB_ID,
					      .user = JOB_ID,
					      .group = JOB_ID,
					      .account = "",
					      .uid = geteuid(),
					      .gid = getegid(),
					      .size = 1};
	int rc = fairshare_job_join(fairshare_service(), &claim, fairshare_service_now_ns(),
				    &scrub.own.scheduled.job, error);

	if (rc != 0) {
		rest_until_next_pass();
		return rc;
	}
	scrub.state = BETWEEN_READS;
	scrub.wanted = true;
	scrub.io.ino = BBFS_ROOT;
	scrub.due_ns = scrub.checked_bytes = scrub.damaged_blocks = scrub.damaged_files =
		scrub.last_damaged_ino = 0;
	scrub.io_count = bbfs_io_count(g_target.store->fs);
	return 0;
}

static void
end_pass(void)
{
	fairshare_job_leave(fairshare_service(), scrub.own.scheduled.job, fairshare_service_now_ns());
	rest_until_next_pass();
}

/* A read in flight ends the pass when it is done. */
static void
abandon_pass(void)
{
	scrub.wanted = false;
	if (scrub.state == QUEUED) {
		fairshare_cancel(reactor_of_store()->queue, &scrub.own.scheduled);
	}
	if (scrub.state == QUEUED || scrub.state == BETWEEN_READS) {
		end_pass();
	}
}

static void
queue_next_read(uint64_t now_ns)
{
	struct bbfs_io *io = &scrub.io;

	for (int i = 0; i < FILES_PER_POLL && io->ino != 0; i++) {
		struct bbfs_attr attr;

		if (bbfs_seek(g_target.store->fs, io->ino, io->offset, SEEK_DATA, &io->offset) == 0 &&
		    bbfs_getattr(g_target.store->fs, io->ino, &attr) == 0) {
			scrub.own.scheduled.bytes = io->length = bb_min(attr.size - io->offset, READ_BYTES);
			scrub.state = own_request_enqueue(reactor_of_store(), &scrub.own) == 0
					      ? QUEUED
					      : BETWEEN_READS;
			return;
		}
		io->ino = bbfs_next_inode(g_target.store->fs, io->ino);
		io->offset = 0;
	}
	if (io->ino == 0) {
		scrub.passes++;
		log_line("scrub: checked %s; %" PRIu64 " damaged blocks in %" PRIu64 " files",
			 bb_format_size(scrub.checked_bytes).text, scrub.damaged_blocks, scrub.damaged_files);
		end_pass();
	}
}

/* One line for a file, so that a dying device does not flood the log. */
static void
note_damage(uint64_t offset)
{
	char path[BBFS_PATH_MAX];

	scrub.damaged_blocks++;
	if (scrub.last_damaged_ino != scrub.io.ino) {
		scrub.last_damaged_ino = scrub.io.ino;
		scrub.damaged_files++;
		log_line("scrub: damaged data at byte %" PRIu64 " of %s", offset,
			 bbfs_path_of(g_target.store->fs, scrub.io.ino, path) == 0 ? path
										   : "a file with no name");
	}
}

static uint64_t
rest_ns(uint64_t now_ns)
{
	if (++scrub.io_count != bbfs_io_count(g_target.store->fs)) {
		scrub.io_count = bbfs_io_count(g_target.store->fs);
		scrub.others_seen_ns = now_ns;
	}
	return scrub.others_seen_ns != 0 && now_ns - scrub.others_seen_ns < OTHERS_GONE_NS
		       ? bb_min((now_ns - scrub.picked_ns) * REST_FACTOR, REST_MAX_NS)
		       : 0;
}

static void
finish_stopping(void)
{
	scrub.due_ns = UINT64_MAX;
	if (!scrub.io.buffer_is_lost) {
		spdk_dma_free(scrub.io.buffer);
	}
	scrub.stopped(0, NULL);
}

static void
on_read(struct bbfs_io *io, int status)
{
	/* The file may have gone while the read was queued. After a hang, a failure is no damage. */
	uint64_t bytes = status != -ESTALE && !store_has_hung(g_target.store) ? io->length : 0;

	for (uint64_t at = 0; at < bytes; at += BBFS_BLOCK_SIZE) {
		if (status != 0 || bb_crc32c(0, (char *)io->buffer + at, BBFS_BLOCK_SIZE) !=
					   io->crcs[at / BBFS_BLOCK_SIZE]) {
			note_damage(io->offset + at);
		}
	}
	uint64_t now_ns = fairshare_service_now_ns();

	fairshare_complete(reactor_of_store()->queue, &scrub.own.scheduled, bytes, g_target.env->now_ns);
	scrub.checked_bytes += bytes;
	io->offset += bb_round_up(bytes, BBFS_BLOCK_SIZE);
	scrub.state = BETWEEN_READS;
	scrub.due_ns = now_ns + rest_ns(now_ns);
	if (!scrub.wanted || store_has_hung(g_target.store)) {
		end_pass();
	}
	if (scrub.stopped != NULL) {
		finish_stopping();
	}
}

static void
on_picked(struct own_request *own)
{
	scrub.state = READING;
	scrub.picked_ns = fairshare_service_now_ns();
	bbfs_read(g_target.store->fs, &scrub.io);
}

int
scrub_poll(uint64_t now_ns)
{
	struct bb_error error;

	if (now_ns < scrub.due_ns || scrub.state == QUEUED || scrub.state == READING) {
		return 0;
	}
	if (scrub.state == BETWEEN_READS) {
		queue_next_read(now_ns);
	} else if (begin_pass(&error) != 0) {
		log_line("scrub: %s", error.text);
	}
	return 1;
}

void
scrub_start(step_done_fn done)
{
	struct bb_error error;

	scrub.own = (struct own_request){.scheduled.kind = FAIRSHARE_READ, .start = on_picked};
	scrub.io.buffer = spdk_dma_malloc(READ_BYTES, BBFS_BLOCK_SIZE, NULL);
	scrub.io.crcs = scrub.crcs;
	scrub.io.done = on_read;
	if (scrub.io.buffer == NULL) {
		done(bb_fail(&error, -ENOMEM, "no memory for the scrubber; raise -s, or leave it out"),
		     &error);
		return;
	}
	rest_until_next_pass();
	done(0, NULL);
}

void
scrub_stop(step_done_fn done)
{
	scrub.stopped = done;
	abandon_pass();
	if (scrub.state == IDLE) {
		finish_stopping();
	}
}

/* ---- JSON-RPC ---- */

static void
rpc_bbtarget_get_scrub(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	if (!rpc_params_read(request, params, NULL, 0, NULL, NULL)) {
		return;
	}
	struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(request);

	spdk_json_write_object_begin(json);
	spdk_json_write_named_bool(json, "running", scrub.wanted);
	spdk_json_write_named_uint64(json, "passes", scrub.passes);
	spdk_json_write_named_uint64(json, "checked_bytes", scrub.checked_bytes);
	spdk_json_write_named_uint64(json, "damaged_blocks", scrub.damaged_blocks);
	spdk_json_write_named_uint64(json, "damaged_files", scrub.damaged_files);
	spdk_json_write_object_end(json);
	spdk_jsonrpc_end_result(request, json);
}
SPDK_RPC_REGISTER("bbtarget_get_scrub", rpc_bbtarget_get_scrub, SPDK_RPC_RUNTIME)

struct command {
	int action;
};

static void
rpc_bbtarget_scrub(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const char *const actions[] = {"start", "stop", NULL};
	static const struct rpc_param table[] = {
		{RPC_CHOICE(struct command, action, actions), .required = true}};
	struct command command;
	struct bb_error error;
	int rc = 0;

	if (!rpc_params_read(request, params, table, BB_COUNT_OF(table), &command, NULL)) {
		return;
	}
	if (lifecycle_check_store(&error) != 0) {
		rc = -EBUSY;
	} else if (command.action != 0) {
		abandon_pass();
	} else if (scrub.state == IDLE) {
		rc = begin_pass(&error);
	} else {
		scrub.wanted = true;
	}
	rpc_reply(request, rc, &error);
}
SPDK_RPC_REGISTER("bbtarget_scrub", rpc_bbtarget_scrub, SPDK_RPC_RUNTIME)
