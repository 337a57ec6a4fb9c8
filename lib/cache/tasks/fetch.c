/* The task that fetches a range of a file. */
#include "cache/backing/contents.h"
#include "cache/tasks/kinds.h"
#include "cache/tasks/pieces.h"

#define FETCHES_WITHOUT_ROOM_MAX 100

int
run_fetch_task(struct cache_task *task, struct backing_file *file)
{
	struct node *node = task->node;

	/*
	 * The node's own write-back is changing the file's size and times, under a name that nobody else
	 * uses. So only its inode number can be checked.
	 */
	if (node->task != NULL && node->task->is_writing) {
		file->version.is_known = false;
		file->version.ctime.sec = 0;
	}
	int rc = call_backing(task, backing_file_open_to_read, file) ?: pieces_fetch(task, file);

	if (rc == 0 && !TAILQ_EMPTY(&task->waiters)) {
		/*
		 * The reader needs the whole range at once. So the slices that came first, or were there
		 * already, must be safe from eviction for as long as the one that came last.
		 */
		slices_note_present(node, task->range.start, bb_min(task->range.end, node->fetch_limit),
				    true);
		wait_queue_wake_all(&task->waiters, 0);
	}
	call_backing(task, backing_file_close, file);

	/*
	 * If others have taken the room that was made for this range, its readers ask again, and wait for
	 * more.
	 */
	bool lacked_room = rc == -ENOSPC || rc == -EDQUOT;

	node->fetches_without_room = lacked_room ? node->fetches_without_room + 1 : 0;
	return lacked_room && node->fetches_without_room < FETCHES_WITHOUT_ROOM_MAX ? 0 : rc;
}
