/* Looks inside a target, which no client can. */
#include <inttypes.h>
#include <stdio.h>

#include "bbfs/rows.h"
#include "bbfs/shard.h"
#include "cluster/cluster.h"
#include "meta/clients/client.h"
#include "sim/cluster/machine/trace.h"
#include "sim/cluster/site/daemon.h"

#define READS_MAX 256

/* ---- The running target ---- */

uint64_t
host_free_bytes(const struct host *host)
{
	struct bbfs_info info;

	bbfs_get_info(host->running->target.store->fs, &info);
	return info.free_bytes;
}

static enum cluster_state
state_of(const struct host *host)
{
	return host->has_left ? CLUSTER_RETIRED : cluster_member_at(host->running->target.cluster, 0)->state;
}

unsigned
site_open_file_count(void)
{
	unsigned count = 0;

	EACH_HOST(host) {
		count += state_of(host) != CLUSTER_RETIRED ? files_open_count(host->running->target.clients)
							   : 0;
	}
	return count;
}

static void
count_row(void *count, uint64_t number, const void *row)
{
	(void)number, (void)row;
	++*(unsigned *)count;
}

static const char *
describe_leak(struct bbfs *fs, uint64_t ino)
{
	static char text[BBFS_PATH_MAX + 128];
	char path[BBFS_PATH_MAX];
	struct bbfs_attr attr;

	bbfs_getattr(fs, ino, &attr);
	snprintf(text, sizeof(text), "still has the %s %" PRIx64 ", of mode %o, at %s",
		 attr.uid == BBFS_OBJECT_UID ? "object" : "inode", ino, attr.mode,
		 bbfs_path_of(fs, ino, path) == 0 ? path : "no path");
	return text;
}

static const char *
find_leak_in_store(struct bbfs *fs)
{
	struct bbfs_info info;
	unsigned row_count = 0;

	for (uint64_t ino = bbfs_next_inode(fs, 0); ino != 0; ino = bbfs_next_inode(fs, ino)) {
		if (ino != BBFS_ROOT && ino != BBFS_OBJECTS && !bbfs_keeps_rows(fs, ino)) {
			return describe_leak(fs, ino);
		}
	}
	bbfs_get_info(fs, &info);
	if (info.free_bytes != info.total_bytes) {
		return "still has blocks in use";
	}
	bbfs_each_row(fs, count_row, &row_count);
	return row_count > 0 ? "still has the record of a client, an open file or a lock" : NULL;
}

const char *
host_find_leak(const struct host *host)
{
	/* One that has left keeps its copy of what it has handed over. */
	if (state_of(host) != CLUSTER_ACTIVE) {
		return state_of(host) == CLUSTER_DRAINING ? "is still being drained" : NULL;
	}
	const struct target *target = &host->running->target;

	if (target->clients->files.by_name != NULL || target->clients->locks.files != NULL) {
		return "still has an open file or a lock";
	}
	if (target->clients->by_id != NULL) {
		return "still has a client";
	}
	return find_leak_in_store(target->store->fs);
}

/* ---- Its drives, as bbfsck reads them ---- */

struct checker {
	struct checked_device {
		struct bbfs_device device;
		struct medium *medium;
		struct checker *checker;
	} devices[HOST_DISKS_MAX];
	struct bbfs_device_io *reads[READS_MAX];
	unsigned read_count;
	bool is_mounted;
};

static void
read_at_once(struct bbfs_device *device, struct bbfs_device_io *io)
{
	struct checked_device *checked = BB_CONTAINER_OF(device, struct checked_device, device);
	struct checker *checker = checked->checker;

	assert(io->op == BBFS_DEVICE_READ && checker->read_count < READS_MAX);
	medium_finish(checked->medium, io, 0, false);
	checker->reads[checker->read_count++] = io;
}

static void
log_line(void *context, const char *line)
{
	(void)context;
	TRACE(TRACE_CALLS, "the audit logs: %s", line);
}

static void
on_mounted(void *argument, struct bbfs *fs, int status, const struct bb_error *error)
{
	struct checker *checker = argument;

	(void)fs;
	if (status != 0) {
		sim_fail("the store on %s fails its audit: %s", checker->devices[0].device.name, error->text);
	}
	checker->is_mounted = true;
}

void
host_audit(struct host *host)
{
	struct checker *checker = sim_alloc(sizeof(*checker));
	struct bbfs_device *devices[HOST_DISKS_MAX];
	struct bbfs_mount_options options = {.env.log = log_line,
					     .devices = devices,
					     .device_count = host->disk_count,
					     .mode = BBFS_READ_ONLY};
	struct bb_error error;

	for (unsigned i = 0; i < host->disk_count; i++) {
		struct disk *disk = &host->disks[i];

		checker->devices[i] = (struct checked_device){
			{.name = disk->name, .size_bytes = disk->medium.size_bytes, .submit = read_at_once},
			&disk->medium,
			checker,
		};
		devices[i] = &checker->devices[i].device;
	}
	int rc = bbfs_mount(&options, on_mounted, checker, &error);

	if (rc != 0) {
		on_mounted(checker, NULL, rc, &error);
	}
	while (!checker->is_mounted) {
		assert(checker->read_count > 0);

		struct bbfs_device_io *io = checker->reads[--checker->read_count];

		io->done(io, 0);
	}
}
