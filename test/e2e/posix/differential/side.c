/* One side: makes its tree, runs its calls as changing users and in children, then describes and removes it.
 */
#include <dirent.h>
#include <err.h>
#include <grp.h>
#include <inttypes.h>
#include <stdarg.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include "differential.h"
#include "util/crc32c.h"

#define CHILD_CALLS 15
#define BLOCK 4096

struct side side;

/* ---- Lines ---- */

bool
report(long result, const char *format, ...)
{
	int error = errno;
	va_list arguments;

	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	if (result < 0) {
		printf(" = errno %d, %s\n", error, strerror(error));
	} else {
		printf(" = %ld\n", result);
	}
	return result >= 0;
}

void
describe(const struct stat *st)
{
	printf("  mode %#o, owner %u:%u", st->st_mode, st->st_uid, st->st_gid);
	if (!S_ISDIR(st->st_mode)) {
		printf(", links %lu, size %ld", (unsigned long)st->st_nlink, st->st_size);
	}
	/* File systems differ on a removed directory's time. */
	if (st->st_mtim.tv_sec < OLD_TIME_MAX && !(S_ISDIR(st->st_mode) && st->st_nlink == 0)) {
		printf(", modified %ld.%09ld", st->st_mtim.tv_sec, st->st_mtim.tv_nsec);
	}
	putchar('\n');
}

void
describe_link(const char *target, size_t length)
{
	size_t root_length = strlen(side.root);
	size_t skipped =
		length >= root_length && memcmp(target, side.root, root_length) == 0 ? root_length : 0;

	printf("  %s%.*s\n", skipped > 0 ? "$ROOT" : "", (int)(length - skipped), target + skipped);
}

static int
compare_lines(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

void
describe_sorted(char **lines, size_t count)
{
	qsort(lines, count, sizeof(*lines), compare_lines);
	printf("  has");
	for (size_t i = 0; i < count; i++) {
		printf(" %s", lines[i]);
		free(lines[i]);
	}
	putchar('\n');
}

/* A security module may have added names of its own. */
void
describe_xattr_names(const char *names, size_t size)
{
	char *lines[8];
	size_t count = 0;

	for (size_t at = 0; at < size && count < BB_COUNT_OF(lines); at += strlen(names + at) + 1) {
		if (strncmp(names + at, "user.", strlen("user.")) == 0) {
			lines[count++] = strdup(names + at);
		}
	}
	describe_sorted(lines, count);
}

/* ---- Users and children ---- */

static void
become_root(void)
{
	if (setresuid(0, 0, 0) != 0) {
		err(1, "cannot become root again");
	}
}

/* Each is also in the next one's group. */
static void
become_user(unsigned index)
{
	uid_t id = FIRST_ID + index;
	gid_t other = FIRST_ID + (index + 1) % ID_COUNT;

	become_root();
	if (setgroups(1, &other) != 0 || setresgid(id, id, id) != 0 || setresuid(id, id, 0) != 0) {
		err(1, "cannot become user %u", id);
	}
	printf("now user %u\n", id);
}

static void
call_change_user(void)
{
	if (!side.is_child) {
		become_user((unsigned)below(ID_COUNT));
	}
}

static void make_calls(unsigned long count);

__attribute__((noreturn)) static void
run_child(void)
{
	char random[24], features[16];

	side.is_child = true;
	make_calls(CHILD_CALLS);
	if (chance(50)) {
		exit(0);
	}
	puts("exec");
	snprintf(random, sizeof(random), "%" PRIu64, side.random);
	snprintf(features, sizeof(features), "%u", side.features);
	execl(program_invocation_name, program_invocation_name, "--side", side.root, random, features, NULL);
	err(1, "cannot run %s", program_invocation_name);
}

static void
call_fork(void)
{
	int status;

	if (side.is_child) {
		return;
	}
	puts("fork");

	pid_t child = fork();

	if (child == 0) {
		run_child();
	}
	report(child < 0 || waitpid(child, &status, 0) < 0 ? -1 : status, "wait()");
	/* Or the parent would now repeat the child's calls. */
	side.random = below(UINT64_MAX);
}

static const struct call process_calls[] = {{call_change_user, 3, USERS}, {call_fork, 1, 0}, {0}};

static void
make_call(void)
{
	static const struct call *const tables[] = {name_calls, file_calls, process_calls};
	const struct call *chosen = NULL;
	unsigned total = 0;

	for (size_t i = 0; i < BB_COUNT_OF(tables); i++) {
		for (const struct call *call = tables[i]; call->make != NULL; call++) {
			total += call->weight;
			chosen = chosen == NULL || below(total) < call->weight ? call : chosen;
		}
	}
	if (chosen != NULL && (chosen->needs & ~side.features) == 0) {
		chosen->make();
	}
}

static void
make_calls(unsigned long count)
{
	char cwd[PATH_MAX];

	while (count-- > 0) {
		make_call();
		/* A working directory that has been removed is a known departure from POSIX. */
		if (getcwd(cwd, sizeof(cwd)) == NULL) {
			report(-1, "getcwd()");
			report(chdir(side.root), "chdir($ROOT)");
		}
	}
}

/* ---- The final tree ---- */

/* Of the blocks that are not all zeros, with their places. */
static uint32_t
hash_contents(int fd)
{
	static const char zeros[BLOCK];
	static char blocks[64 * BLOCK];
	uint32_t crc = 0;

	for (off_t at = 0; (at = lseek(fd, at, SEEK_DATA)) >= 0;) {
		at -= at % BLOCK;
		memset(blocks, 0, sizeof(blocks));

		ssize_t count = pread(fd, blocks, sizeof(blocks), at);

		if (count <= 0) {
			err(1, "cannot read a file of the final tree");
		}
		for (ssize_t i = 0; i < count; i += BLOCK, at += BLOCK) {
			if (memcmp(blocks + i, zeros, BLOCK) != 0) {
				crc = bb_crc32c(bb_crc32c(crc, &at, sizeof(at)), blocks + i, BLOCK);
			}
		}
	}
	return crc;
}

static void
describe_xattrs(int fd)
{
	static const char *const names[] = {"user.a", "user.b", "user.long"};
	char value[256];

	for (size_t i = 0; i < BB_COUNT_OF(names) && (side.features & XATTRS); i++) {
		ssize_t length = fgetxattr(fd, names[i], value, sizeof(value));

		if (length >= 0) {
			printf("  %s %08x\n", names[i], bb_crc32c(0, value, (size_t)length));
		}
	}
}

static void take_down(int at, const char *name);

static void
take_down_entries(int fd)
{
	struct dirent **entries;
	int count = scandirat(fd, ".", &entries, NULL, alphasort);

	report(count, "scandir()");
	for (int i = 0; i < count; i++) {
		if (entries[i]->d_name[0] != '.') {
			take_down(fd, entries[i]->d_name);
		}
		free(entries[i]);
	}
	free(count >= 0 ? entries : NULL);
}

static void
take_down(int at, const char *name)
{
	char target[PATH_MAX];
	struct stat st;

	if (!report(fstatat(at, name, &st, AT_SYMLINK_NOFOLLOW), "finally %.8s", name)) {
		return;
	}
	describe(&st);
	if (S_ISLNK(st.st_mode)) {
		ssize_t length = readlinkat(at, name, target, sizeof(target));

		describe_link(target, length > 0 ? (size_t)length : 0);
	} else {
		int fd = fchmodat(at, name, S_IRWXU, 0) == 0 ? openat(at, name, O_RDONLY) : -1;

		report(fd, "open()");
		describe_xattrs(fd);
		if (S_ISDIR(st.st_mode)) {
			take_down_entries(fd);
		} else {
			printf("  contents %08x\n", hash_contents(fd));
		}
		close(fd);
	}
	report(unlinkat(at, name, S_ISDIR(st.st_mode) ? AT_REMOVEDIR : 0), "remove()");
}

static void
run_in_new_tree(unsigned long calls)
{
	char *parent = strndup(side.root, (size_t)(strrchr(side.root, '/') - side.root));

	umask(0);
	if (parent == NULL || mkdir(parent, 0700) != 0 || chmod(parent, 0700) != 0 ||
	    chown(parent, (uid_t)-1, getegid()) != 0 || mkdir(side.root, 0777) != 0 ||
	    chmod(parent, 0555) != 0 || chdir(side.root) != 0) {
		err(1, "cannot make %s", side.root);
	}
	if (side.features & USERS) {
		become_user(0);
	}
	make_calls(calls);
	if (side.features & USERS) {
		become_root();
	}
	for (int fd = FIRST_FD; fd <= LAST_FD; fd++) {
		close(fd);
	}
	if (chmod(parent, 0700) != 0 || chdir(parent) != 0) {
		err(1, "cannot return to %s", parent);
	}
	take_down(AT_FDCWD, strrchr(side.root, '/') + 1);
	report(rmdir(parent), "end()");
	free(parent);
}

/* The words are ROOT SEED FEATURES CALLS. A child that has run exec goes on without the last. */
int
side_main(char **words)
{
	side = (struct side){
		.root = words[0],
		.random = strtoull(words[1], NULL, 10),
		.features = (unsigned)strtoul(words[2], NULL, 10),
		.is_child = words[3] == NULL,
	};
	if (geteuid() == 0 && (side.is_child || !(side.features & USERS))) {
		errx(1, "a side makes no calls as root");
	}
	setvbuf(stdout, NULL, _IOLBF, 0);
	if (side.is_child) {
		make_calls(CHILD_CALLS);
	} else {
		run_in_new_tree(strtoul(words[3], NULL, 10));
	}
	return 0;
}
