#include "meta/clients/records.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bbfs/rows.h"
#include "bbfs/shard.h"
#include "util/util.h"

/* A crash keeps all of so many changes or none. */
#define CHANGES_PER_COMMIT 32

static_assert(sizeof(struct record) == BBFS_ROW_BYTES, "a record is a row");

struct change {
	STAILQ_ENTRY(change) link;
	uint64_t number;
	bool is_tied;	      /* to the next: a crash must not keep only this one */
	struct record record; /* of type 0 to drop it */
};

STAILQ_HEAD(changes, change);

static struct {
	struct bbfs *fs;
	struct changes queue;
	uint64_t queued;
	uint64_t change_count;
	uint64_t last_number;
	uint64_t count; /* once the queue has been written */
	bool incomplete;
	bool is_grouping;
	struct change *latest; /* of the group that is being made */
} records = {.queue = STAILQ_HEAD_INITIALIZER(records.queue)};

static struct change *
append(struct changes *list, uint64_t number, const void *record)
{
	struct change *change = malloc(sizeof(*change));

	if (change != NULL) {
		change->number = number;
		change->is_tied = false;
		memcpy(&change->record, record, sizeof(change->record));
		STAILQ_INSERT_TAIL(list, change, link);
	}
	return change;
}

static void
enqueue(uint64_t number, const struct record *record)
{
	struct change *change = append(&records.queue, number, record);

	if (change != NULL) {
		if (records.is_grouping && records.latest != NULL) {
			records.latest->is_tied = true;
		}
		records.latest = change;
		records.queued++;
		records.change_count++;
	} else {
		records.incomplete = true;
	}
}

static void
discard_first(struct changes *list)
{
	struct change *change = STAILQ_FIRST(list);

	STAILQ_REMOVE_HEAD(list, link);
	free(change);
}

static void
discard_queue(void)
{
	for (; records.queued > 0; records.queued--) {
		discard_first(&records.queue);
	}
}

struct loading {
	struct changes found;
	int status;
};

static void
load_one(void *argument, uint64_t number, const void *row)
{
	struct loading *loading = argument;

	loading->status = append(&loading->found, number, row) != NULL ? loading->status : -ENOMEM;
	records.last_number = bb_max(records.last_number, number);
}

/* The new records are queued before the old ones' removal, so a crash may leave both but never neither. */
int
records_start(struct bbfs *fs, record_visitor *restore)
{
	struct loading loading = {.found = STAILQ_HEAD_INITIALIZER(loading.found)};
	struct change *old;

	bbfs_each_row(fs, load_one, &loading);
	records.fs = fs;
	for (uint32_t type = RECORD_OF_CLIENT; type <= RECORD_OF_LOCK && loading.status == 0; type++) {
		STAILQ_FOREACH(old, &loading.found, link) {
			if (old->record.type == type) {
				restore(NULL, &old->record);
			}
		}
	}
	for (; (old = STAILQ_FIRST(&loading.found)) != NULL; discard_first(&loading.found)) {
		if (loading.status == 0) {
			enqueue(old->number, &(struct record){0});
		}
	}
	return loading.status;
}

void
records_stop(void)
{
	records.fs = NULL;
	discard_queue();
}

bool
records_are_kept(struct clients *context_)
{
	return records.fs != NULL;
}

bool
records_have_room(void)
{
	return records.fs != NULL && records.count < bbfs_rows_max(records.fs) / 4 * 3;
}

void
records_put(uint64_t *number, struct record record)
{
	if (records.fs == NULL) {
		return;
	}
	if (*number == 0 && records.count >= bbfs_rows_max(records.fs)) {
		records.incomplete = true;
		return;
	}
	if (*number == 0) {
		*number = ++records.last_number;
		records.count++;
	}
	enqueue(*number, &record);
}

void
records_drop(uint64_t *number)
{
	if (records.fs != NULL && *number != 0) {
		records.incomplete &= --records.count > 0;
		enqueue(*number, &(struct record){0});
	}
	*number = 0;
}

void
records_begin_group(void)
{
	records.is_grouping = true;
	records.latest = NULL;
}

void
records_end_group(void)
{
	records.is_grouping = false;
}

uint64_t
records_change_count(struct clients *context_)
{
	return records.change_count;
}

bool
records_are_complete(struct clients *context_)
{
	return !records.incomplete;
}

/* As many changes as one commit takes without parting a group, unless a single group is larger than that. */
static uint64_t
count_for_commit(void)
{
	const struct change *change = STAILQ_FIRST(&records.queue);
	uint64_t count = 0, whole = 0;

	for (; change != NULL && count < CHANGES_PER_COMMIT; change = STAILQ_NEXT(change, link)) {
		count++;
		whole = change->is_tied ? whole : count;
	}
	return whole ?: count;
}

int
records_write(struct clients *context_)
{
	while (records.queued > 0) {
		uint64_t count = count_for_commit();
		int rc = bbfs_begin(records.fs, count * BBFS_ROW_CHANGE_BYTES, 0);

		if (rc != 0 && rc != -EAGAIN) {
			discard_queue();
		}
		if (rc != 0) {
			return rc;
		}
		for (records.queued -= count; count > 0; count--) {
			const struct change *change = STAILQ_FIRST(&records.queue);

			bbfs_put_row(records.fs, change->number,
				     change->record.type != 0 ? &change->record : NULL);
			discard_first(&records.queue);
		}
		bbfs_end(records.fs);
	}
	return 0;
}
