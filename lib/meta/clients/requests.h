/*
 * The operations that change only what a client holds, and so are the same on a store and on an I/O node. On
 * the store's reactor.
 */
#pragma once

#include "meta/clients/client.h"
#include "rpc/call.h"

typedef int clients_handler(struct clients *clients, struct call *call);

clients_handler op_close, op_setlk, op_getlk;

/*
 * Whether the request is about a lock, and is to get -BB_EBUSY because a process on this node may just have
 * ended. A parent that has waited for its killed child must find the child's locks free, but those go only
 * when the child's probe has been refused.
 */
bool lock_must_await_probe(const struct clients *clients, const struct bb_request *wire);

/* Who a lock of this kind belongs to: the session's process, or else the file, which has been checked. */
struct lock_owner *lock_owner_for(struct clients *clients, struct session *session,
				  const struct bb_file *file, enum bb_lock_kind kind);

/*
 * After a SETLK or a CLOSE has been carried out with `status`. `change_count_before` is what the records had
 * before that. Returns the status, or OP_PENDING if it will answer once the records are durable.
 */
int answer_when_recorded(struct clients *clients, struct call *call, int status,
			 uint64_t change_count_before);
