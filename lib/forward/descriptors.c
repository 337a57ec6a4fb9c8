#include "forward/descriptors.h"

#include <sodium.h>

#include "cluster/cluster.h"
#include "forward/visit.h"
#include "legacy.h"
#include "meta/meta.h"
#include "util/util.h"

/* With the ticket, which tells users apart: an inode number may come to stand for another's file. */
#define KEY_BYTES sizeof(struct bb_file)

#define NAMED_WITH_FD_MAX 512
#define NAMED_BY_PATH_MAX 262144

/* Handles that are never closed, least lately used first. */
struct ages {
	TAILQ_HEAD(, descriptor) list;
	unsigned count;
};

static struct {
	struct descriptor root;
	dev_t root_device;
	struct descriptor *listed;
	struct ages with_fd;
	struct ages by_path;
} all = {.with_fd.list = TAILQ_HEAD_INITIALIZER(all.with_fd.list),
	 .by_path.list = TAILQ_HEAD_INITIALIZER(all.by_path.list)};

int
descriptors_open_root(struct bb_error *error)
{
	int fd = backing_open(g_options.backing, "", O_PATH | O_DIRECTORY, 0);
	struct stat st;

	if (fd < 0 || fstat(fd, &st) != 0 || access("/proc/self/fd", X_OK) != 0) {
		return bb_fail(error, -EINVAL,
			       "cannot forward to %s, for which /proc must be mounted too: %s",
			       backing_path(g_options.backing), strerror(fd < 0 ? -fd : errno));
	}
	all.root = (struct descriptor){.fd = fd, .direct_fd = -1, .name.ino = st.st_ino, .holds = 1};
	all.root_device = st.st_dev;
	return 0;
}

const struct descriptor *
descriptors_root(void)
{
	return &all.root;
}

uint64_t
descriptors_ino(const struct stat *st)
{
	return st->st_ino ^ (st->st_dev ^ all.root_device) * UINT64_C(0x9e3779b97f4a7c15);
}

struct descriptor *
descriptor_create(int fd)
{
	struct descriptor *descriptor = malloc(sizeof(*descriptor));

	if (descriptor != NULL) {
		*descriptor = (struct descriptor){
			.fd = fd, .direct_fd = -1, .position = PTHREAD_MUTEX_INITIALIZER, .holds = 1};
	}
	return descriptor;
}

int
descriptor_close(struct descriptor *descriptor)
{
	int direct_status = descriptor->direct_fd >= 0 ? bb_status(close(descriptor->direct_fd)) : 0;
	int status = bb_status(close(descriptor->fd));

	descriptor->fd = descriptor->direct_fd = -1;
	return status ?: direct_status;
}

static int
close_fds(struct backing_job *job)
{
	return descriptor_close(BB_CONTAINER_OF(job, struct descriptor, closing));
}

static void
free_closed(struct backing_job *job, int status)
{
	struct descriptor *descriptor = BB_CONTAINER_OF(job, struct descriptor, closing);

	(void)status;
	free(descriptor->path);
	free(descriptor);
}

void
descriptor_put(struct descriptor *descriptor)
{
	if (descriptor == NULL || --descriptor->holds > 0) {
		return;
	}
	descriptor->closing = (struct backing_job){
		.user = {geteuid(), getegid(), 0, NULL}, .run = close_fds, .done = free_closed};
	if (descriptor->fd >= 0) {
		backing_submit(forward_port(), &descriptor->closing);
	} else {
		free_closed(&descriptor->closing, 0);
	}
}

static struct descriptor *
find(const struct bb_file *name)
{
	struct descriptor *descriptor;

	HASH_FIND(hh, all.listed, name, KEY_BYTES, descriptor);
	return descriptor;
}

static struct ages *
ages_of(const struct descriptor *descriptor)
{
	return descriptor->fd >= 0 ? &all.with_fd : &all.by_path;
}

static void
add(struct descriptor *descriptor, const struct bb_file *name)
{
	descriptor->name = *name;
	HASH_ADD(hh, all.listed, name, KEY_BYTES, descriptor);
	if (name->handle == 0) {
		TAILQ_INSERT_TAIL(&ages_of(descriptor)->list, descriptor, age_link);
		ages_of(descriptor)->count++;
	}
}

static void
unlist(struct descriptor *descriptor)
{
	if (descriptor == NULL) {
		return;
	}
	HASH_DEL(all.listed, descriptor);
	if (descriptor->name.handle == 0) {
		TAILQ_REMOVE(&ages_of(descriptor)->list, descriptor, age_link);
		ages_of(descriptor)->count--;
	}
	descriptor_put(descriptor);
}

/* A visit may be using the descriptor, so another takes its place. */
static void
keep_only_path(struct descriptor *old)
{
	struct descriptor *descriptor = old->path != NULL ? descriptor_create(-1) : NULL;
	const struct bb_file name = old->name;

	if (descriptor != NULL) {
		descriptor->path = old->path;
		old->path = NULL;
	}
	unlist(old);
	if (descriptor != NULL) {
		add(descriptor, &name);
	}
}

bool
descriptors_vouch_for(const struct bb_file *name)
{
	return name->handle == 0 && g_options.auth != AUTH_MUNGE;
}

void
descriptors_personalise(struct bb_file *name, uint32_t uid)
{
	const uint64_t words[] = {name->ticket, uid};

	if (descriptors_vouch_for(name)) {
		crypto_shorthash((unsigned char *)&name->ticket, (const unsigned char *)words, sizeof(words),
				 cluster_secret(g_target.cluster));
	}
}

void
descriptor_list(struct descriptor *descriptor, const struct bb_file *name)
{
	unlist(find(name));
	add(descriptor, name);
	if (all.with_fd.count > NAMED_WITH_FD_MAX) {
		keep_only_path(TAILQ_FIRST(&all.with_fd.list));
	}
	if (all.by_path.count > NAMED_BY_PATH_MAX) {
		unlist(TAILQ_FIRST(&all.by_path.list));
	}
}

struct descriptor *
descriptor_get(const struct bb_file *name)
{
	struct descriptor *descriptor = name->ino == 0 && name->handle == 0 ? &all.root : find(name);

	if (descriptor == NULL) {
		return NULL;
	}
	if (name->ino != 0 && name->handle == 0) {
		TAILQ_REMOVE(&ages_of(descriptor)->list, descriptor, age_link);
		TAILQ_INSERT_TAIL(&ages_of(descriptor)->list, descriptor, age_link);
	}
	descriptor->holds++;
	return descriptor;
}

void
forward_release(struct forward *context_, const struct bb_file *file)
{
	unlist(find(file));
}
