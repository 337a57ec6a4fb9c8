/* The copy. Its caller's fiber finds the pieces. Each gets a buffer, and a fiber to read and write it. */
#include <errno.h>
#include <stdlib.h>

#include "pump/internal.h"
#include "util/util.h"

/* One call of pump_copy(). */
struct run {
	struct pump_copy *copy;
	TAILQ_ENTRY(run) link;
	int status;
	unsigned pieces; /* under way */
	bool wants_buffer;
	struct condition may_have_buffer;
	struct pump_wait last_piece;
};

struct buffer {
	struct pump_buffers *set;
	SLIST_ENTRY(buffer) link;
	struct run *run; /* NULL while it is idle */
	struct pump_piece piece;
};

struct pump_buffers {
	struct pump *pump;
	SLIST_ENTRY(pump_buffers) link;
	size_t buffer_bytes;
	bool is_on_heap;
	unsigned count, count_max;
	SLIST_HEAD(, buffer) idle;
	TAILQ_HEAD(, run) runs; /* oldest first */
};

struct pump_buffers *
pump_add_buffers(struct pump *pump, size_t buffer_bytes, unsigned count_max)
{
	struct pump_buffers *set = malloc(sizeof(*set));

	if (set != NULL) {
		*set = (struct pump_buffers){
			.pump = pump, .buffer_bytes = buffer_bytes, .count_max = count_max};
		TAILQ_INIT(&set->runs);
		SLIST_INSERT_HEAD(&pump->buffer_sets, set, link);
	}
	return set;
}

struct pump_buffers *
pump_add_heap_buffers(struct pump *pump, size_t buffer_bytes, unsigned count_max)
{
	struct pump_buffers *set = pump_add_buffers(pump, buffer_bytes, count_max);

	if (set != NULL) {
		set->is_on_heap = true;
	}
	return set;
}

void
pump_trim_buffers(struct pump_buffers *set)
{
	struct env *env = set->pump->env;

	for (struct buffer *buffer; (buffer = SLIST_FIRST(&set->idle)) != NULL; free(buffer)) {
		SLIST_REMOVE_HEAD(&set->idle, link);
		set->count--;
		if (set->is_on_heap) {
			free(buffer->piece.buffer);
		} else {
			env->ops->free_buffer(env, buffer->piece.buffer);
		}
	}
}

void
pump_free_buffers(struct pump *pump)
{
	for (struct pump_buffers *set; (set = SLIST_FIRST(&pump->buffer_sets)) != NULL; free(set)) {
		SLIST_REMOVE_HEAD(&pump->buffer_sets, link);
		pump_trim_buffers(set);
	}
}

void
pump_wake_copies(struct pump *pump)
{
	struct pump_buffers *set;
	struct run *run;

	SLIST_FOREACH(set, &pump->buffer_sets, link) {
		TAILQ_FOREACH(run, &set->runs, link) {
			condition_signal(&run->may_have_buffer);
		}
	}
}

/* ---- Whose turn it is ---- */

/* The oldest copy that wants a buffer and is below its limit, or NULL. */
static struct run *
first_in_line(const struct pump_buffers *set)
{
	struct run *run;

	TAILQ_FOREACH(run, &set->runs, link) {
		if (run->wants_buffer && run->copy->limit->pieces < run->copy->limit->pieces_max) {
			break;
		}
	}
	return run;
}

static void
wake_first_in_line(const struct pump_buffers *set)
{
	struct run *run = !SLIST_EMPTY(&set->idle) || set->count < set->count_max ? first_in_line(set) : NULL;

	if (run != NULL) {
		condition_signal(&run->may_have_buffer);
	}
}

/* ---- A piece's fiber ---- */

static int
move_piece(struct pump_copy *copy, struct pump_piece *piece)
{
	int rc = copy->buffers->pump->is_stopping ? -ESHUTDOWN : copy->read(copy, piece);

	if (rc != 0 || piece->size == 0) {
		return rc;
	}
	return copy->write != NULL ? copy->write(copy, piece) : 0;
}

static void
end_piece(struct buffer *buffer, int status)
{
	struct run *run = buffer->run;

	buffer->run = NULL;
	SLIST_INSERT_HEAD(&buffer->set->idle, buffer, link);
	run->copy->limit->pieces--;
	if (status != 0 && run->status == 0) {
		run->status = status;
		condition_signal(&run->may_have_buffer);
	}
	if (--run->pieces == 0) {
		pump_end_wait(&run->last_piece, 0);
	}
	wake_first_in_line(buffer->set);
}

static void
run_piece(void *argument)
{
	struct buffer *buffer = argument;

	end_piece(buffer, move_piece(buffer->run->copy, &buffer->piece));
}

/* ---- The caller's fiber ---- */

/* An idle buffer, or else a new one if the bound and the memory allow it. */
static struct buffer *
take_buffer(struct pump_buffers *set)
{
	struct env *env = set->pump->env;
	struct buffer *buffer = SLIST_FIRST(&set->idle);

	if (buffer != NULL) {
		SLIST_REMOVE_HEAD(&set->idle, link);
		return buffer;
	}
	if (set->count == set->count_max || (buffer = calloc(1, sizeof(*buffer))) == NULL) {
		return NULL;
	}
	buffer->set = set;
	buffer->piece.buffer =
		set->is_on_heap ? malloc(set->buffer_bytes) : env->ops->alloc_buffer(env, set->buffer_bytes);
	if (buffer->piece.buffer == NULL) {
		free(buffer);
		return NULL;
	}
	set->count++;
	return buffer;
}

/* NULL if the copy has failed meanwhile. While memory is short it makes do with the buffers that exist. */
static struct buffer *
await_buffer(struct run *run)
{
	struct pump_buffers *set = run->copy->buffers;
	struct buffer *buffer = NULL;

	run->wants_buffer = true;
	while (run->status == 0 && buffer == NULL) {
		bool is_first = first_in_line(set) == run;

		if (set->pump->is_stopping) {
			run->status = -ESHUTDOWN;
		} else if (is_first && (buffer = take_buffer(set)) != NULL) {
			run->copy->limit->pieces++;
		} else if (is_first && set->count == 0) {
			run->status = -ENOMEM;
		} else {
			condition_wait(set->pump->env, &run->may_have_buffer, UINT64_MAX);
		}
	}
	run->wants_buffer = false;
	wake_first_in_line(set);
	return buffer;
}

int
pump_copy(struct pump_copy *copy)
{
	struct pump_buffers *set = copy->buffers;
	struct run run = {.copy = copy, .last_piece.pump = set->pump};

	ASSERT_ON(set->pump->env);
	TAILQ_INSERT_TAIL(&set->runs, &run, link);
	while (run.status == 0) {
		struct pump_piece piece = {0};
		int rc = copy->next(copy, &piece);

		run.status = run.status ?: rc;

		struct buffer *buffer = piece.size > 0 ? await_buffer(&run) : NULL;

		if (buffer == NULL) {
			break;
		}
		assert(piece.size <= set->buffer_bytes);
		buffer->run = &run;
		buffer->piece.offset = piece.offset;
		buffer->piece.size = piece.size;
		run.pieces++;
		rc = pump_start_fiber(set->pump, run_piece, buffer);
		if (rc != 0) {
			end_piece(buffer, rc);
		}
	}
	TAILQ_REMOVE(&set->runs, &run, link);
	run.last_piece.is_pending = run.pieces > 0;
	pump_await(&run.last_piece);
	return run.status;
}
