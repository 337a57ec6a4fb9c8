/*
 * A path may pass in and out of the mount several times, by ".." and by symbolic links. Local stretches are
 * walked here, and the target walks its own and says where one escapes.
 */
#include <errno.h>
#include <string.h>

#include "calls.h"
#include "linking.h"
#include "preload/hook/memory.h"

#define LINKS_MAX 40 /* as in Linux */

/* What remains of one of the call's paths. */
struct route {
	enum follow
		follow; /* FOLLOW_UNLESS_TOLD, FOLLOW_BEFORE_SLASH or FOLLOW_NEVER, with the flags applied */
	int directory;	/* where `text` starts if it is local and relative */
	bool inside;	/* then `text` is relative to `base`, or to the mount */
	bool has_base;
	bool rewritten;
	bool names_placeholder; /* it is a link in /proc, which is to be read */
	unsigned links;
	struct bbio_file base;
	char text[BBIO_PATH_MAX];
	char escape[BBIO_PATH_MAX];
};

struct journey {
	struct call *call;
	struct route routes[2];
	size_t count;
};

/* Replaces `text` with the three joined. Any may be part of it. */
static int
join(char text[BBIO_PATH_MAX], const char *first, const char *second, const char *third)
{
	char joined[BBIO_PATH_MAX];
	size_t length = strlen(first) + strlen(second) + strlen(third);

	if (length >= BBIO_PATH_MAX) {
		return -ENAMETOOLONG;
	}
	stpcpy(stpcpy(stpcpy(joined, first), second), third);
	memcpy(text, joined, length + 1);
	return 0;
}

/* `rest` is empty or starts with a slash. */
static int
enter(struct route *route, const struct bbio_file *base, const char *rest)
{
	route->inside = true;
	route->has_base = base != NULL;
	if (!base) {
		return join(route->text, rest[0] ? rest : "/", "", "");
	}
	route->base = *base;
	return join(route->text, rest[0] ? "." : "", rest, "");
}

static bool
is_mount_parent(int directory, const char *path)
{
	struct stat candidate = {0};
	struct stat parent = {0};

	return strcmp(path, mount_point.parent) == 0 ||
	       (raw(SYS_newfstatat, directory, path, &candidate, AT_EMPTY_PATH) == 0 &&
		raw(SYS_stat, mount_point.parent, &parent) == 0 && candidate.st_dev == parent.st_dev &&
		candidate.st_ino == parent.st_ino);
}

/* Whether the component [name, end) of `path` is the mount. */
static bool
is_mount(const struct route *route, char *path, char *name, const char *end)
{
	bool found;

	if (strncmp(name, mount_point.name, end - name) != 0 || mount_point.name[end - name] != '\0') {
		return false;
	}
	*name = '\0';
	found = is_mount_parent(route->directory, path);
	*name = mount_point.name[0];
	return found;
}

/* Reads the link that `path` names as far as `end`. */
static long
read_link(const struct route *route, char *path, char *end, char link[BBIO_PATH_MAX])
{
	char separator = *end;
	long length;

	*end = '\0';
	length = raw(SYS_readlinkat, route->directory, path, link, BBIO_PATH_MAX - 1);
	*end = separator;
	link[length > 0 ? length : 0] = '\0';
	return length;
}

static bool
is_followed(const struct route *route, const char *end)
{
	return end[strspn(end, "/")] != '\0' || route->follow == FOLLOW_UNLESS_TOLD ||
	       (route->follow == FOLLOW_BEFORE_SLASH && *end == '/');
}

/*
 * Takes the route into the mount if that is where it leads. If not it is left alone, for the kernel to judge.
 */
static int
walk_locally(const struct call *call, struct route *route)
{
	char path[BBIO_PATH_MAX];
	char link[BBIO_PATH_MAX];
	struct placeholder placeholder;
	char *name = memcpy(path, route->text, strlen(route->text) + 1);

	while (*(name += strspn(name, "/")) != '\0') {
		const char *below = bbio_below_mount(&mount_point.options, path);
		char *end = strchrnul(name, '/');
		bool followed = is_followed(route, end);
		long length;

		if (below || is_mount(route, path, name, end)) {
			return enter(route, NULL, below ?: end);
		}
		length = followed || call->type->traits & READS_LINK ? read_link(route, path, end, link)
								     : -EINVAL;
		if (length > 0 && placeholder_parse(link, &placeholder)) {
			route->names_placeholder = !followed;
			return enter(route, &placeholder.file, end);
		}
		if (length == -EINVAL || !followed) {
			name = end;
			continue;
		}
		if (length < 0 || ++route->links > LINKS_MAX) {
			return length < 0 ? 0 : -ELOOP;
		}
		name = link[0] == '/' ? path : name;
		*name = '\0';
		if (join(path, path, link, end) != 0) {
			return 0;
		}
	}
	return 0;
}

static int
follow_escape(const struct call *call, struct route *route)
{
	const char *escape = route->escape;
	int status = escape[0] == '/' ? join(route->text, escape, "", "")
				      : join(route->text, mount_point.parent, ".", escape + strlen(".."));

	route->inside = false;
	route->rewritten = true;
	route->escape[0] = '\0';
	if (status == 0 && ++route->links > LINKS_MAX) {
		status = -ELOOP;
	}
	return status ?: walk_locally(call, route);
}

static enum follow
follow_of(const struct call *call)
{
	switch (call->type->follow) {
	case FOLLOW_UNLESS_TOLD:
		return call->flags & AT_SYMLINK_NOFOLLOW ? FOLLOW_BEFORE_SLASH : FOLLOW_UNLESS_TOLD;
	case FOLLOW_IF_TOLD:
		return call->flags & AT_SYMLINK_FOLLOW ? FOLLOW_UNLESS_TOLD : FOLLOW_BEFORE_SLASH;
	case FOLLOW_AS_OPEN:
		if ((call->flags & (O_CREAT | O_EXCL | O_PATH)) == (O_CREAT | O_EXCL)) {
			return FOLLOW_NEVER;
		}
		return call->flags & O_NOFOLLOW ? FOLLOW_BEFORE_SLASH : FOLLOW_UNLESS_TOLD;
	default:
		return call->type->follow;
	}
}

static int
copy_path(const struct call *call, size_t index, struct route *route)
{
	const struct call_type *type = call->type;
	const char *path = (const char *)call_argument(call, type->path[index]);
	bool may_be_empty =
		index == 0 && (call->flags & type->valid_flags & AT_EMPTY_PATH || type->traits & READS_LINK);
	long length;

	if (!path && route->directory != AT_FDCWD &&
	    (type->traits & TAKES_NULL_PATH || call->flags & type->valid_flags & AT_EMPTY_PATH)) {
		route->text[0] = '\0';
		return 0;
	}
	length = path ? memory_string_length(path, BBIO_PATH_MAX) : -EFAULT;
	if (length < 0 || length == BBIO_PATH_MAX) {
		return length < 0 ? (int)length : -ENAMETOOLONG;
	}
	if (strncmp(path, PROGRAM_PREFIX "/", sizeof(PROGRAM_PREFIX)) == 0) {
		path += strlen(PROGRAM_PREFIX);
		length -= (long)strlen(PROGRAM_PREFIX);
		route->rewritten = true;
	}
	memcpy(route->text, path, length);
	route->text[length] = '\0';
	return length > 0 || may_be_empty ? 0 : -ENOENT;
}

static int
start_route(struct call *call, size_t index, struct route *route)
{
	int status;

	memset(route, 0, offsetof(struct route, text));
	route->escape[0] = '\0';
	route->follow = index == 0 ? follow_of(call) : FOLLOW_NEVER;
	route->directory = call_directory(call, index);
	status = copy_path(call, index, route);
	if (status == 0 && route->text[0] != '/') {
		status = descriptors_get(call->process, route->directory, &call->files[index]);
		if (call->files[index]) {
			route->base = call->files[index]->is.file;
			/* With no path at all the call is on the descriptor, which O_PATH does not allow. */
			if (call->files[index]->is.flags & O_PATH && call->type->traits & TAKES_NULL_PATH &&
			    !call_argument(call, call->type->path[index])) {
				return -EBADF;
			}
		}
		route->inside = route->has_base =
			call->files[index] ||
			(route->directory == AT_FDCWD && process_cwd(call->process, &route->base));
	}
	return status || route->inside ? status : walk_locally(call, route);
}

static long
finish_locally(struct journey *journey)
{
	struct call *call = journey->call;
	struct trap local = *call->trap;
	bool rewritten = false;

	for (size_t i = 0; i < journey->count; i++) {
		if (journey->routes[i].rewritten) {
			local.args[call->type->path[i] - 1] = (long)journey->routes[i].text;
			rewritten = true;
		}
	}
	if (!rewritten && call->kernel_result != CALL_PASS) {
		return call->kernel_result;
	}
	if (call->type->on_local) {
		return call->type->on_local(call, &local);
	}
	return rewritten ? call_outside(call, &local) : CALL_PASS;
}

long
paths_name(struct call *call, const struct bbio_at *at, char path[BBIO_PATH_MAX])
{
	int length = bbio_path_of(client_of(call), at, path);

	if (length < 0) {
		return length;
	}
	return join(path, mount_point.options.mount, length > 1 ? path : "", "") ?: (long)strlen(path);
}

static long
read_placeholder_link(struct call *call)
{
	char path[BBIO_PATH_MAX];
	long length = paths_name(call, &call->at[0], path);

	if (length < 0 || (int)call->rest[1] <= 0) {
		return CALL_PASS;
	}
	length = bb_min(length, (int)call->rest[1]);
	if (!memory_is_writable((void *)call->rest[0], length)) {
		return -EFAULT;
	}
	memcpy((void *)call->rest[0], path, length);
	return length;
}

/* What is wrong with the way to a path's entry, or with the entry if the call follows it. */
static long
check_route(struct call *call, const struct route *route, const struct bbio_at *at)
{
	size_t length = strlen(route->text);
	struct stat st;

	if (route->follow == FOLLOW_NEVER) {
		while (length > 1 && route->text[length - 1] == '/') {
			length--;
		}
		while (length > 0 && route->text[length - 1] != '/') {
			length--;
		}
	}
	char way[BBIO_PATH_MAX + 1];

	stpcpy(mempcpy(way, route->text, length), route->follow == FOLLOW_NEVER ? "." : "");
	if (route->inside) {
		return bbio_stat(client_of(call), &(struct bbio_at){at->base, way, at->nofollow, NULL}, &st);
	}
	return raw(SYS_newfstatat, route->directory, way, &st,
		   AT_EMPTY_PATH | (at->nofollow ? AT_SYMLINK_NOFOLLOW : 0));
}

/* One path is local and the other is not, unless it has yet to escape. Other errors come first. */
static long
refuse_across_mounts(struct call *call, const struct route *routes)
{
	struct stat st;
	long status = bbio_stat(client_of(call), &call->at[routes[0].inside ? 0 : 1], &st);

	if (status == -BBIO_EESCAPED || status == -EIO) {
		return status;
	}
	status = check_route(call, &routes[0], &call->at[0]) ?: check_route(call, &routes[1], &call->at[1]);
	return status != 0 && status != -BBIO_EESCAPED ? status : -EXDEV;
}

static long
attempt(struct journey *journey)
{
	struct call *call = journey->call;
	const struct route *routes = journey->routes;
	size_t inside_count = 0;
	long result;

	for (size_t i = 0; i < journey->count; i++) {
		inside_count += routes[i].inside;
		call->at[i] = (struct bbio_at){
			.base = routes[i].has_base ? &routes[i].base : NULL,
			.path = routes[i].text,
			.nofollow = routes[i].follow != FOLLOW_UNLESS_TOLD,
			.escape = journey->routes[i].escape,
		};
	}
	if (inside_count == 0) {
		return finish_locally(journey);
	}
	if (call->type->valid_flags && call->flags & ~call->type->valid_flags) {
		return -EINVAL;
	}
	result = process_need_client(call->process);
	if (result != 0) {
		return result;
	}
	if (inside_count < journey->count) {
		return refuse_across_mounts(call, routes);
	}
	result = routes[0].names_placeholder ? read_placeholder_link(call) : call->type->serve(call);
	/* The working directory holds nothing on the target, so once removed it is unknown there. */
	for (size_t i = 0; i < journey->count && result == -ESTALE; i++) {
		result = routes[i].has_base && !call->files[i] ? -ENOENT : result;
	}
	return result;
}

long
prepare_paths(struct call *call)
{
	const struct call_type *type = call->type;
	struct journey journey; /* not cleared: it is mostly buffers */
	long result = 0;

	journey.call = call;
	journey.count = type->path[1] ? 2 : 1;
	call->rest = &call->trap->args[type->path[journey.count - 1]];
	call->flags = type->flags ? (int)call_argument(call, type->flags) : call->flags;
	for (size_t i = 0; i < journey.count && result == 0; i++) {
		result = start_route(call, i, &journey.routes[i]);
	}
	while (result == 0 && (result = attempt(&journey)) == -BBIO_EESCAPED) {
		result = follow_escape(call,
				       &journey.routes[journey.routes[0].escape[0] ? 0 : journey.count - 1]);
	}
	file_put(call->process, call->files[0]);
	file_put(call->process, call->files[1]);
	return result;
}
