#include "rpc/request/resends.h"

static bool
is_resent(const struct request *request)
{
	return request->wire.flags & BB_FLAG_RESENT;
}

/* The pieces of a write share a request id, and may be cut differently the second time. */
static bool
are_copies(const struct bb_request *a, const struct bb_request *b)
{
	return a->request_id == b->request_id && a->request_id != 0 && a->op == b->op &&
	       (a->op != BB_OP_WRITE || (a->offset < b->offset + b->size && b->offset < a->offset + a->size));
}

static bool
has_copy_under_way(const struct request *request)
{
	const struct server *server = request_server(request);
	const struct buffer *other;

	if (!is_resent(request) && server->changes.resent_count == 0) {
		return false;
	}
	TAILQ_FOREACH(other, &server->changes.under_way, change_link) {
		if (are_copies(&other->request->wire, &request->wire)) {
			return true;
		}
	}
	return false;
}

bool
resends_let_in(struct request *request)
{
	struct server *server = request_server(request);

	if (has_copy_under_way(request)) {
		TAILQ_INSERT_TAIL(&server->changes.held_back, request->buffer, change_link);
		return false;
	}
	TAILQ_INSERT_TAIL(&server->changes.under_way, request->buffer, change_link);
	server->changes.resent_count += is_resent(request);
	return true;
}

void
resends_leave(struct request *request, void (*again)(struct task *task))
{
	struct server *server = request_server(request);

	TAILQ_REMOVE(&server->changes.under_way, request->buffer, change_link);
	server->changes.resent_count -= is_resent(request);
	for (struct buffer *held = TAILQ_FIRST(&server->changes.held_back), *next; held != NULL;
	     held = next) {
		next = TAILQ_NEXT(held, change_link);
		if (are_copies(&held->request->wire, &request->wire)) {
			TAILQ_REMOVE(&server->changes.held_back, held, change_link);
			env_post(server->env, &held->request->task, again);
		}
	}
}
