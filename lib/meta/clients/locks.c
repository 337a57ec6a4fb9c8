#include "meta/clients/locks.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "util/hash.h"
#include "util/util.h"

/* Bounds the walk that each call makes over a file's locks. */
#define LOCKS_PER_FILE_MAX 16384
#define LOCKS_PER_OWNER_MAX 65536

struct locked_file {
	uint64_t ino;
	UT_hash_handle hh;
	LIST_HEAD(, lock) locks;
	unsigned count;
};

/* The type of a placeholder for an owner's lost locks of one kind. It conflicts with nothing. */
#define LOST (BB_LOCK_NONE + 1)

/*
 * A lock is a request's own if it has the same struct lock_owner, kind and `range.owner`. Such locks on a
 * file never overlap, and those of one type never touch.
 */
struct lock {
	struct bb_lock range;
	struct lock_owner *owner;
	struct locked_file *file;
	uint64_t record;
	LIST_ENTRY(lock) owner_link;
	LIST_ENTRY(lock) file_link;
};

static struct locked_file *
find_file(const struct lock_table *table, uint64_t ino)
{
	struct locked_file *file;

	HASH_FIND(hh, table->files, &ino, sizeof(ino), file);
	return file;
}

static void
forget_if_unlocked(struct lock_table *table, struct locked_file *file)
{
	if (file->count == 0) {
		HASH_DEL(table->files, file);
		free(file);
	}
}

static struct record
record_of(const struct lock *lock)
{
	return (struct record){RECORD_VERSION, RECORD_OF_LOCK, lock->owner->client_id,
			       .lock = {lock->file->ino, lock->owner->handle, lock->range}};
}

static void
insert(struct lock_table *table, struct locked_file *file, struct lock_owner *owner, struct lock *lock,
       struct bb_lock range)
{
	*lock = (struct lock){.range = range, .owner = owner, .file = file};
	LIST_INSERT_HEAD(&file->locks, lock, file_link);
	LIST_INSERT_HEAD(&owner->locks, lock, owner_link);
	file->count++;
	owner->count++;
	table->lost_count += range.type == LOST;
	records_put(table->records, &lock->record, record_of(lock));
}

static void
discard(struct lock_table *table, struct lock *lock)
{
	LIST_REMOVE(lock, file_link);
	LIST_REMOVE(lock, owner_link);
	lock->file->count--;
	lock->owner->count--;
	table->lost_count -= lock->range.type == LOST;
	records_drop(table->records, &lock->record);
	free(lock);
}

static bool
is_own(const struct lock *lock, const struct lock_owner *owner, const struct bb_lock *range)
{
	return lock->owner == owner && lock->range.kind == range->kind && lock->range.owner == range->owner;
}

static bool
overlap(const struct bb_lock *a, const struct bb_lock *b)
{
	return a->start <= b->end && b->start <= a->end;
}

/* The two kinds of fcntl lock meet. Every other kind keeps to itself. */
static bool
can_conflict(enum bb_lock_kind a, enum bb_lock_kind b)
{
	return a == b || (a <= BB_LOCK_OPEN && b <= BB_LOCK_OPEN);
}

static const struct lock *
find_conflict(const struct locked_file *file, const struct lock_owner *owner, const struct bb_lock *wanted)
{
	const struct lock *first = NULL;
	const struct lock *lock;

	if (file == NULL || wanted->type >= BB_LOCK_NONE) {
		return NULL;
	}
	LIST_FOREACH(lock, &file->locks, file_link) {
		if (can_conflict(lock->range.kind, wanted->kind) && !is_own(lock, owner, wanted) &&
		    overlap(&lock->range, wanted) && lock->range.type != LOST &&
		    (lock->range.type == BB_LOCK_EXCLUSIVE || wanted->type == BB_LOCK_EXCLUSIVE) &&
		    (first == NULL || lock->range.start < first->range.start)) {
			first = lock;
		}
	}
	return first;
}

/*
 * Clears the owner's ranges out of `range`, and widens that over those of its type that it touches.
 * One may be split in two, which uses up `*spare`.
 */
static void
make_room(struct lock_table *table, struct locked_file *file, struct lock_owner *owner, struct bb_lock *range,
	  struct lock **spare)
{
	const struct bb_lock asked = *range;

	for (struct lock *lock = LIST_FIRST(&file->locks), *next; lock != NULL; lock = next) {
		struct bb_lock *old = &lock->range;

		next = LIST_NEXT(lock, file_link);
		if (!is_own(lock, owner, &asked) || old->start > asked.end + 1 ||
		    asked.start > old->end + 1) {
			continue;
		}
		if (old->type == asked.type) {
			range->start = bb_min(range->start, old->start);
			range->end = bb_max(range->end, old->end);
			discard(table, lock);
		} else if (old->start >= asked.start && old->end <= asked.end) {
			discard(table, lock);
		} else if (old->start >= asked.start) {
			old->start = asked.end + 1;
			records_put(table->records, &lock->record, record_of(lock));
		} else {
			struct bb_lock beyond = *old;

			beyond.start = asked.end + 1;
			if (old->end > asked.end && *spare != NULL) {
				insert(table, file, owner, *spare, beyond);
				*spare = NULL;
			}
			old->end = asked.start - 1;
			records_put(table->records, &lock->record, record_of(lock));
		}
	}
}

/* Whether setting the range may add a lock. Even unlocking does, if it splits a range in two. */
static bool
adds_one(const struct locked_file *file, const struct lock_owner *owner, const struct bb_lock *range)
{
	const struct lock *lock;

	LIST_FOREACH(lock, &file->locks, file_link) {
		if (is_own(lock, owner, range) && lock->range.start < range->start &&
		    lock->range.end > range->end) {
			return true;
		}
	}
	return range->type != BB_LOCK_NONE;
}

static int
change(struct lock_table *table, struct locked_file *file, struct lock_owner *owner, struct bb_lock range)
{
	struct lock *spare = NULL;

	/* As in Linux, a flock that changes its type is given up first, or two that upgrade would wait for
	 * ever. */
	if (range.kind == BB_LOCK_FLOCK) {
		struct bb_lock none = range;

		none.type = BB_LOCK_NONE;
		make_room(table, file, owner, &none, &spare);
	}
	if (find_conflict(file, owner, &range) != NULL) {
		return -EAGAIN;
	}
	bool full = file->count >= LOCKS_PER_FILE_MAX || owner->count >= LOCKS_PER_OWNER_MAX;
	struct lock *lock = malloc(sizeof(*lock));
	int rc = -ENOLCK;

	spare = malloc(sizeof(*spare));
	if (lock != NULL && spare != NULL && !(full && adds_one(file, owner, &range))) {
		make_room(table, file, owner, &range, &spare);
		rc = 0;
	}
	if (rc == 0 && range.type != BB_LOCK_NONE) {
		insert(table, file, owner, lock, range);
	} else {
		free(lock);
	}
	free(spare);
	return rc;
}

/* One of the owner's locks on a file, whose kind and type are among those bits. */
static struct lock *
find_own(const struct lock_table *table, const struct lock_owner *owner, uint64_t ino, unsigned kinds,
	 unsigned types)
{
	const struct locked_file *file = owner->count > 0 ? find_file(table, ino) : NULL;

	for (struct lock *lock = file != NULL ? LIST_FIRST(&file->locks) : NULL; lock != NULL;
	     lock = LIST_NEXT(lock, file_link)) {
		if (lock->owner == owner && (kinds >> lock->range.kind & 1) &&
		    (types >> lock->range.type & 1)) {
			return lock;
		}
	}
	return NULL;
}

/*
 * After a restart an owner is told only that it has no locks left on a file, not that it has fewer. So if one
 * of them has found no room for its record, none keeps its record.
 */
static void
record_all_or_none(struct lock_table *table, struct locked_file *file, const struct lock_owner *owner)
{
	bool is_partial = false;
	struct lock *lock;

	LIST_FOREACH(lock, &file->locks, file_link) {
		is_partial |= lock->owner == owner && lock->record == 0;
	}
	LIST_FOREACH(lock, &file->locks, file_link) {
		if (is_partial && lock->owner == owner) {
			records_drop(table->records, &lock->record);
		}
	}
}

int
locks_set(struct lock_table *table, struct lock_owner *owner, uint64_t ino, const struct bb_lock *wanted)
{
	struct locked_file *file = find_file(table, ino);
	struct lock *lost =
		table->lost_count > 0 ? find_own(table, owner, ino, 1U << wanted->kind, 1U << LOST) : NULL;

	if (lost != NULL) {
		if (wanted->type == BB_LOCK_NONE) {
			discard(table, lost);
			forget_if_unlocked(table, file);
		}
		return -ENOLCK;
	}
	if (file == NULL) {
		file = calloc(1, sizeof(*file));
		if (file == NULL) {
			return -ENOLCK;
		}
		file->ino = ino;
		HASH_ADD(hh, table->files, ino, sizeof(ino), file);
	}
	/* Widening a range drops its record and puts another. */
	records_begin_group(table->records);

	int rc = change(table, file, owner, *wanted);

	records_end_group(table->records);
	if (table->records->incomplete) {
		record_all_or_none(table, file, owner);
	}
	forget_if_unlocked(table, file);
	return rc;
}

bool
locks_are_held(const struct lock_table *table, const struct lock_owner *owner, uint64_t ino,
	       enum bb_lock_kind kind)
{
	return find_own(table, owner, ino, 1U << kind, UINT32_MAX) != NULL;
}

int
locks_claim(struct lock_table *table, struct lock_owner *owner, uint64_t ino, enum bb_lock_kind kind)
{
	if (find_own(table, owner, ino, 1U << kind, ~(1U << LOST)) != NULL) {
		return 0;
	}
	locks_set(table, owner, ino, &(struct bb_lock){.end = INT64_MAX, .kind = kind, .type = LOST});
	return -ENOLCK;
}

bool
locks_are_lost(const struct lock_table *table, const struct lock_owner *owner, uint64_t ino)
{
	return find_own(table, owner, ino, UINT32_MAX, 1U << LOST) != NULL;
}

void
locks_test(const struct lock_table *table, const struct lock_owner *owner, uint64_t ino, struct bb_lock *lock)
{
	const struct lock *conflict = find_conflict(find_file(table, ino), owner, lock);

	if (conflict != NULL) {
		*lock = conflict->range;
		lock->owner = 0;
	} else {
		lock->type = BB_LOCK_NONE;
	}
}

void
locks_drop_on_close(struct lock_table *table, struct lock_owner *owner, uint64_t ino)
{
	if (owner->count > 0) {
		locks_set(table, owner, ino,
			  &(struct bb_lock){.end = INT64_MAX, .kind = BB_LOCK_PROCESS, .type = BB_LOCK_NONE});
	}
}

void
locks_drop_all(struct lock_table *table, struct lock_owner *owner)
{
	for (struct lock *lock = LIST_FIRST(&owner->locks), *next; lock != NULL; lock = next) {
		struct locked_file *file = lock->file;

		next = LIST_NEXT(lock, owner_link);
		discard(table, lock);
		forget_if_unlocked(table, file);
	}
	assert(owner->count == 0);
}

void
locks_each_record(const struct lock_table *table, record_visitor *visit, void *context)
{
	const struct lock *lock;

	for (const struct locked_file *file = table->files; file != NULL; file = file->hh.next) {
		LIST_FOREACH(lock, &file->locks, file_link) {
			const struct record record = record_of(lock);

			visit(context, &record);
		}
	}
}
