/* A queue: gives each operation, or each of its parts, to its target's channel, and waits for them all. */
#include "core/queue/queue.h"
#include "core/queue/channel.h"
#include "core/stripes/stripes.h"
#include "core/sys.h"

#define BRIEF_SPINS 20
#define BRISKNESS_MAX 32
#define CHANNELS_MAX (BB_PATTERN_MAX + 1)
#define FLOWS_MAX 1024
#define PARTS_MAX 2048

struct bbio_queue {
	struct bbio *client;
	struct io_list finished;
	unsigned finished_count;
	unsigned outstanding; /* submitted and not finished */
	unsigned briskness;   /* rises with each brief wait, and falls fast with a long one */
	bool borrowed;	      /* by calls that can also go over the control sockets */
	unsigned channel_count;
	struct channel *channels[CHANNELS_MAX];

	/* The rest is touched only in a cluster. */
	struct io_list unstarted; /* waits for a flow */
	struct io_list ready;	  /* its flow may have parts to send */
	struct io_list homeless;  /* waits for a channel */
	struct io_list answered;  /* parts, which their flows have yet to hear of */
	struct io_list free_parts;
	struct flow *free_flows;
	unsigned flows_used; /* those beyond have never been touched */
	unsigned parts_used;
	unsigned next_victim;
	struct segments segments;
	struct bbio_io parts[PARTS_MAX];
	struct flow flows[FLOWS_MAX];
};

int
bbio_queue_create(struct bbio *client, struct bbio_queue **result)
{
	struct bbio_queue *queue = sys_alloc(sizeof(*queue));

	if (queue == NULL) {
		return -ENOMEM;
	}
	/* It is mostly left untouched. */
	SYS(madvise, queue, sizeof(*queue), MADV_NOHUGEPAGE);
	queue->client = client;
	*result = queue;
	return 0;
}

void
bbio_queue_destroy(struct bbio_queue *queue)
{
	if (queue == NULL) {
		return;
	}
	for (unsigned i = 0; i < queue->channel_count; i++) {
		channel_destroy(queue->channels[i]);
	}
	SYS(munmap, queue, sizeof(*queue));
}

static void
finish(struct bbio_queue *queue, struct bbio_io *io)
{
	list_append(&queue->finished, io);
	queue->finished_count++;
	queue->outstanding--;
}

static void
on_finished(void *owner, struct bbio_io *io)
{
	struct bbio_queue *queue = owner;

	if (progress_of(io)->flow != NULL) {
		list_append(&queue->answered, io);
	} else {
		finish(queue, io);
	}
}

/* ---- Channels ---- */

/* A session that holds no file goes with its last channel, or a client would keep one on every target. */
static bool
close_an_idle_channel(struct bbio_queue *queue)
{
	for (unsigned tried = 0; tried < queue->channel_count; tried++) {
		struct channel **slot = &queue->channels[queue->next_victim++ % queue->channel_count];
		struct target *target = (*slot)->target;

		if ((*slot)->outstanding > 0) {
			continue;
		}
		channel_destroy(*slot);
		*slot = queue->channels[--queue->channel_count];
		if (!target->keeps_files && !target->silent) {
			control_lock(target);
			if (target->channel_count == 0 && !target->keeps_files) {
				session_abandon(target);
			}
			control_unlock(target);
		}
		return true;
	}
	return false;
}

/* Gives -EAGAIN while the queue has all the channels that it may, and each is in use. */
static int
find_channel(struct bbio_queue *queue, uint32_t shard, struct channel **channel)
{
	struct target *target = members_target(queue->client, shard);
	unsigned count = queue->channel_count;

	for (unsigned i = 0; i < count; i++) {
		if (queue->channels[i]->target == target) {
			*channel = queue->channels[i];
			return 0;
		}
	}
	*channel = target != NULL ? channel_create(target, on_finished, queue) : NULL;
	if (*channel == NULL) {
		return -ENOMEM;
	}
	/* It is counted by now, so threads that connect at once cannot each take the same room. */
	bool fits = count < CHANNELS_MAX && connections_can_open(queue->client->channel_count - 1);

	if (!fits && (count > 0 ? !close_an_idle_channel(queue) : queue->borrowed)) {
		channel_destroy(*channel);
		return count > 0 ? -EAGAIN : -EMFILE;
	}
	queue->channels[queue->channel_count++] = *channel;
	return 0;
}

static void
dispatch(struct bbio_queue *queue, struct bbio_io *io)
{
	struct channel *channel = NULL;
	int rc = find_channel(queue, io->file.shard, &channel);

	if (rc == 0) {
		channel_submit(channel, io);
	} else if (rc == -EAGAIN) {
		list_append(&queue->homeless, io);
	} else {
		piece_fail(io, rc);
		on_finished(queue, io);
	}
}

static void
dispatch_homeless(struct bbio_queue *queue)
{
	struct io_list homeless = queue->homeless;
	bool any_idle = false;

	for (unsigned i = 0; i < queue->channel_count; i++) {
		any_idle |= queue->channels[i]->outstanding == 0;
	}
	if (!any_idle && queue->channel_count > 0) {
		return;
	}
	queue->homeless.first = NULL;
	while (homeless.first != NULL) {
		dispatch(queue, list_take(&homeless));
	}
}

/* ---- Flows ---- */

static void
make_ready(struct bbio_queue *queue, struct flow *flow)
{
	if (!progress_of(flow->io)->waiting) {
		progress_of(flow->io)->waiting = true;
		list_append(&queue->ready, flow->io);
	}
}

static void
start_flows(struct bbio_queue *queue)
{
	while (queue->unstarted.first != NULL &&
	       (queue->free_flows != NULL || queue->flows_used < FLOWS_MAX)) {
		struct flow *flow = queue->free_flows ?: &queue->flows[queue->flows_used++];
		struct bbio_io *io = list_take(&queue->unstarted);

		queue->free_flows = flow == queue->free_flows ? flow->next_free : NULL;
		flow_start(flow, queue->client, &queue->segments, io);
		*progress_of(io) = (struct progress){.flow = flow};
		make_ready(queue, flow);
	}
}

/* The part that has been free for the shortest time is the likeliest to be in the cache. */
static void
free_part(struct bbio_queue *queue, struct bbio_io *part)
{
	progress_of(part)->next = queue->free_parts.first;
	queue->free_parts.first = part;
}

static void
drive_flows(struct bbio_queue *queue)
{
	while (queue->ready.first != NULL &&
	       (queue->free_parts.first != NULL || queue->parts_used < PARTS_MAX)) {
		struct bbio_io *part = queue->free_parts.first != NULL ? list_take(&queue->free_parts)
								       : &queue->parts[queue->parts_used++];
		struct flow *flow = progress_of(queue->ready.first)->flow;
		enum flow_step step = flow_next(flow, part);

		if (step == FLOW_SEND) {
			dispatch(queue, part);
			continue;
		}
		free_part(queue, part);
		progress_of(list_take(&queue->ready))->waiting = false;
		if (step == FLOW_DONE) {
			finish(queue, flow->io);
			flow->next_free = queue->free_flows;
			queue->free_flows = flow;
			start_flows(queue);
		}
	}
}

static void
advance(struct bbio_queue *queue)
{
	while (queue->answered.first != NULL) {
		struct bbio_io *part = list_take(&queue->answered);
		struct flow *flow = progress_of(part)->flow;

		flow_answer(flow, part);
		free_part(queue, part);
		make_ready(queue, flow);
	}
	if (queue->homeless.first != NULL) {
		dispatch_homeless(queue);
	}
	start_flows(queue);
	drive_flows(queue);
}

void
bbio_submit(struct bbio_queue *queue, struct bbio_io *io)
{
	queue->outstanding++;
	if (flow_is_needed(io)) {
		list_append(&queue->unstarted, io);
	} else {
		piece_begin(queue->client, io);
		dispatch(queue, io);
	}
}

void
bbio_flush(struct bbio_queue *queue)
{
	do {
		advance(queue);
		for (unsigned i = 0; i < queue->channel_count; i++) {
			if (queue->channels[i]->outstanding > 0) {
				channel_flush(queue->channels[i]);
			}
		}
	} while (queue->answered.first != NULL);
}

/* ---- Waiting ---- */

/* Sleeps until there may be work. */
static void
doze(struct bbio_queue *queue, uint64_t most_ns)
{
	/* Read anew: the poll before this may have waited for seconds on a target that is cut off. */
	uint64_t now_ns = sys_now_ns();
	struct pollfd waits[CHANNELS_MAX];
	unsigned count = 0;

	for (unsigned i = 0; i < queue->channel_count && most_ns > 0; i++) {
		if (queue->channels[i]->outstanding > 0) {
			waits[count].events = POLLIN;
			most_ns = bb_min(most_ns, channel_prepare_wait(queue->channels[i], now_ns,
								       &waits[count++].fd));
		}
	}
	if (most_ns > 0 && count > 0) {
		sys_poll(waits, count, most_ns, NULL);
	}
}

/*
 * Waking a sleeper costs the target as much as a piece's transfer. So a queue whose waits are nearly all
 * brief polls on for longer than the spin time, giving the core to any other process that wants it.
 */
static void
rest(struct bbio_queue *queue, uint64_t idle_ns, uint64_t most_ns)
{
	if (queue->briskness > BRISKNESS_MAX / 2 && idle_ns < BRIEF_SPINS * queue->client->options.spin_ns) {
		SYS(sched_yield, 0);
	} else {
		doze(queue, most_ns);
	}
}

static void
note_wait(struct bbio_queue *queue, uint64_t idle_ns)
{
	if (idle_ns < BRIEF_SPINS * queue->client->options.spin_ns) {
		queue->briskness += queue->briskness < BRISKNESS_MAX;
	} else {
		queue->briskness -= bb_min(queue->briskness, BRISKNESS_MAX / 8);
	}
}

static int
poll_channels(struct bbio_queue *queue, uint64_t now_ns)
{
	int events = 0;

	for (unsigned i = 0; i < queue->channel_count; i++) {
		if (queue->channels[i]->outstanding > 0) {
			events += channel_poll(queue->channels[i], now_ns);
		}
	}
	if (queue->answered.first != NULL || queue->homeless.first != NULL) {
		bbio_flush(queue);
	}
	return events;
}

static void
await(struct bbio_queue *queue, unsigned count, uint64_t timeout_ns)
{
	uint64_t began_ns = 0;
	uint64_t idle_since_ns = 0;

	bbio_flush(queue);
	for (;;) {
		uint64_t now_ns = sys_now_ns();
		int events = poll_channels(queue, now_ns);

		if (events > 0 && idle_since_ns != 0) {
			note_wait(queue, now_ns - idle_since_ns);
		}
		began_ns = began_ns ?: now_ns;
		if (queue->finished_count >= count || queue->outstanding == 0 ||
		    now_ns - began_ns >= timeout_ns) {
			return;
		}
		idle_since_ns = events > 0 ? 0 : idle_since_ns ?: now_ns;
		if (events == 0 && now_ns - idle_since_ns >= queue->client->options.spin_ns) {
			rest(queue, now_ns - idle_since_ns, timeout_ns - (now_ns - began_ns));
		}
	}
}

int
bbio_reap(struct bbio_queue *queue, struct bbio_io **done, int min, int max, int64_t timeout_ns)
{
	int count = 0;

	if (queue->finished_count < (unsigned)bb_max(min, 1)) {
		await(queue, (unsigned)min, timeout_ns < 0 ? UINT64_MAX : (uint64_t)timeout_ns);
	} else {
		bbio_flush(queue);
	}
	for (; count < max && queue->finished.first != NULL; queue->finished_count--) {
		done[count++] = list_take(&queue->finished);
	}
	return count;
}

void
queue_run(struct bbio_queue *queue, struct bbio_io *io)
{
	queue->borrowed = true;
	bbio_submit(queue, io);
	bbio_reap(queue, &io, 1, 1, -1);
}
