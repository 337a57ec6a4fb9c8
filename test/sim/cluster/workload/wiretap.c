#include "sim/cluster/workload/wiretap.h"

#include <inttypes.h>

#include "proto/proto.h"
#include "sim/cluster/faults/faults.h"
#include "sim/cluster/machine/trace.h"
#include "sim/cluster/site/site.h"
#include "sim/cluster/workload/client.h"

/* The writes that are under way may have claimed this much of what counts as free. */
#define FULL_BYTES BB_MIB

static void
note_request(struct op *op, const struct endpoint *sender, const struct bb_request *request)
{
	TRACE(TRACE_REQUESTS,
	      "  -> %s/%u: tag %u, op %u, flags %#x, inode %" PRIx64 ", offset %" PRIu64 ", size %" PRIu64,
	      sender->remote->name, sender->number, request->tag, request->op, request->flags,
	      request->file.ino, request->offset, request->size);
	if (op != NULL) {
		op->wrote_stripes |= request->op == BB_OP_WRITE && (request->flags & BB_FLAG_STRIPE);
		op->reserved_place |= request->op == BB_OP_RESERVE;
	}
}

static void
note_reply(struct op *op, const struct endpoint *sender, const struct bb_reply *reply)
{
	TRACE(TRACE_REQUESTS, "  %s/%u <-: tag %u, status %d, value %" PRIu64, sender->remote->name,
	      sender->number, reply->tag, reply->status, reply->value);
	if (op == NULL) {
		return;
	}
	struct host *host = host_on(sender->node);

	op->met_full_store |= reply->status == -ENOSPC && host_free_bytes(host) < FULL_BYTES;
	if (reply->status == 0 && op_may_change(op)) {
		faults_note_reply(host, sender->remote);
	}
}

void
wiretap(const struct endpoint *sender, const void *bytes, size_t size)
{
	struct client *asker = client_on(sender->node), *hearer = client_on(sender->remote);

	for (size_t at = 0; at < size && (asker != NULL || hearer != NULL);) {
		const void *record = (const char *)bytes + at;

		if (asker != NULL) {
			note_request(asker->op, sender, record);
		} else {
			note_reply(hearer->op, sender, record);
		}
		at += bb_record_span(*(const uint32_t *)record);
	}
}
