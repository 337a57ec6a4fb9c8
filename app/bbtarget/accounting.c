#include "accounting.h"

#include <semaphore.h>
#include <stdatomic.h>

#include "spdk/env.h"
#include "spdk/rpc.h"

#include "bdev/fairshare/rpc_params.h"
#include "bdev/fairshare/service.h"
#include "env/env.h"
#include "fairshare/control.h"
#include "options.h"
#include "util/clock.h"
#include "util/units.h"
#include "util/util.h"

#define KEPT_MAX 4096
/* Enough for every job that can be listed at a stop. Beyond it a hung file loses records, and says so. */
#define UNWRITTEN_MAX (2 * FAIRSHARE_JOBS_MAX)
/* JSON spells a byte in six at worst. */
#define RECORD_BYTES_MAX (6 * (FAIRSHARE_LEVELS + 1) * FAIRSHARE_NAME_MAX + 1024)
#define STOP_PATIENCE_SEC 5

struct text {
	size_t length;
	char bytes[RECORD_BYTES_MAX];
};

struct line {
	struct task task;
	char text[];
};

static struct {
	char *kept[KEPT_MAX];
	uint64_t count;

	struct mailbox unwritten;
	_Atomic unsigned unwritten_count;
	_Atomic unsigned dropped;
	_Atomic bool stopping;
	sem_t wake;
	pthread_t writer;
	bool started;
} books;

/* ---- The writer's thread ---- */

static int
open_file(void)
{
	return open(g_options.accounting, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0640);
}

/* The file is opened for each record, so that it can be rotated with no signal. */
static void
write_line(const char *text)
{
	if (g_options.accounting == NULL) {
		fprintf(stderr, "bbtarget: %s\n", text);
		return;
	}
	int fd = open_file();

	if (fd < 0 || dprintf(fd, "%s\n", text) < 0) {
		fprintf(stderr, "bbtarget: cannot write to %s: %s; the record is %s\n", g_options.accounting,
			strerror(errno), text);
	}
	if (fd >= 0) {
		close(fd);
	}
}

static void
write_and_free(struct task *task)
{
	struct line *line = BB_CONTAINER_OF(task, struct line, task);

	write_line(line->text);
	free(line);
	books.unwritten_count--;
}

static void
write_unwritten(void)
{
	mailbox_run(&books.unwritten);

	unsigned dropped = atomic_exchange(&books.dropped, 0);

	if (dropped > 0) {
		env_log(g_target.env,
			"%u accounting records were lost, since they could not be written in time", dropped);
	}
}

static void *
keep_books(void *unused)
{
	spdk_unaffinitize_thread();
	for (bool last = false; !last;) {
		sem_wait(&books.wake);
		last = books.stopping;
		write_unwritten();
	}
	return unused;
}

/* ---- Records ---- */

static void
hand_to_writer(const char *text)
{
	size_t size = strlen(text) + 1;
	struct line *line = books.unwritten_count < UNWRITTEN_MAX ? malloc(sizeof(*line) + size) : NULL;

	if (line == NULL) {
		books.dropped++;
		return;
	}
	memcpy(line->text, text, size);
	books.unwritten_count++;
	mailbox_post(&books.unwritten, &line->task, write_and_free);
	sem_post(&books.wake);
}

static int
append(void *context, const void *bytes, size_t size)
{
	struct text *text = context;

	if (size >= sizeof(text->bytes) - text->length) {
		return -1;
	}
	memcpy(text->bytes + text->length, bytes, size);
	text->length += size;
	text->bytes[text->length] = '\0';
	return 0;
}

static void
write_name(struct spdk_json_write_ctx *json, const char *key, const char *name)
{
	char text[FAIRSHARE_NAME_MAX + 1];

	snprintf(text, sizeof(text), "%s", name);
	rpc_mend_utf8(text);
	spdk_json_write_named_string(json, key, text);
}

static uint64_t
since_epoch_sec(uint64_t service_ns)
{
	return (bb_clock_ns(CLOCK_REALTIME) - (fairshare_service_now_ns() - service_ns)) / BB_NS_PER_SEC;
}

static bool
spell_record(const struct fairshare_job_report *job, struct text *text)
{
	const struct {
		const char *name;
		uint64_t value;
	} numbers[] = {
		{"size", job->effective.size},
		{"start_sec", since_epoch_sec(job->first_joined_ns)},
		{"end_sec", since_epoch_sec(job->active ? fairshare_service_now_ns() : job->last_left_ns)},
		{"read_bytes", job->read_bytes},
		{"write_bytes", job->write_bytes},
		{"ops", job->ops},
		{"wait_us", job->wait_ns / BB_NS_PER_US},
		{"device_us", job->device_ns / BB_NS_PER_US},
		{"latency_p99_us", job->latency_p99_ns / BB_NS_PER_US},
	};
	struct spdk_json_write_ctx *json = spdk_json_write_begin(append, text, 0);

	if (json == NULL) {
		return false;
	}
	spdk_json_write_object_begin(json);
	write_name(json, "id", job->effective.id);
	for (int level = FAIRSHARE_LEVELS - 1; level >= 0; level--) {
		write_name(json, fairshare_level_names[level], job->effective.labels[level]);
	}
	for (size_t i = 0; i < BB_COUNT_OF(numbers); i++) {
		spdk_json_write_named_uint64(json, numbers[i].name, numbers[i].value);
	}
	spdk_json_write_object_end(json);
	return spdk_json_write_end(json) == 0;
}

static void
record(void *unused, const struct fairshare_job_report *job)
{
	char **slot = &books.kept[books.count % KEPT_MAX];
	struct text text = {0};
	struct bb_error sentence;

	(void)unused;
	if (job->ops == 0) {
		return;
	}
	if (!spell_record(job, &text)) {
		books.dropped++;
		return;
	}
	free(*slot);
	*slot = strdup(text.bytes);
	books.count++;
	bb_error_set(&sentence,
		     "job %s of %s ended: read %s, wrote %s, %" PRIu64 " operations, %.3f s in queues",
		     job->effective.id, job->effective.labels[FAIRSHARE_USER],
		     bb_format_size(job->read_bytes).text, bb_format_size(job->write_bytes).text, job->ops,
		     (double)job->wait_ns / BB_NS_PER_SEC);
	hand_to_writer(g_options.accounting != NULL ? text.bytes : sentence.text);
}

static void
rpc_bbtarget_get_accounting(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	if (!rpc_params_read(request, params, NULL, 0, NULL, NULL)) {
		return;
	}
	struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(request);

	spdk_json_write_array_begin(json);
	for (uint64_t i = books.count - bb_min(books.count, KEPT_MAX); i < books.count; i++) {
		const char *kept = books.kept[i % KEPT_MAX];

		if (kept != NULL) {
			spdk_json_write_val_raw(json, kept, strlen(kept));
		}
	}
	spdk_json_write_array_end(json);
	spdk_jsonrpc_end_result(request, json);
}
SPDK_RPC_REGISTER("bbtarget_get_accounting", rpc_bbtarget_get_accounting, SPDK_RPC_RUNTIME)

/* ---- Starting and stopping ---- */

int
accounting_start(struct bb_error *error)
{
	if (g_options.accounting != NULL) {
		int fd = open_file();

		if (fd < 0) {
			return bb_fail(error, -EINVAL, "cannot write to %s: %s; pass another --accounting",
				       g_options.accounting, strerror(errno));
		}
		close(fd);
	}
	sem_init(&books.wake, 0, 0);

	int rc = pthread_create(&books.writer, NULL, keep_books, NULL);

	if (rc != 0) {
		return bb_fail(error, -rc, "cannot start a thread: %s", strerror(rc));
	}
	pthread_setname_np(books.writer, "bbtarget_books");
	books.started = true;
	fairshare_watch_ends(fairshare_service(), record, NULL);
	return 0;
}

void
accounting_stop(void)
{
	if (books.started) {
		fairshare_watch_ends(fairshare_service(), NULL, NULL);
		fairshare_each_job(fairshare_service(), record, NULL);
		books.stopping = true;
		sem_post(&books.wake);
		/* Nothing is served any more, so this may wait; but not for ever on a hung file. */
		if (pthread_timedjoin_np(books.writer, NULL,
					 &(struct timespec){.tv_sec = time(NULL) + STOP_PATIENCE_SEC}) != 0) {
			env_log(g_target.env, "%u accounting records were not written in time",
				books.unwritten_count);
		}
	}
}
