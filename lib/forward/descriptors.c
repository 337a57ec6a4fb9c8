#include "forward/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <unistd.h>

#include "util/util.h"

/* With the signature, which tells users apart: an inode number may come to stand for another's file. */
#define KEY_BYTES sizeof(struct bb_file)

#define NAMED_WITH_FD_MAX 512
#define NAMED_BY_PATH_MAX 262144

int
descriptors_init(struct descriptors *descriptors, const struct backing *backing, bool binds_to_user,
		 struct bb_error *error)
{
	int fd = backing_open(backing, "", O_PATH | O_DIRECTORY, 0);
	struct stat st;

	*descriptors = (struct descriptors){.root = {.fd = fd, .direct_fd = -1, .holds = 1},
					    .binds_to_user = binds_to_user};
	TAILQ_INIT(&descriptors->with_fd.list);
	TAILQ_INIT(&descriptors->by_path.list);
	if (fd < 0 || fstat(fd, &st) != 0 || access("/proc/self/fd", X_OK) != 0) {
		return bb_fail(error, -EINVAL,
			       "cannot forward to %s, for which /proc must be mounted too: %s",
			       backing_path(backing), strerror(fd < 0 ? -fd : errno));
	}
	descriptors->root.name.ino = st.st_ino;
	descriptors->root_device = st.st_dev;
	return 0;
}

/* What is left has been opened with O_PATH, so closing it does not wait for the file system. */
void
descriptors_fini(struct descriptors *descriptors)
{
	struct descriptor *descriptor, *next;

	HASH_ITER(hh, descriptors->listed, descriptor, next) {
		HASH_DEL(descriptors->listed, descriptor);
		if (descriptor->fd >= 0) {
			descriptor_close(descriptor);
		}
		free(descriptor->path);
		free(descriptor);
	}
	if (descriptors->root.fd >= 0) {
		descriptor_close(&descriptors->root);
	}
}

uint64_t
descriptors_ino(const struct descriptors *descriptors, const struct stat *st)
{
	return st->st_ino ^ (st->st_dev ^ descriptors->root_device) * UINT64_C(0x9e3779b97f4a7c15);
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
descriptor_put(struct descriptors *descriptors, struct descriptor *descriptor)
{
	if (descriptor == NULL || --descriptor->holds > 0) {
		return;
	}
	descriptor->closing = (struct backing_job){
		.user = {geteuid(), getegid(), 0, NULL}, .run = close_fds, .done = free_closed};
	if (descriptor->fd >= 0) {
		backing_submit(descriptors->port, &descriptor->closing);
	} else {
		free_closed(&descriptor->closing, 0);
	}
}

static struct descriptor *
find(struct descriptors *descriptors, const struct bb_file *name)
{
	struct descriptor *descriptor;

	HASH_FIND(hh, descriptors->listed, name, KEY_BYTES, descriptor);
	return descriptor;
}

static struct descriptor_ages *
ages_of(struct descriptors *descriptors, const struct descriptor *descriptor)
{
	return descriptor->fd >= 0 ? &descriptors->with_fd : &descriptors->by_path;
}

static void
add(struct descriptors *descriptors, struct descriptor *descriptor, const struct bb_file *name)
{
	descriptor->name = *name;
	HASH_ADD(hh, descriptors->listed, name, KEY_BYTES, descriptor);
	if (name->handle == 0) {
		TAILQ_INSERT_TAIL(&ages_of(descriptors, descriptor)->list, descriptor, age_link);
		ages_of(descriptors, descriptor)->count++;
	}
}

static void
unlist(struct descriptors *descriptors, struct descriptor *descriptor)
{
	if (descriptor == NULL) {
		return;
	}
	HASH_DEL(descriptors->listed, descriptor);
	if (descriptor->name.handle == 0) {
		TAILQ_REMOVE(&ages_of(descriptors, descriptor)->list, descriptor, age_link);
		ages_of(descriptors, descriptor)->count--;
	}
	descriptor_put(descriptors, descriptor);
}

/* A call may be using the descriptor, so another takes its place. */
static void
keep_only_path(struct descriptors *descriptors, struct descriptor *old)
{
	struct descriptor *descriptor = old->path != NULL ? descriptor_create(-1) : NULL;
	const struct bb_file name = old->name;

	if (descriptor != NULL) {
		descriptor->path = old->path;
		old->path = NULL;
	}
	unlist(descriptors, old);
	if (descriptor != NULL) {
		add(descriptors, descriptor, &name);
	}
}

bool
descriptors_vouch_for(const struct descriptors *descriptors, const struct bb_file *name)
{
	return name->handle == 0 && !descriptors->binds_to_user;
}

void
descriptors_personalise(const struct descriptors *descriptors, struct bb_file *name, uint32_t uid,
			const uint8_t *secret)
{
	const uint64_t words[] = {name->capability, uid};

	if (descriptors_vouch_for(descriptors, name)) {
		crypto_shorthash((unsigned char *)&name->capability, (const unsigned char *)words,
				 sizeof(words), secret);
	}
}

void
descriptor_list(struct descriptors *descriptors, struct descriptor *descriptor, const struct bb_file *name)
{
	unlist(descriptors, find(descriptors, name));
	add(descriptors, descriptor, name);
	if (descriptors->with_fd.count > NAMED_WITH_FD_MAX) {
		keep_only_path(descriptors, TAILQ_FIRST(&descriptors->with_fd.list));
	}
	if (descriptors->by_path.count > NAMED_BY_PATH_MAX) {
		unlist(descriptors, TAILQ_FIRST(&descriptors->by_path.list));
	}
}

struct descriptor *
descriptor_get(struct descriptors *descriptors, const struct bb_file *name)
{
	struct descriptor *descriptor =
		name->ino == 0 && name->handle == 0 ? &descriptors->root : find(descriptors, name);

	if (descriptor == NULL) {
		return NULL;
	}
	if (name->ino != 0 && name->handle == 0) {
		TAILQ_REMOVE(&ages_of(descriptors, descriptor)->list, descriptor, age_link);
		TAILQ_INSERT_TAIL(&ages_of(descriptors, descriptor)->list, descriptor, age_link);
	}
	descriptor->holds++;
	return descriptor;
}

void
descriptors_unlist(struct descriptors *descriptors, const struct bb_file *name)
{
	unlist(descriptors, find(descriptors, name));
}
