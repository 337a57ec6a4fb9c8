/*
 * Making, moving and removing a node's home. Anyone may put another file under its name between a look at it
 * and the next call. So no call replaces or removes what has a name that others use: that is first moved to a
 * private name, and looked at again there.
 */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "cache/duties/home.h"

#define KEPT_SUFFIX ".bbstage-kept"
#define KEPT_NAMES_MAX 100

#define LINKED 1 /* see rename_new() */

/* Its directory's own duty may take the permission away again. */
#define LOOSENINGS_MAX 3

/* One end of a change. */
struct end {
	int directory;
	const char *name;
	bool is_in_top;
	bool is_private; /* nobody else uses the name */
};

static int
open_end(const struct duty *duty, const char *path, struct end *end)
{
	end->directory = backing_open_parent(g_options.backing, path, &end->name);
	end->is_in_top = (size_t)(end->name - path) <= duty->top_length + (duty->top_length > 0);
	end->is_private = name_is_aside(duty->node_ino, end->name);
	return end->directory < 0 ? end->directory : 0;
}

/* Nobody can sync a directory that they may not read, and some file systems sync none. */
static int
close_end(struct end *end, int status)
{
	int fd = status == 0 && end->directory >= 0 ? backing_open_at(end->directory, "", O_RDONLY, 0) : -1;

	if (fd >= 0) {
		status = fsync(fd) == 0 || errno == EINVAL ? 0 : -EIO;
		close(fd);
	}
	if (end->directory >= 0) {
		close(end->directory);
	}
	return status;
}

/*
 * The store allowed the change when it was made, but a directory may have become read-only since. It gets its
 * mode back when it is next drained, which every change in it brings about.
 */
static bool
loosen(int directory, const char *name, mode_t permission)
{
	struct stat st;

	return fstatat(directory, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(st.st_mode) &&
	       !(st.st_mode & permission) &&
	       fchmodat(directory, name, (st.st_mode & ALLPERMS) | permission, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool
loosen_end(const struct end *end)
{
	return end->directory >= 0 && !end->is_in_top && loosen(end->directory, ".", S_IWUSR);
}

static int
persist(struct duty *duty, const struct end *from, const struct end *to,
	int (*change)(struct duty *duty, const struct end *from, const struct end *to))
{
	int rc = change(duty, from, to);

	for (int tries = 0; rc == -EACCES && tries < LOOSENINGS_MAX; tries++) {
		bool loosened = loosen_end(from);

		loosened = loosen_end(to) || loosened;
		if (!loosened && !(from->directory >= 0 && to->directory >= 0 &&
				   loosen(from->directory, from->name, S_IWUSR))) {
			break;
		}
		rc = change(duty, from, to);
	}
	return rc;
}

static int
look(const struct end *end, struct stat *st)
{
	return backing_stat(end->directory, end->name, st);
}

static int
unlink_end(const struct end *end)
{
	return bb_status(unlinkat(end->directory, end->name, 0));
}

static int
rename_with(const struct end *from, const struct end *to, unsigned flags)
{
	return bb_status(renameat2(from->directory, from->name, to->directory, to->name, flags));
}

/*
 * Gives the file a name that must be free. Lustre and NFS refuse RENAME_NOREPLACE, but link() replaces
 * nothing either: if the old name is one that others use, it then returns LINKED and leaves that to the
 * caller. A private name stays free once it has been found so, and a directory, which cannot be linked,
 * replaces only an empty one.
 */
static int
rename_new(const struct end *from, const struct end *to)
{
	struct stat old, new;
	int rc = rename_with(from, to, RENAME_NOREPLACE);

	if (rc != -EINVAL) {
		return rc;
	}
	rc = to->is_private ? -EPERM
			    : bb_status(linkat(from->directory, from->name, to->directory, to->name, 0));
	if (rc == -EPERM || rc == -EOPNOTSUPP || rc == -EMLINK) {
		rc = look(to, &new) ?: -EEXIST;
		rc = rc == -ENOENT ? rename_with(from, to, 0) : rc;
		return rc == -ENOTEMPTY ? -EEXIST : rc;
	}
	/* A crash may have come after the link of an earlier try. */
	if (rc == -EEXIST && look(from, &old) == 0 && look(to, &new) == 0 && old.st_ino == new.st_ino) {
		rc = 0;
	}
	return rc ?: from->is_private ? unlink_end(from) : LINKED;
}

/* Gives a file that has a private name its own back. If that is taken by now, it gets one like it. */
static int
give_back(const struct end *from, const char *name)
{
	char other[BBFS_NAME_MAX + 1];
	int rc = rename_new(from, &(struct end){.directory = from->directory, .name = name});

	for (int number = 1; rc == -EEXIST && number <= KEPT_NAMES_MAX; number++) {
		snprintf(other, sizeof(other), "%.220s" KEPT_SUFFIX "-%d", name, number);
		rc = rename_new(from, &(struct end){.directory = from->directory, .name = other});
	}
	return rc;
}

/* ---- Removing a file ---- */

/* One that is to go: where it is, and where it is moved to for the last look. */
struct victim {
	const struct end *end;
	struct version *version;
	uint32_t type;
	struct private_name name;
};

static struct victim
victim_at(struct duty *duty, const struct end *end)
{
	return (struct victim){end, duty->replaces ? &duty->replaced : &duty->version, duty->victim_type,
			       name_to_remove(duty->victim_ino)};
}

/* The file at the new name. Until its successor has that name, it is the only one that a user can find. */
static struct victim
replaced_at(struct duty *duty, const struct end *to)
{
	struct victim victim = victim_at(duty, to);

	victim.name = name_aside(duty->victim_ino, to->name, false);
	return victim;
}

static struct end
private_end(const struct victim *victim)
{
	return (struct end){
		.directory = victim->end->directory, .name = victim->name.text, .is_private = true};
}

/* Returns 0 if it has its private name, -ENOENT if it is nowhere, or a conflict if it is another's. */
static int
withdraw(const struct victim *victim)
{
	const struct end aside = private_end(victim);
	struct stat st;
	int rc = look(victim->end, &st);

	if (rc == 0 && version_is(victim->version, victim->type, &st)) {
		rc = rename_with(victim->end, &aside, 0);
		victim->version->ctime.sec = rc == 0 ? 0 : victim->version->ctime.sec;
	} else {
		rc = rc ?: -BB_STAGE_EUNSEEN;
	}
	if (rc != 0 && rc != -ENOENT && rc != -BB_STAGE_EUNSEEN) {
		return rc;
	}
	/* Even if it has not been moved now, a crash may have come after the rename of an earlier try. */
	int looked = look(&aside, &st);

	if (looked != 0) {
		return looked == -ENOENT && rc != 0 ? rc : looked;
	}
	if (!version_is_but_for_ctime(victim->version, victim->type, &st)) {
		return give_back(&aside, victim->end->name) ?: -BB_STAGE_EUNSEEN;
	}
	return 0;
}

/* A file system that is full may have no room for the private name, and removing is what makes room. */
static int
remove_file(const struct victim *victim)
{
	int rc = withdraw(victim);

	if (rc == 0 || rc == -ENOSPC || rc == -EDQUOT) {
		rc = bb_status(
			unlinkat(victim->end->directory, rc == 0 ? victim->name.text : victim->end->name, 0));
	}
	return rc == -ENOENT ? 0 : rc;
}

static int
remove_home(struct duty *duty, const struct end *from, const struct end *to)
{
	const struct victim victim = victim_at(duty, from);
	struct stat st;

	(void)to;
	if (!S_ISDIR(duty->attr.mode)) {
		return remove_file(&victim);
	}
	int rc = look(from, &st) ?: version_is(&duty->version, S_IFDIR, &st) ? 0 : -BB_STAGE_EUNSEEN;

	rc = rc ?: bb_status(unlinkat(from->directory, from->name, AT_REMOVEDIR));
	return rc == -ENOENT ? 0 : rc == -ENOTEMPTY || rc == -EEXIST ? -BB_STAGE_EFILLED : rc;
}

/* ---- Making ---- */

/*
 * A directory that others have made too is shared with them. Else it must be what an earlier try has made.
 */
static bool
may_adopt(const struct duty *duty, const struct end *to, const struct stat *st)
{
	char target[BBFS_PATH_MAX];

	if ((st->st_mode & S_IFMT) != (duty->attr.mode & S_IFMT) || S_ISDIR(st->st_mode) || !duty->in_doubt) {
		return S_ISDIR(st->st_mode) && S_ISDIR(duty->attr.mode);
	}
	if (S_ISLNK(st->st_mode)) {
		ssize_t length = readlinkat(to->directory, to->name, target, sizeof(target));

		return length == (ssize_t)strlen(duty->text) && memcmp(target, duty->text, length) == 0;
	}
	return st->st_size == 0 && st->st_nlink == 1;
}

/* It is made with its mode, so that a default ACL has the effect that it would have without the cache. */
static int
create(struct duty *duty, const struct end *from, const struct end *to)
{
	mode_t mode = duty->attr.mode & (ACCESSPERMS | S_ISVTX);
	struct stat st;
	int rc;

	(void)from;
	if (S_ISREG(duty->attr.mode)) {
		int fd =
			backing_open_at(to->directory, to->name, O_WRONLY | O_CREAT | O_EXCL, mode | S_IWUSR);

		rc = fd < 0 ? fd : backing_stat(fd, "", &st);
		if (fd >= 0) {
			close(fd);
		}
	} else {
		rc = bb_status(S_ISDIR(duty->attr.mode) ? mkdirat(to->directory, to->name, mode | S_IRWXU)
							: symlinkat(duty->text, to->directory, to->name));
		rc = rc ?: look(to, &st);
	}
	if (rc == -EEXIST) {
		rc = look(to, &st) ?: may_adopt(duty, to, &st) ? 0 : -BB_STAGE_ETAKEN;
	}
	if (rc == 0) {
		duty->version = version_of(&st);
		/* What is in a new file already is someone else's. */
		duty->version.size = S_ISREG(duty->attr.mode) ? 0 : duty->version.size;
	}
	return rc;
}

/* ---- Moving ---- */

/* Whether an earlier try has put it at its new name, or that is another name of the same file. */
static bool
has_arrived(const struct duty *duty, const struct stat *old, const struct stat *new)
{
	if (new == NULL || !version_is_file(&duty->version, duty->attr.mode, new)) {
		return false;
	}
	return (old != NULL && old->st_ino == new->st_ino) ||
	       (duty->in_doubt && (old == NULL || duty->version.ino != 0));
}

/* The file has its new name. If it has its old one too, or a crash has left that withdrawn, that goes. */
static int
leave_old_name(const struct duty *duty, const struct end *from, const struct end *to)
{
	struct stat st;
	int rc = look(to, &st);
	struct version any = {.ino = rc == 0 ? st.st_ino : duty->version.ino};

	if (S_ISDIR(duty->attr.mode) || any.ino == 0) {
		return 0;
	}
	rc = remove_file(&(struct victim){from, &any, duty->attr.mode, name_to_remove(duty->node_ino)});
	return rc == -BB_STAGE_EUNSEEN ? 0 : rc;
}

/* If the old name cannot be removed, as in a directory that the user may not change, nothing has moved. */
static int
move_to_free_name(const struct duty *duty, const struct end *from, const struct end *to)
{
	int rc = rename_new(from, to);

	if (rc == LINKED && (rc = leave_old_name(duty, from, to)) != 0) {
		unlink_end(to);
	}
	return rc;
}

/* After an exchange, the file that was replaced has the old name. If it is another's by now, it stays. */
static int
remove_exchanged(struct duty *duty, const struct end *from, const struct end *to)
{
	const struct victim victim = victim_at(duty, from);
	int rc = remove_file(&victim);

	return rc != -BB_STAGE_EUNSEEN ? rc : from->is_private ? give_back(from, to->name) : 0;
}

/* Does what a crash has left undone. */
static int
finish_arrival(struct duty *duty, const struct end *from, const struct end *to)
{
	const struct victim withdrawn = replaced_at(duty, to);
	int rc = leave_old_name(duty, from, to);

	if (rc != 0 || !duty->replaces || duty->replaced.ino == 0 ||
	    duty->replaced.ino == duty->version.ino) {
		return rc;
	}
	duty->replaced.ctime.sec = 0;
	rc = remove_file(&withdrawn);
	return rc == 0 || rc == -BB_STAGE_EUNSEEN ? remove_exchanged(duty, from, to) : rc;
}

/* Where two names cannot be exchanged, as on Lustre and NFS, the new one is missing between two renames. */
static int
replace_in_two_steps(struct duty *duty, const struct end *from, const struct end *to)
{
	const struct victim victim = replaced_at(duty, to);
	const struct end aside = private_end(&victim);
	int withdrawn = withdraw(&victim);
	int rc = withdrawn == -ENOENT ? 0 : withdrawn;

	rc = rc ?: move_to_free_name(duty, from, to);
	if (withdrawn != 0) {
		return rc == -BB_STAGE_EUNSEEN ? -EEXIST : rc;
	}
	if (rc != 0 && rc != -EEXIST) {
		give_back(&aside, to->name);
		return rc;
	}
	return unlink_end(&aside) ?: rc;
}

/* `new` is what has the new name, if anything. */
static int
replace(struct duty *duty, const struct end *from, const struct end *to, const struct stat *new)
{
	const struct victim victim = victim_at(duty, from);
	struct stat st;

	if (new != NULL && !version_is(&duty->replaced, victim.type, new)) {
		return -EEXIST;
	}
	int rc = new != NULL ? rename_with(from, to, RENAME_EXCHANGE) : -EINVAL;

	if (rc != 0) {
		return rc == -EINVAL || rc == -ENOENT ? replace_in_two_steps(duty, from, to) : rc;
	}
	duty->replaced.ctime.sec = duty->version.ctime.sec = 0;
	if (look(from, &st) == 0 && !version_is_but_for_ctime(&duty->replaced, victim.type, &st) &&
	    rename_with(from, to, RENAME_EXCHANGE) == 0) {
		return -EEXIST;
	}
	return remove_exchanged(duty, from, to);
}

/*
 * A file that is aside moves whatever has been done to it, so that it gets a name. It keeps its old version
 * then, and so does one that changes while it moves: the next drain finds the conflict.
 */
static int
move(struct duty *duty, const struct end *from, const struct end *to)
{
	struct stat old_st, new_st;
	int rc = look(from, &old_st);
	const struct stat *old = rc == 0 ? &old_st : NULL;
	const struct stat *new = look(to, &new_st) == 0 ? &new_st : NULL;
	bool is_seen = true;

	if (has_arrived(duty, old, new)) {
		rc = finish_arrival(duty, from, to);
	} else if (old == NULL) {
		return rc == -ENOENT ? -BB_STAGE_EMISSING : rc;
	} else {
		is_seen = version_is(&duty->version, duty->attr.mode, old);
		if (!is_seen && !from->is_private) {
			return -BB_STAGE_EUNSEEN;
		}
		rc = duty->replaces ? replace(duty, from, to, new) : move_to_free_name(duty, from, to);
	}
	if (rc != 0) {
		/* A link that was made and taken back has set the ctime. */
		duty->version.ctime.sec = is_seen ? 0 : duty->version.ctime.sec;
		return rc == -EEXIST ? -BB_STAGE_ETAKEN : rc;
	}
	rc = look(to, &new_st);
	if (is_seen && rc == 0 && version_is_but_for_ctime(&duty->version, duty->attr.mode, &new_st)) {
		duty->version = version_of(&new_st);
	}
	return rc == -ENOENT ? 0 : rc;
}

/* ---- The jobs ---- */

int
home_change_name(struct backing_job *job)
{
	struct duty *duty = duty_of(job);
	struct end from = {.directory = -1, .name = ""}, to = from;
	bool has_home = duty->path[0] != '\0';
	bool removes = duty->kind == DUTY_REMOVE;
	int rc = has_home ? open_end(duty, duty->path, &from) : 0;

	if (removes && rc == -ENOENT) {
		return 0;
	}
	rc = rc ?: removes ? 0 : open_end(duty, duty->new_path, &to);
	rc = rc ?: persist(duty, &from, &to, removes ? remove_home : has_home ? move : create);
	return close_end(&from, close_end(&to, rc));
}

/* If this fails, so does what waits for it, which then tells why. */
int
home_reopen(struct backing_job *job)
{
	struct duty *duty = duty_of(job);
	struct end end;

	if (open_end(duty, duty->path, &end) == 0) {
		loosen(end.directory, end.name, S_IXUSR);
		close(end.directory);
	}
	return 0;
}

static int
return_home(struct duty *duty, const struct end *from, const struct end *to)
{
	struct stat st;
	int rc = look(from, &st);

	(void)to;
	if (rc == 0 && duty->discards && !S_ISDIR(st.st_mode) &&
	    version_is_but_for_ctime(&duty->version, duty->attr.mode, &st)) {
		return unlink_end(from);
	}
	rc = rc ?: give_back(from, duty->text);
	return rc == -ENOENT ? 0 : rc;
}

/* A move that a crash has cut short may have left it at either of its spots. */
int
home_return(struct backing_job *job)
{
	struct duty *duty = duty_of(job);
	const char *const paths[] = {duty->path, duty->new_path};
	const struct end none = {.directory = -1, .name = ""};
	int rc = 0;

	for (size_t i = 0; i < BB_COUNT_OF(paths) && rc == 0; i++) {
		struct end end;

		if (open_end(duty, paths[i], &end) == 0) {
			rc = close_end(&end, end.is_private ? persist(duty, &end, &none, return_home) : 0);
		}
	}
	return rc;
}
