#include "rpc/peer/exchange.h"

#include <errno.h>
#include <string.h>

struct iovec
peer_call_rma(const struct peer_call *call)
{
	if (call->request.op == BB_OP_READ && call->result.iov_len > BB_INLINE_READ_MAX) {
		return call->result;
	}
	if (call->request.op == BB_OP_WRITE && call->data.iov_len > BB_INLINE_WRITE_MAX) {
		return call->data;
	}
	return (struct iovec){0};
}

static size_t
list_payload(const struct peer_call *call, struct iovec parts[4])
{
	size_t count = 0;

	parts[count++] = call->arguments;
	for (size_t i = 0; i < BB_COUNT_OF(call->strings) && call->strings[i] != NULL; i++) {
		parts[count++] = (struct iovec){(char *)call->strings[i], strlen(call->strings[i]) + 1};
	}
	if (peer_call_rma(call).iov_len == 0) {
		parts[count++] = call->data;
	}
	return count;
}

size_t
peer_call_payload_bytes(const struct peer_call *call)
{
	struct iovec parts[4];
	size_t bytes = 0;

	for (size_t i = list_payload(call, parts); i-- > 0;) {
		bytes += parts[i].iov_len;
	}
	return bytes;
}

size_t
exchange_encode(const struct exchange *exchange, struct fabric_remote rma, struct bb_request *record)
{
	const struct peer_call *call = exchange->call;
	struct iovec parts[4];
	size_t count = list_payload(call, parts);
	char *end = (char *)(record + 1);

	*record = call->request;
	for (size_t i = 0; i < count; i++) {
		end = parts[i].iov_len > 0 ? mempcpy(end, parts[i].iov_base, parts[i].iov_len) : end;
	}
	record->length = (uint32_t)(end - (char *)record);
	record->tag = exchange->tag;
	if (record->op == BB_OP_READ) {
		record->size = call->result.iov_len;
	} else if (record->op == BB_OP_WRITE) {
		record->size = call->data.iov_len;
		record->checksum = bb_checksum(call->data.iov_base, record->offset, record->size, NULL);
	}
	if (peer_call_rma(call).iov_len > 0) {
		record->flags |= BB_FLAG_RMA;
		record->rma.address = rma.address;
		record->rma.key = rma.key;
	}
	memset(end, 0, bb_record_span(record->length) - record->length);
	return bb_record_span(record->length);
}

struct exchange *
exchanges_take(struct exchange_list *list, uint32_t tag)
{
	struct exchange *exchange;

	TAILQ_FOREACH(exchange, list, link) {
		if (exchange->tag == tag) {
			TAILQ_REMOVE(list, exchange, link);
			break;
		}
	}
	return exchange;
}

static int
check_read(const struct peer_call *call)
{
	const struct bb_reply *reply = &call->reply;

	if (reply->value > call->result.iov_len) {
		return -EPROTO;
	}
	return bb_checksum(call->result.iov_base, call->request.offset, reply->value, NULL) == reply->checksum
		       ? 0
		       : -BB_ECHECKSUM;
}

void
exchange_answer(struct exchange *exchange, const struct bb_reply *reply)
{
	struct peer_call *call = exchange->call;
	size_t size = bb_min(reply->length - sizeof(*reply), call->result.iov_len);
	bool is_data = call->request.op == BB_OP_READ && reply->status == 0;

	call->reply = *reply;
	if (size > 0) {
		memcpy(call->result.iov_base, reply + 1, size);
	}
	completion_finish(&exchange->done, is_data ? check_read(call) : reply->status);
}

void
exchange_fail(struct exchange *exchange, int cause, const char *why)
{
	exchange->call->cause = cause;
	bb_error_set(&exchange->call->why, "%s", why);
	completion_finish(&exchange->done, exchange->caller->is_cancelled ? -ESHUTDOWN : -ENOTCONN);
}
