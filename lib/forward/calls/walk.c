#include "forward/calls/walk.h"

#define LINKS_FOLLOWED_MAX 40
#define ESCAPED 1

struct walker {
	const struct forward *forward;
	struct place *place;
	enum walk_end end;
	char *rest; /* in place->text */
	unsigned links;
};

static bool
is_file(const struct forward *forward, int fd, uint64_t ino)
{
	struct stat st;

	return fstat(fd, &st) == 0 && descriptors_ino(&forward->descriptors, &st) == ino;
}

/* Also for a file that has been removed, to which the kernel adds a mark. */
static int
read_path(const struct forward *forward, int fd, char path[BB_PATH_MAX])
{
	char whole[PATH_MAX];
	ssize_t length = readlink(backing_fd_path(fd).text, whole, sizeof(whole) - 1);

	if (length < 0) {
		return -errno;
	}
	whole[length] = '\0';

	const char *below = backing_below(forward->backing, whole);

	return below != NULL ? (int)bb_min(snprintf(path, BB_PATH_MAX, "/%s", below), BB_PATH_MAX - 1)
			     : -ENOENT;
}

int
walk_path_of(const struct forward *forward, int fd, char path[BB_PATH_MAX])
{
	static const char mark[] = " (deleted)";
	int length = read_path(forward, fd, path);
	struct stat st;

	if (length < (int)sizeof(mark) || strcmp(path + length - strlen(mark), mark) != 0) {
		return length;
	}
	int named = backing_open(forward->backing, path + 1, O_PATH | O_NOFOLLOW, 0);
	bool is_its_name = named >= 0 && fstat(fd, &st) == 0 &&
			   is_file(forward, named, descriptors_ino(&forward->descriptors, &st));

	if (named >= 0) {
		close(named);
	}
	return is_its_name ? length : -ENOENT;
}

static void
close_own(const struct place *place, int fd)
{
	if (fd >= 0 && fd != place->base) {
		close(fd);
	}
}

void
walk_leave(struct place *place)
{
	if (place->fd != place->directory) {
		close_own(place, place->fd);
	}
	close_own(place, place->directory);
}

static void
enter(struct place *place, int directory)
{
	close_own(place, place->directory);
	place->directory = directory;
}

/* Most paths have neither ".." nor an absolute link, and the kernel finds their directory in one call. */
static int
skip_to_last(struct walker *walker)
{
	char *last = walker->rest + strlen(walker->rest);

	while (last > walker->rest && last[-1] == '/') {
		last--;
	}
	while (last > walker->rest && last[-1] != '/') {
		last--;
	}
	if (last == walker->rest) {
		return 0;
	}
	last[-1] = '\0';

	int fd = backing_open_at(walker->place->directory, walker->rest, O_PATH | O_DIRECTORY, 0);

	last[-1] = '/';
	if (fd >= 0) {
		enter(walker->place, fd);
		walker->rest = last;
	}
	return fd >= 0 || fd == -EXDEV || fd == -EAGAIN || fd == -ELOOP ? 0 : fd;
}

/* Puts a link's target in place of the component, whose end is `after`. */
static int
splice_link(struct walker *walker, int link, const char *after)
{
	char target[BB_PATH_MAX];
	ssize_t size = readlinkat(link, "", target, sizeof(target));
	size_t after_size = strlen(after);

	if (size <= 0) {
		return size < 0 ? -errno : -ENOENT;
	}
	if (++walker->links > LINKS_FOLLOWED_MAX) {
		return -ELOOP;
	}
	if ((size_t)size + after_size >= BB_PATH_MAX) {
		return -ENAMETOOLONG;
	}
	walker->rest = walker->place->text;
	memmove(walker->rest + size, after, after_size + 1);
	memcpy(walker->rest, target, (size_t)size);
	return target[0] == '/' ? ESCAPED : 0;
}

/* The kernel may be set to refuse a stranger's link in a sticky directory. Only it can say. */
static int
check_link(int directory, const char *name, const struct stat *link)
{
	struct stat st;

	if (fstat(directory, &st) != 0 || !(st.st_mode & S_ISVTX) || st.st_uid == link->st_uid) {
		return 0;
	}
	int fd = backing_open_at(directory, name, O_PATH, 0);

	if (fd >= 0) {
		close(fd);
	}
	return fd == -EACCES ? fd : 0;
}

/* Someone with direct access may have moved the directory out. */
static int
open_parent(const struct forward *forward, int directory)
{
	char path[BB_PATH_MAX];
	int fd = openat(directory, "..", O_PATH | O_CLOEXEC);

	if (fd >= 0 && read_path(forward, fd, path) == -ENOENT) {
		close(fd);
		return -ENOENT;
	}
	return fd >= 0 ? fd : -errno;
}

static int
open_component(const struct forward *forward, int directory, const char *name, struct stat *st)
{
	int fd = strcmp(name, "..") == 0 ? open_parent(forward, directory)
					 : backing_open_at(directory, name, O_PATH | O_NOFOLLOW, 0);

	if (fd >= 0 && fstat(fd, st) != 0) {
		int rc = -errno;

		close(fd);
		return rc;
	}
	return fd;
}

/* Takes one component. The walk has ended once the place has a name. */
static int
step(struct walker *walker)
{
	const struct forward *forward = walker->forward;
	struct place *place = walker->place;
	char *after = strchrnul(walker->rest, '/');
	bool slash = *after == '/';
	bool last = after[strspn(after, "/")] == '\0';
	char name[BB_PATH_MAX];
	struct stat st = {0};

	*(char *)mempcpy(name, walker->rest, (size_t)(after - walker->rest)) = '\0';
	if (strcmp(name, "..") == 0 &&
	    is_file(forward, place->directory, forward->descriptors.root.name.ino)) {
		return ESCAPED;
	}
	if (last && (walker->end == WALK_TO_ENTRY || (walker->end == WALK_CREATING && slash))) {
		place->name = walker->rest;
		return 0;
	}
	int fd = open_component(forward, place->directory, name, &st);

	if (fd < 0) {
		place->name = last && fd == -ENOENT && walker->end == WALK_CREATING ? walker->rest : NULL;
		return place->name != NULL ? 0 : fd;
	}
	if (S_ISLNK(st.st_mode) && (slash || walker->end != WALK_NOFOLLOW)) {
		int rc = last ? check_link(place->directory, name, &st) : 0;

		rc = rc ?: splice_link(walker, fd, after);
		close(fd);
		return rc;
	}
	if (last) {
		place->name = walker->rest;
		place->fd = fd;
	} else {
		enter(place, fd);
		walker->rest = after + strspn(after, "/");
	}
	return slash && !S_ISDIR(st.st_mode) ? -ENOTDIR : 0;
}

static int
start_at(const struct forward *forward, struct place *place, const struct descriptor *base)
{
	place->directory = place->base = base->fd;
	if (base->fd >= 0) {
		return 0;
	}
	int fd = backing_open(forward->backing, base->path, O_PATH | O_NOFOLLOW, 0);

	place->directory = fd >= 0 ? fd : -1;
	return fd >= 0 && is_file(forward, fd, base->name.ino) ? 0 : -ESTALE;
}

int
walk(struct forward_call *call, unsigned which, enum walk_end end, struct place *place)
{
	const char *path = call->request->payload.strings[which];
	const struct forward *forward = call->forward;
	struct walker walker = {.forward = forward, .place = place, .end = end, .rest = place->text};
	int rc = start_at(forward, place, path[0] == '/' ? &forward->descriptors.root : call->bases[which]);

	stpcpy(place->text, path + strspn(path, "/"));
	place->name = NULL;
	place->fd = -1;
	place->is_root = path[0] == '/' && place->text[0] == '\0';
	if (place->text[0] == '\0') {
		place->name = place->is_root ? "." : "";
		place->fd = place->directory;
	}
	rc = rc ?: skip_to_last(&walker);
	while (rc == 0 && place->name == NULL) {
		rc = step(&walker);
	}
	if (rc != ESCAPED) {
		return rc;
	}
	call->request->reply.value = which;
	request_set_result(call->request, (size_t)(stpcpy(call->result, walker.rest) - (char *)call->result));
	return -BB_EESCAPED;
}

int
walk_and(struct forward_call *call, int (*act)(struct forward_call *call, int fd))
{
	struct place place;
	int rc = walk(call, 0, call->wire->flags & BB_FLAG_NOFOLLOW ? WALK_NOFOLLOW : WALK_FOLLOW, &place);

	rc = rc ?: act(call, place.fd);
	walk_leave(&place);
	return rc;
}
