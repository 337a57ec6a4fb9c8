/*
 * Wait queues, for requests that wait for something slow, such as the backing file system. On the store's
 * reactor.
 *
 * A request in one gives back its buffer and its part of the drives' budget. When it is woken it joins its
 * job's queue again, and starts from the beginning. One whose session has ended is woken by itself.
 */
#pragma once

#include "rpc/reactor.h"

/* Never sent: request_return() with this status, negated, only releases what the request holds. */
#define REQUEST_EWAITING 1900

struct request_wait {
	struct task task;
	struct request_list *queue;
	TAILQ_ENTRY(request) link;
	TAILQ_ENTRY(request) all_link;
	uint64_t until_ns;
	int status;
	bool timed_out; /* its last wait did */
};

/*
 * Returns -REQUEST_EWAITING, for the handler to return. It waits for at most `limit_ns`, unless that is 0.
 */
int wait_queue_add(struct request_list *queue, struct request *request, uint64_t limit_ns);

/* With a `status` other than 0, that is the request's answer. */
void wait_queue_wake(struct request *request, int status);
void wait_queue_wake_all(struct request_list *queue, int status);
