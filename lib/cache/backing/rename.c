/*
 * Anyone may put another file under a name between a look at it and the next call. So no call here replaces
 * or removes what has a name that others use: that is first moved to a private name, and looked at again
 * there.
 */
#include "cache/backing/rename.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/stage.h"

#define KEPT_SUFFIX ".bbstage-kept"
#define KEPT_NAMES_MAX 100

#define LINKED 1 /* see rename_new() */

/* The write-back of the directory itself may take the permission away again. */
#define LOOSENINGS_MAX 3

/* One end of a change. */
struct end {
	int directory;
	const char *name;
	bool is_in_top;
	bool is_private; /* nobody else uses the name */
};

static int
open_end(const struct backing_file *file, const char *path, struct end *end)
{
	end->directory = backing_open_parent(file->backing, path, &end->name);
	end->is_in_top = (size_t)(end->name - path) <= file->top_length + (file->top_length > 0);
	end->is_private = name_is_temporary(file->owner, end->name);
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
 * mode back at its next write-back, which every change in it brings about.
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
persist(struct name_change *change, const struct end *from, const struct end *to,
	int (*attempt)(struct name_change *change, const struct end *from, const struct end *to))
{
	int rc = attempt(change, from, to);

	for (int tries = 0; rc == -EACCES && tries < LOOSENINGS_MAX; tries++) {
		bool loosened = loosen_end(from);

		loosened = loosen_end(to) || loosened;
		if (!loosened && !(from->directory >= 0 && to->directory >= 0 &&
				   loosen(from->directory, from->name, S_IWUSR))) {
			break;
		}
		rc = attempt(change, from, to);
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
	if (rc != 0) {
		return rc;
	}
	return from->is_private ? unlink_end(from) : LINKED;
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
victim_at(struct name_change *change, const struct end *end)
{
	return (struct victim){end, change->replaces ? &change->replaced : &change->file->version,
			       change->victim_type, name_to_remove(change->victim)};
}

/* The file at the new name. Until its replacement has that name, it is the only one that a user can find. */
static struct victim
replaced_at(struct name_change *change, const struct end *to)
{
	struct victim victim = victim_at(change, to);

	victim.name = temporary_name(change->victim, to->name, false);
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
	const struct end withdrawn = private_end(victim);
	struct stat st;
	int rc = look(victim->end, &st);

	if (rc == 0 && version_is(victim->version, victim->type, &st)) {
		rc = rename_with(victim->end, &withdrawn, 0);
		victim->version->ctime.sec = rc == 0 ? 0 : victim->version->ctime.sec;
	} else {
		rc = rc ?: -BB_STAGE_EUNSEEN;
	}
	if (rc != 0 && rc != -ENOENT && rc != -BB_STAGE_EUNSEEN) {
		return rc;
	}
	/* Even if it has not been moved now, a crash may have come after the rename of an earlier try. */
	int looked = look(&withdrawn, &st);

	if (looked != 0) {
		return looked == -ENOENT && rc != 0 ? rc : looked;
	}
	if (!version_is_but_for_ctime(victim->version, victim->type, &st)) {
		return give_back(&withdrawn, victim->end->name) ?: -BB_STAGE_EUNSEEN;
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
remove_directory(const struct version *version, const struct end *end)
{
	struct stat st;
	int rc = look(end, &st);

	if (rc == 0 && !version_is(version, S_IFDIR, &st)) {
		return -BB_STAGE_EUNSEEN;
	}
	rc = rc ?: bb_status(unlinkat(end->directory, end->name, AT_REMOVEDIR));
	if (rc == -ENOTEMPTY || rc == -EEXIST) {
		return -BB_STAGE_EFILLED;
	}
	return rc == -ENOENT ? 0 : rc;
}

static int
remove_either(struct name_change *change, const struct end *from, const struct end *to)
{
	const struct victim victim = victim_at(change, from);

	(void)to;
	return S_ISDIR(change->file->attr.mode) ? remove_directory(&change->file->version, from)
						: remove_file(&victim);
}

/* ---- Making ---- */

/* Whether what has the name will do: any directory for a directory, or else what an earlier try made. */
static bool
may_adopt(const struct name_change *change, const struct end *to, const struct stat *st)
{
	char target[BBFS_PATH_MAX];

	if ((st->st_mode & S_IFMT) != (change->file->attr.mode & S_IFMT) || S_ISDIR(st->st_mode) ||
	    !change->file->is_in_doubt) {
		return S_ISDIR(st->st_mode) && S_ISDIR(change->file->attr.mode);
	}
	if (S_ISLNK(st->st_mode)) {
		ssize_t length = readlinkat(to->directory, to->name, target, sizeof(target));

		return length == (ssize_t)strlen(change->link_target) &&
		       memcmp(target, change->link_target, length) == 0;
	}
	return st->st_size == 0 && st->st_nlink == 1;
}

/* It is made with its mode, so that a default ACL has the effect that it would have without the cache. */
static int
create(struct name_change *change, const struct end *from, const struct end *to)
{
	struct backing_file *file = change->file;
	mode_t mode = file->attr.mode & (ACCESSPERMS | S_ISVTX);
	struct stat st;
	int rc;

	(void)from;
	if (S_ISREG(file->attr.mode)) {
		int fd =
			backing_open_at(to->directory, to->name, O_WRONLY | O_CREAT | O_EXCL, mode | S_IWUSR);

		rc = fd < 0 ? fd : backing_stat(fd, "", &st);
		if (fd >= 0) {
			close(fd);
		}
	} else {
		rc = bb_status(S_ISDIR(file->attr.mode)
				       ? mkdirat(to->directory, to->name, mode | S_IRWXU)
				       : symlinkat(change->link_target, to->directory, to->name));
		rc = rc ?: look(to, &st);
	}
	if (rc == -EEXIST && (rc = look(to, &st)) == 0 && !may_adopt(change, to, &st)) {
		return -BB_STAGE_ETAKEN;
	}
	if (rc == 0) {
		file->version = version_of(&st);
		/* What is in a new file already is someone else's. */
		file->version.size = S_ISREG(file->attr.mode) ? 0 : file->version.size;
	}
	return rc;
}

/* ---- Moving ---- */

/* Whether an earlier try has put it at its new name, or that is another name of the same file. */
static bool
has_arrived(const struct backing_file *file, const struct stat *old, const struct stat *new)
{
	if (new == NULL || !version_is_file(&file->version, file->attr.mode, new)) {
		return false;
	}
	return (old != NULL && old->st_ino == new->st_ino) ||
	       (file->is_in_doubt && (old == NULL || file->version.ino != 0));
}

/* The file has its new name. If it has its old one too, or a crash has left that withdrawn, that goes. */
static int
leave_old_name(const struct backing_file *file, const struct end *from, const struct end *to)
{
	struct stat st;
	int rc = look(to, &st);
	struct version any = {.ino = rc == 0 ? st.st_ino : file->version.ino};

	if (S_ISDIR(file->attr.mode) || any.ino == 0) {
		return 0;
	}
	rc = remove_file(&(struct victim){from, &any, file->attr.mode, name_to_remove(file->owner)});
	return rc == -BB_STAGE_EUNSEEN ? 0 : rc;
}

/* If the old name cannot be removed, as in a directory that the user may not change, nothing has moved. */
static int
move_to_free_name(const struct backing_file *file, const struct end *from, const struct end *to)
{
	int rc = rename_new(from, to);

	if (rc == LINKED && (rc = leave_old_name(file, from, to)) != 0) {
		unlink_end(to);
	}
	return rc;
}

/* After an exchange, the file that was replaced has the old name. If it is another's by now, it stays. */
static int
remove_exchanged(struct name_change *change, const struct end *from, const struct end *to)
{
	const struct victim victim = victim_at(change, from);
	int rc = remove_file(&victim);

	if (rc != -BB_STAGE_EUNSEEN) {
		return rc;
	}
	return from->is_private ? give_back(from, to->name) : 0;
}

/* Does what a crash has left undone. */
static int
finish_arrival(struct name_change *change, const struct end *from, const struct end *to)
{
	const struct victim withdrawn = replaced_at(change, to);
	int rc = leave_old_name(change->file, from, to);

	if (rc != 0 || !change->replaces || change->replaced.ino == 0 ||
	    change->replaced.ino == change->file->version.ino) {
		return rc;
	}
	change->replaced.ctime.sec = 0;
	rc = remove_file(&withdrawn);
	return rc == 0 || rc == -BB_STAGE_EUNSEEN ? remove_exchanged(change, from, to) : rc;
}

/* Where two names cannot be exchanged, as on Lustre and NFS, the new one is missing between two renames. */
static int
replace_in_two_steps(struct name_change *change, const struct end *from, const struct end *to)
{
	const struct victim victim = replaced_at(change, to);
	const struct end private = private_end(&victim);
	int withdrawn = withdraw(&victim);
	int rc = withdrawn == -ENOENT ? 0 : withdrawn;

	rc = rc ?: move_to_free_name(change->file, from, to);
	if (withdrawn != 0) {
		return rc == -BB_STAGE_EUNSEEN ? -EEXIST : rc;
	}
	if (rc != 0 && rc != -EEXIST) {
		give_back(&private, to->name);
		return rc;
	}
	return unlink_end(&private) ?: rc;
}

/* `new` is what has the new name, if anything. */
static int
replace(struct name_change *change, const struct end *from, const struct end *to, const struct stat *new)
{
	const struct victim victim = victim_at(change, from);
	struct stat st;

	if (new != NULL && !version_is(&change->replaced, victim.type, new)) {
		return -EEXIST;
	}
	int rc = new != NULL ? rename_with(from, to, RENAME_EXCHANGE) : -EINVAL;

	if (rc != 0) {
		return rc == -EINVAL || rc == -ENOENT ? replace_in_two_steps(change, from, to) : rc;
	}
	change->replaced.ctime.sec = change->file->version.ctime.sec = 0;
	if (look(from, &st) == 0 && !version_is_but_for_ctime(&change->replaced, victim.type, &st) &&
	    rename_with(from, to, RENAME_EXCHANGE) == 0) {
		return -EEXIST;
	}
	return remove_exchanged(change, from, to);
}

/*
 * A file with a temporary name moves whatever has been done to it, so that users can find it again. It keeps
 * its old version then, and so does one that changes while it moves: the next write-back finds the conflict.
 */
static int
move(struct name_change *change, const struct end *from, const struct end *to)
{
	struct backing_file *file = change->file;
	struct stat old_st, new_st;
	int rc = look(from, &old_st);
	const struct stat *old = rc == 0 ? &old_st : NULL;
	const struct stat *new = look(to, &new_st) == 0 ? &new_st : NULL;
	bool is_seen = true;

	if (has_arrived(file, old, new)) {
		rc = finish_arrival(change, from, to);
	} else if (old == NULL) {
		return rc == -ENOENT ? -BB_STAGE_EMISSING : rc;
	} else {
		is_seen = version_is(&file->version, file->attr.mode, old);
		if (!is_seen && !from->is_private) {
			return -BB_STAGE_EUNSEEN;
		}
		rc = change->replaces ? replace(change, from, to, new) : move_to_free_name(file, from, to);
	}
	if (rc != 0) {
		/* A link that was made and taken back has set the ctime. */
		file->version.ctime.sec = is_seen ? 0 : file->version.ctime.sec;
		return rc == -EEXIST ? -BB_STAGE_ETAKEN : rc;
	}
	rc = look(to, &new_st);
	if (is_seen && rc == 0 && version_is_but_for_ctime(&file->version, file->attr.mode, &new_st)) {
		file->version = version_of(&new_st);
	}
	return rc == -ENOENT ? 0 : rc;
}

/* ---- The calls ---- */

int
backing_file_change_name(void *name_change)
{
	struct name_change *change = name_change;
	const struct backing_file *file = change->file;
	struct end from = {.directory = -1, .name = ""}, to = from;
	bool exists = file->path[0] != '\0';
	int rc = exists ? open_end(file, file->path, &from) : 0;

	if (change->removes && rc == -ENOENT) {
		return 0;
	}
	if (change->removes) {
		rc = rc ?: persist(change, &from, &to, remove_either);
	} else {
		rc = rc ?: open_end(file, file->new_path, &to);
		rc = rc ?: persist(change, &from, &to, exists ? move : create);
	}
	return close_end(&from, close_end(&to, rc));
}

static int
restore_name(struct name_change *change, const struct end *from, const struct end *to)
{
	struct stat st;
	int rc = look(from, &st);

	(void)to;
	if (rc == 0 && change->discards && !S_ISDIR(st.st_mode) &&
	    version_is_but_for_ctime(&change->file->version, change->file->attr.mode, &st)) {
		return unlink_end(from);
	}
	rc = rc ?: give_back(from, change->restored_name);
	return rc == -ENOENT ? 0 : rc;
}

/* A move that a crash has cut short may have left it at either of its paths. */
int
backing_file_restore_name(void *name_change)
{
	struct name_change *change = name_change;
	const char *const paths[] = {change->file->path, change->file->new_path};
	const struct end none = {.directory = -1, .name = ""};
	int rc = 0;

	for (size_t i = 0; i < BB_COUNT_OF(paths) && rc == 0; i++) {
		struct end end;

		if (open_end(change->file, paths[i], &end) == 0) {
			rc = close_end(&end, end.is_private ? persist(change, &end, &none, restore_name) : 0);
		}
	}
	return rc;
}

int
backing_file_grant_search(void *backing_file)
{
	const struct backing_file *file = backing_file;
	struct end end;

	if (open_end(file, file->path, &end) == 0) {
		loosen(end.directory, end.name, S_IXUSR);
		close(end.directory);
	}
	return 0;
}
