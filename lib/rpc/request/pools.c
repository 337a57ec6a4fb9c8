/* A reactor's memory for requests: the requests themselves, their small payloads, and the buffers. */

#include "rpc/request/steps.h"

#include <stdlib.h>

#include "rpc/zero_copy.h"

/* No read begins once a device has hung, so these few are never lost, and serve the calls that remain. */
#define SPARE_BUFFERS 8

static const size_t payload_sizes[PAYLOAD_CLASSES] = {256, 4096, BB_INLINE_WRITE_MAX, BB_REQUEST_MAX};

int
requests_init(struct reactor *reactor, uint32_t core, struct bb_error *error)
{
	size_t count = reactor->server->config.buffers_per_reactor + SPARE_BUFFERS;
	size_t size = count * BUFFER_BYTES;

	bb_pool_init(&reactor->requests, sizeof(struct request));
	for (size_t i = 0; i < PAYLOAD_CLASSES; i++) {
		bb_pool_init(&reactor->payloads[i], payload_sizes[i]);
	}
	reactor->buffers = calloc(count, sizeof(struct buffer));
	reactor->buffer_memory = reactor->env->ops->alloc_buffer(reactor->env, size);
	if (reactor->buffers == NULL || reactor->buffer_memory == NULL) {
		return bb_fail(error, -ENOMEM,
			       "no memory for the buffers of core %u; raise -s, or leave it out", core);
	}
	if (fabric_register(reactor->domain, reactor->buffer_memory, size, FABRIC_LOCAL,
			    &reactor->buffer_region, NULL) != 0) {
		return bb_fail(error, -ENOMEM,
			       "cannot register buffers with the fabric; raise the limit on locked memory");
	}
	for (size_t i = 0; i < count; i++) {
		reactor->buffers[i].bytes = reactor->buffer_memory + i * BUFFER_BYTES;
		SLIST_INSERT_HEAD(i < count - SPARE_BUFFERS ? &reactor->free_buffers
							    : &reactor->spare_buffers,
				  &reactor->buffers[i], link);
	}
	zero_copies_register(reactor);
	return 0;
}

void
requests_fini(struct reactor *reactor)
{
	zero_copies_deregister(reactor);
	fabric_deregister(reactor->buffer_region);
	reactor->env->ops->free_buffer(reactor->env, reactor->buffer_memory);
	free(reactor->buffers);
	bb_pool_destroy(&reactor->requests);
	for (size_t i = 0; i < PAYLOAD_CLASSES; i++) {
		bb_pool_destroy(&reactor->payloads[i]);
	}
}

void
buffer_give_back(struct reactor *reactor, struct buffer *buffer)
{
	if (buffer->io.buffer_is_lost) {
		buffer = SLIST_FIRST(&reactor->spare_buffers);
		if (buffer == NULL) {
			return;
		}
		SLIST_REMOVE_HEAD(&reactor->spare_buffers, link);
	}
	SLIST_INSERT_HEAD(&reactor->free_buffers, buffer, link);
}

struct bb_pool *
requests_payload_pool(struct reactor *reactor, size_t size)
{
	size_t index = 0;

	while (payload_sizes[index] < size) {
		index++;
	}
	return &reactor->payloads[index];
}
