#include "serve/request/copies.h"

static struct {
	TAILQ_HEAD(, buffer) under_way;
	TAILQ_HEAD(, buffer) held_back;
	unsigned resent_count; /* among those under way */
} changes = {TAILQ_HEAD_INITIALIZER(changes.under_way), TAILQ_HEAD_INITIALIZER(changes.held_back), 0};

static bool
is_resent(const struct request *request)
{
	return request->wire.flags & BB_FLAG_RESENT;
}

/* The pieces of a write share a token, and may be cut differently the second time. */
static bool
are_copies(const struct bb_request *a, const struct bb_request *b)
{
	return a->token == b->token && a->token != 0 && a->op == b->op &&
	       (a->op != BB_OP_WRITE || (a->offset < b->offset + b->size && b->offset < a->offset + a->size));
}

static bool
has_copy_under_way(const struct request *request)
{
	const struct buffer *other;

	if (!is_resent(request) && changes.resent_count == 0) {
		return false;
	}
	TAILQ_FOREACH(other, &changes.under_way, change_link) {
		if (are_copies(&other->request->wire, &request->wire)) {
			return true;
		}
	}
	return false;
}

bool
copies_let_in(struct request *request)
{
	if (has_copy_under_way(request)) {
		TAILQ_INSERT_TAIL(&changes.held_back, request->buffer, change_link);
		return false;
	}
	TAILQ_INSERT_TAIL(&changes.under_way, request->buffer, change_link);
	changes.resent_count += is_resent(request);
	return true;
}

void
copies_leave(struct request *request, void (*again)(struct task *task))
{
	struct buffer *held, *next;

	TAILQ_REMOVE(&changes.under_way, request->buffer, change_link);
	changes.resent_count -= is_resent(request);
	TAILQ_FOREACH_SAFE(held, &changes.held_back, change_link, next) {
		if (are_copies(&held->request->wire, &request->wire)) {
			TAILQ_REMOVE(&changes.held_back, held, change_link);
			reactor_post(reactor_of_store(), &held->request->task, again);
		}
	}
}
