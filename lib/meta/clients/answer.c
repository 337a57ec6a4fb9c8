/* Answering a lock or a close only once its records are durable. */
#include "legacy.h"
#include "meta/clients/client.h"
#include "meta/clients/records.h"
#include "rpc/call.h"

/*
 * Programs lock and close the files that they read, and a store that has failed can still be read. So a call
 * whose record was not stored keeps its status, and BB_UNRECORDED tells the client to check after a restart.
 */
static void
on_records_durable(struct commit *commit, int status)
{
	struct request *request = BB_CONTAINER_OF(commit, struct buffer, commit)->request;

	if (status != 0 || (request->wire.op == BB_OP_SETLK && !records_are_complete(g_target.clients))) {
		request->reply.value |= BB_UNRECORDED;
	}
	request_return(request, request->reply.status);
}

static int
write_records(struct commit *commit)
{
	return records_write(g_target.clients);
}

/*
 * An unlock or a close must be durable before it is answered, too. Otherwise a crash would bring the lock
 * back, and its holder might compute for hours before it put that right.
 */
int
answer_when_recorded(struct clients *context_, struct call *call, int status, uint64_t change_count_before)
{
	bool may_have_changed = records_change_count(g_target.clients) != change_count_before ||
				(call->wire->flags & BB_FLAG_RESENT) ||
				(call->wire->op == BB_OP_SETLK && !records_are_complete(g_target.clients));

	if (status == OP_PENDING || !may_have_changed || !records_are_kept(g_target.clients)) {
		return status;
	}
	call->request->reply.status = (int16_t)status;
	call->request->buffer->commit = (struct commit){.apply = write_records, .done = on_records_durable};
	store_commit(g_target.store, &call->request->buffer->commit);
	return OP_PENDING;
}
