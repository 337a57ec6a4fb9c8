/*
 * BB_OP_RELAY. A session has one such call at a time. Its first request has `offset` 0, and carries the text.
 * A reply has the answer from `offset` on, or as much as fits, and the answer's whole size in `value`; the
 * caller asks for the rest in further requests. With the status -EREMOTEIO, the payload says why the callee
 * refuses.
 */
#pragma once

#include "proto/proto.h"

/* In `arg.mode`. */
enum relay_kind {
	RELAY_CALL, /* the text is JSON-RPC */
	RELAY_PUSH, /* the text is lines of the ledger, and `size` is the id of the caller's cluster, or 0 */
	RELAY_PING, /* there is no text, and the answer is empty */
};

#define RELAY_TEXT_MAX (BB_REQUEST_MAX - sizeof(struct bb_request))

struct cluster;

/* Has the calls that this target is serving notice that it is stopping. */
void served_calls_interrupt(struct cluster *cluster);
