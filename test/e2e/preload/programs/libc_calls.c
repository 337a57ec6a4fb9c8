/* libc_calls DIRECTORY: reaches files by the C library's less obvious ways. It passes on a local directory
 * too. */
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <spawn.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

#define PAGE 4096

static const char *directory;

/* Good until the call after the next. */
static char *
path_of(const char *name)
{
	static char paths[2][PATH_MAX];
	static unsigned next;

	snprintf(paths[++next % 2], PATH_MAX, "%s/%s", directory, name);
	return paths[next % 2];
}

static int
create(const char *name, const char *text)
{
	int fd = OK(open(path_of(name), O_CREAT | O_EXCL | O_RDWR, 0644));

	CHECK(pwrite(fd, text, strlen(text), 0) == (ssize_t)strlen(text));
	return fd;
}

static int
holds(const char *name, const char *text)
{
	/* A size that the compiler cannot see makes a fortified build call __read_chk. */
	volatile size_t size = 255;
	char bytes[256] = {0};
	int fd = OK(open(path_of(name), O_RDONLY));

	OK(read(fd, bytes, size));
	close(fd);
	return strcmp(bytes, text) == 0;
}

static void
vectors(void)
{
	static char large[3 << 20], back[sizeof(large)];
	char head[2], tail[8] = {0};
	struct iovec out[] = {{"ab", 2}, {NULL, 0}, {large, sizeof(large)}, {"cde", 3}};
	struct iovec in[] = {{head, 2}, {back, 100}, {back + 100, sizeof(back) - 100}, {tail, sizeof(tail)}};
	int fd = create("vectors", "");

	for (size_t i = 0; i < sizeof(large); i++) {
		large[i] = (char)(i % 251);
	}
	CHECK(pwritev(fd, out, 4, 10) == sizeof(large) + 5 && lseek(fd, 0, SEEK_CUR) == 0);
	CHECK(preadv2(fd, in, 4, 10, 0) == sizeof(large) + 5);
	CHECK(!memcmp(head, "ab", 2) && !memcmp(back, large, sizeof(large)) && !strcmp(tail, "cde"));
	CHECK(pwritev2(fd, out, 4, -1, RWF_APPEND) == sizeof(large) + 5);
	CHECK(lseek(fd, -3, SEEK_CUR) == 2 * sizeof(large) + 17);
	CHECK(readv(fd, in, 4) == 3 && !memcmp(head, "cd", 2) && back[0] == 'e');
}

static void
temporary_names(void)
{
	char resolved[PATH_MAX];
	char *name = path_of("tmpXXXXXX");
	struct stat st;

	OK(fstat(OK(mkstemp(name)), &st));
	CHECK((st.st_mode & ALLPERMS) == 0600);
	CHECK(realpath(name, resolved) && !strcmp(resolved, name));
	CHECK(mkdtemp(path_of("dirXXXXXX")));
}

static void
every_stat(void)
{
	int fd = create("stat", "12345");
	struct stat st[8];
	struct statx extended;
	struct statvfs space;

	OK(symlink("stat", path_of("stat-link")));
	OK(stat(path_of("stat-link"), &st[0]));
	OK(lstat(path_of("stat"), &st[1]));
	OK(fstat(fd, &st[2]));
	OK(fstatat(OK(open(directory, O_PATH)), "stat", &st[3], 0));
	OK(fstatat(fd, "", &st[4], AT_EMPTY_PATH));
	OK(syscall(SYS_stat, path_of("stat"), &st[5]));
	OK(syscall(SYS_lstat, path_of("stat"), &st[6]));
	OK(syscall(SYS_fstat, fd, &st[7]));
	OK(statx(AT_FDCWD, path_of("stat"), 0, STATX_BASIC_STATS, &extended));
	for (size_t i = 0; i < 8; i++) {
		CHECK(S_ISREG(st[i].st_mode) && st[i].st_size == 5 && st[i].st_ino == extended.stx_ino);
	}
	CHECK(lstat(path_of("stat-link"), &st[0]) == 0 && S_ISLNK(st[0].st_mode) && st[0].st_size == 4);
	CHECK(statvfs(directory, &space) == 0 && space.f_blocks >= space.f_bfree && space.f_bfree > 0);
	CHECK(fstatvfs(fd, &space) == 0 && pathconf(directory, _PC_NAME_MAX) == 255);
}

static int walked;

static int
count_entry(const char *path, const struct stat *st, int type, struct FTW *place)
{
	(void)st;
	walked += type == FTW_F && access(path + place->base, R_OK) == 0;
	return 0;
}

static void
walks(void)
{
	struct dirent **entries;
	glob_t found;

	OK(mkdir(path_of("walk"), 0755));
	OK(mkdir(path_of("walk/sub"), 0755));
	close(create("walk/a.txt", ""));
	close(create("walk/sub/b.txt", ""));
	close(create("walk/sub/c.dat", ""));
	CHECK(nftw(path_of("walk"), count_entry, 1, FTW_CHDIR | FTW_PHYS) == 0 && walked == 3);
	CHECK(glob(path_of("w*/*/*.txt"), 0, NULL, &found) == 0 && found.gl_pathc == 1);
	CHECK(!strcmp(found.gl_pathv[0], path_of("walk/sub/b.txt")));
	CHECK(scandir(path_of("walk"), &entries, NULL, alphasort) == 4 && entries[3]->d_type == DT_DIR);
}

static void
long_directory(void)
{
	char name[NAME_MAX];
	long place = 0;
	int count = 0;
	DIR *stream;

	OK(mkdir(path_of("long"), 0755));
	for (int i = 0; i < 400; i++) {
		snprintf(name, sizeof(name), "long/%0200d", i);
		close(create(name, ""));
	}
	CHECK((stream = opendir(path_of("long"))));
	while (readdir(stream)) {
		place = ++count == 300 ? telldir(stream) : place;
	}
	for (seekdir(stream, place); readdir(stream);) {
		count++;
	}
	CHECK(count == 402 + 102);
	closedir(stream);
}

static void
reopened_streams(void)
{
	CHECK(freopen(path_of("out"), "w", stdout) && printf("one\n") == 4);
	CHECK(freopen(NULL, "a", stdout) && printf("two\n") == 4 && fflush(stdout) == 0);
	CHECK(holds("out", "one\ntwo\n"));
}

static void
spawn_actions(void)
{
	char *words[] = {"sh", "-c", "cat; echo error >&2; ls; umask", NULL};
	posix_spawn_file_actions_t actions;
	char cwd[PATH_MAX], cwd_after[PATH_MAX];
	int input = create("spawn-input", "input\n");
	int status;
	pid_t pid;

	umask(027);
	OK(mkdir(path_of("spawn"), 0755));
	CHECK(getcwd(cwd, sizeof(cwd)));
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, input, 0);
	posix_spawn_file_actions_addclosefrom_np(&actions, 3);
	posix_spawn_file_actions_addchdir_np(&actions, path_of("spawn"));
	posix_spawn_file_actions_addopen(&actions, 1, "result", O_CREAT | O_WRONLY, 0666);
	posix_spawn_file_actions_adddup2(&actions, 1, 2);
	CHECK(posix_spawnp(&pid, "sh", &actions, NULL, words, environ) == 0);
	CHECK(waitpid(pid, &status, 0) == pid && status == 0);
	CHECK(holds("spawn/result", "input\nerror\nresult\n0027\n"));
	CHECK(lseek(input, 0, SEEK_CUR) == 6 && getcwd(cwd_after, sizeof(cwd_after)) &&
	      !strcmp(cwd, cwd_after));
	posix_spawn_file_actions_addopen(&actions, 5, "missing", O_RDONLY, 0);
	CHECK(posix_spawnp(&pid, "sh", &actions, NULL, words, environ) == ENOENT);
}

static void
numbered_calls(void)
{
	const uint64_t how[3] = {O_WRONLY | O_APPEND};
	char entries[256];
	long fd = OK(syscall(SYS_creat, path_of("numbered"), 0600));

	CHECK(syscall(SYS_write, fd, "ab", 2) == 2 && syscall(SYS_close, fd) == 0);
	fd = syscall(SYS_openat2, AT_FDCWD, path_of("numbered"), how, sizeof(how));
	fd = fd < 0 && errno == ENOSYS ? syscall(SYS_open, path_of("numbered"), how[0]) : fd;
	CHECK(syscall(SYS_write, fd, "c", 1) == 1 && holds("numbered", "abc"));
	OK(syscall(SYS_mkdir, path_of("numbered-directory"), 0700));
	fd = OK(syscall(SYS_open, path_of("numbered-directory"), O_RDONLY));
	CHECK(syscall(SYS_getdents, fd, entries, sizeof(entries)) == 48 && entries[18] == '.' &&
	      entries[23] == DT_DIR);
}

static void
copies(void)
{
	int source = create("source", "0123456789");
	int copy = create("copy", "");
	char bytes[8] = {0};
	off_t offset = 2;
	int ends[2];

	CHECK(copy_file_range(source, &offset, copy, NULL, 3, 0) == 3 && offset == 5);
	CHECK(sendfile(copy, source, NULL, 100) == 10 && lseek(source, 0, SEEK_CUR) == 10);
	CHECK(holds("copy", "2340123456789"));
	OK(pipe(ends));
	CHECK(sendfile(ends[1], source, &offset, 100) == 5 && read(ends[0], bytes, 7) == 5 &&
	      !strcmp(bytes, "56789"));
	CHECK(splice(source, &(off_t){1}, ends[1], NULL, 2, 0) == 2 &&
	      splice(ends[0], NULL, copy, NULL, 100, 0) == 2);
	FAILS(splice(ends[0], NULL, copy, NULL, 100, SPLICE_F_NONBLOCK), EAGAIN);
	CHECK(holds("copy", "234012345678912"));
	CHECK(posix_fallocate(copy, 0, 5000) == 0 && lseek(copy, 0, SEEK_END) == 5000);
	CHECK(posix_fadvise(copy, 0, 0, POSIX_FADV_DONTNEED) == 0);
}

static void
bad_pointers(void)
{
	char *pages = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *gone = pages + PAGE, *read_only = pages + 2 * PAGE;
	int fd = create("pointers", "0123456789");
	size_t length = strlen(directory);

	OK(mprotect(gone, PAGE, PROT_NONE));
	OK(mprotect(read_only, PAGE, PROT_READ));
	FAILS(syscall(SYS_open, NULL, O_RDONLY), EFAULT);
	FAILS(syscall(SYS_mkdir, -1L, 0700), EFAULT);
	FAILS(unlink(gone), EFAULT);
	FAILS(unlink(memcpy(gone - length, directory, length)), EFAULT);
	FAILS(rename(path_of("pointers"), gone), EFAULT);
	FAILS(symlink(gone, path_of("link")), EFAULT);
	FAILS(stat(directory, (struct stat *)read_only), EFAULT);
	FAILS(read(fd, read_only, 10), EFAULT);
	FAILS(write(fd, gone, 10), EFAULT);
	FAILS(writev(fd, (struct iovec *)gone, 1), EFAULT);
	FAILS(fcntl(fd, F_SETLK, gone), EFAULT);
	CHECK(read(fd, gone - 100, PAGE) == 10 && holds("pointers", "0123456789"));

	/* A page that was good a moment ago. */
	CHECK(pwrite(fd, read_only, 1, 0) == 1);
	FAILS(pread(fd, read_only, 10, 0), EFAULT);
	CHECK(pread(fd, pages, 10, 0) == 10);
	OK(mprotect(pages, PAGE, PROT_READ));
	FAILS(pread(fd, pages, 10, 0), EFAULT);
	CHECK(pwrite(fd, pages, 10, 0) == 10);
	OK(munmap(pages, PAGE));
	FAILS(pwrite(fd, pages, 10, 0), EFAULT);
	CHECK(mmap(read_only, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == read_only);
	FAILS(pwrite(fd, read_only, 10, 0), EFAULT);
	pages = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(pwrite(fd, pages, 10, 0) == 10);
	CHECK(mremap(read_only, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, pages) == pages);
	FAILS(pwrite(fd, pages, 10, 0), EFAULT);
}

int
main(int count, char **words)
{
	CHECK(count == 2);
	directory = words[1];
	vectors();
	temporary_names();
	every_stat();
	walks();
	long_directory();
	reopened_streams();
	spawn_actions();
	numbered_calls();
	copies();
	bad_pointers();
	/* Flushed by exit, after every destructor. */
	printf("three\n");
	return 0;
}
