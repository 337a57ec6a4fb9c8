/* The duty that fetches data: it opens the node's home, has lanes read it, and closes it. */
#include <fcntl.h>

#include "cache/duties/home.h"

#define FETCHES_WITHOUT_ROOM_MAX 100

static int
open_to_read(struct backing_job *job)
{
	struct duty *duty = duty_of(job);
	int fd = backing_open(g_options.backing, duty->path, O_RDONLY | O_NOFOLLOW, 0);

	if (fd < 0) {
		return fd == -ELOOP || fd == -ENOTDIR ? -ESTALE : fd;
	}
	duty->fd = fd;
	return home_look(duty);
}

static void
on_fetched(struct backing_job *job, int status)
{
	struct duty *duty = duty_of(job);
	struct node *node = duty->node;
	bool lacked_room = duty->status == -ENOSPC || duty->status == -EDQUOT;

	(void)status;
	/* Others have taken the room. Those who need the data ask again, and wait for more. */
	node->fetches_without_room = lacked_room ? node->fetches_without_room + 1 : 0;
	duty_end(duty,
		 lacked_room && node->fetches_without_room < FETCHES_WITHOUT_ROOM_MAX ? 0 : duty->status);
}

static void
finish_fetch(struct duty *duty)
{
	if (duty->status == 0 && !TAILQ_EMPTY(&duty->needers)) {
		/* What came first, or was there already, must last as long as what came last. */
		slices_note_present(duty->node, duty->ranges[0].start,
				    bb_min(duty->ranges[0].end, duty->node->fetch_limit), true);
		wait_queue_wake_all(&duty->needers, 0);
	}
	duty_submit(duty, home_close, on_fetched);
}

static void
on_opened_to_read(struct backing_job *job, int status)
{
	duty_of(job)->status = status;
	lanes_move(duty_of(job), finish_fetch);
}

void
duty_fetch(struct duty *duty)
{
	/* The node's drain has the home aside, and is changing its size and times. */
	if (duty->node->duty != NULL && duty->node->duty->is_writing) {
		duty->version.is_known = false;
		duty->version.ctime.sec = 0;
	}
	duty_submit(duty, open_to_read, on_opened_to_read);
}
