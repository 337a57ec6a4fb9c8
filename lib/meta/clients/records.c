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

/* The longest that a change for which nobody waits stays in the queue, while the log has room. */
#define WRITE_DELAY_NS (10 * BB_NS_PER_MS)

static_assert(sizeof(struct record) == BBFS_ROW_BYTES, "a record is a row");

struct record_change {
	STAILQ_ENTRY(record_change) link;
	uint64_t number;
	bool is_tied;	      /* to the next: a crash must not keep only this one */
	struct record record; /* of type 0 to drop it */
};

static struct record_change *
append(struct record_changes *list, uint64_t number, const void *record)
{
	struct record_change *change = malloc(sizeof(*change));

	if (change != NULL) {
		change->number = number;
		change->is_tied = false;
		memcpy(&change->record, record, sizeof(change->record));
		STAILQ_INSERT_TAIL(list, change, link);
	}
	return change;
}

static void
on_write_due(struct timer *timer)
{
	struct records *records = BB_CONTAINER_OF(timer, struct records, write_timer);

	if (records_write(records) == -EAGAIN) {
		timer_set(records->env, timer, records->env->now_ns + WRITE_DELAY_NS, on_write_due);
	}
}

void
records_warn_of_shortage(struct records *records)
{
	if (!records->has_warned) {
		env_log(records->env,
			"more files are open and locked than this store can record, so some would not "
			"outlast a restart; a larger store records more");
	}
	records->has_warned = true;
}

static void
note_missing_record(struct records *records)
{
	records->incomplete = true;
	records_warn_of_shortage(records);
}

static void
enqueue(struct records *records, uint64_t number, const struct record *record)
{
	struct record_change *change = append(&records->queue, number, record);

	if (change == NULL) {
		note_missing_record(records);
		return;
	}
	if (records->is_grouping && records->latest != NULL) {
		records->latest->is_tied = true;
	}
	records->latest = change;
	records->change_count++;
	if (!timer_is_running(&records->write_timer)) {
		timer_set(records->env, &records->write_timer, records->env->now_ns + WRITE_DELAY_NS,
			  on_write_due);
	}
}

static void
discard_first(struct record_changes *list)
{
	struct record_change *change = STAILQ_FIRST(list);

	STAILQ_REMOVE_HEAD(list, link);
	free(change);
}

static void
discard_queue(struct records *records)
{
	while (!STAILQ_EMPTY(&records->queue)) {
		discard_first(&records->queue);
	}
}

struct loading {
	struct record_changes found;
	uint64_t last_number;
	int status;
};

static void
load_one(void *argument, uint64_t number, const void *row)
{
	struct loading *loading = argument;

	if (append(&loading->found, number, row) == NULL) {
		loading->status = -ENOMEM;
	}
	loading->last_number = bb_max(loading->last_number, number);
}

/* The new records are queued before the old ones' removal, so a crash may leave both but never neither. */
int
records_start(struct records *records, struct env *env, struct bbfs *fs, record_visitor *restore,
	      void *context)
{
	struct loading loading = {.found = STAILQ_HEAD_INITIALIZER(loading.found)};
	struct record_change *old;

	bbfs_each_row(fs, load_one, &loading);
	*records = (struct records){.env = env, .fs = fs, .last_number = loading.last_number};
	STAILQ_INIT(&records->queue);
	for (uint32_t type = RECORD_OF_CLIENT; type <= RECORD_OF_LOCK && loading.status == 0; type++) {
		STAILQ_FOREACH(old, &loading.found, link) {
			if (old->record.type == type) {
				restore(context, &old->record);
			}
		}
	}
	for (; (old = STAILQ_FIRST(&loading.found)) != NULL; discard_first(&loading.found)) {
		if (loading.status == 0) {
			enqueue(records, old->number, &(struct record){0});
		}
	}
	return loading.status;
}

void
records_stop(struct records *records)
{
	if (records->fs != NULL) {
		timer_cancel(records->env, &records->write_timer);
		discard_queue(records);
	}
	records->fs = NULL;
}

bool
records_have_room(const struct records *records)
{
	return records->fs != NULL && records->count < bbfs_rows_max(records->fs) / 4 * 3;
}

void
records_put(struct records *records, uint64_t *number, struct record record)
{
	if (records->fs == NULL) {
		return;
	}
	if (*number == 0 && records->count >= bbfs_rows_max(records->fs)) {
		note_missing_record(records);
		return;
	}
	if (*number == 0) {
		*number = ++records->last_number;
		records->count++;
	}
	enqueue(records, *number, &record);
}

void
records_drop(struct records *records, uint64_t *number)
{
	if (records->fs != NULL && *number != 0) {
		records->incomplete &= --records->count > 0;
		enqueue(records, *number, &(struct record){0});
	}
	*number = 0;
}

void
records_begin_group(struct records *records)
{
	assert(!records->is_grouping);
	records->is_grouping = true;
	records->latest = NULL;
}

void
records_end_group(struct records *records)
{
	records->is_grouping = false;
}

/* As many changes as one commit takes without parting a group, unless a single group is larger than that. */
static uint64_t
count_for_commit(const struct records *records)
{
	const struct record_change *change = STAILQ_FIRST(&records->queue);
	uint64_t count = 0, whole = 0;

	for (; change != NULL && count < CHANGES_PER_COMMIT; change = STAILQ_NEXT(change, link)) {
		count++;
		whole = change->is_tied ? whole : count;
	}
	return whole ?: count;
}

int
records_write(struct records *records)
{
	assert(!records->is_grouping);
	while (!STAILQ_EMPTY(&records->queue)) {
		uint64_t count = count_for_commit(records);
		int rc = bbfs_begin(records->fs, count * BBFS_ROW_CHANGE_BYTES, 0);

		if (rc != 0 && rc != -EAGAIN) {
			discard_queue(records);
		}
		if (rc != 0) {
			return rc;
		}
		for (; count > 0; count--) {
			const struct record_change *change = STAILQ_FIRST(&records->queue);

			bbfs_put_row(records->fs, change->number,
				     change->record.type != 0 ? &change->record : NULL);
			discard_first(&records->queue);
		}
		bbfs_end(records->fs);
	}
	return 0;
}
