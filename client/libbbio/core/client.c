/* A client's life. */
#include "core/client.h"

#include "core/session/session.h"
#include "core/sys.h"

uint64_t
client_draw_number(void)
{
	uint64_t seed = sys_now_ns() * (uint64_t)SYS(getpid, 0);

	SYS(getrandom, &seed, sizeof(seed), 0);
	return seed >> 1 | 1; /* request ids that count up from it never come round to 0 */
}

struct bbio *
bbio_create(const struct bbio_options *options)
{
	struct bbio *client = sys_alloc(sizeof(*client));

	if (client != NULL) {
		client->options = *options;
		client->first.client = client;
		client->first.session.fd = -1;
		client->speaker = &client->first;
		client->user = client->group = (struct own_id){UINT32_MAX, UINT32_MAX};
		client->listener.fd = -1;
		client->key = client_draw_number();
		client->next_request_id = client_draw_number();
	}
	return client;
}

void
bbio_close_idle_queues(struct bbio *client)
{
	for (size_t i = 0; i < SHARED_QUEUES_MAX; i++) {
		if (!atomic_exchange(&client->shared[i].taken, true)) {
			bbio_queue_destroy(client->shared[i].queue);
			client->shared[i].queue = NULL;
			client->shared[i].taken = false;
		}
	}
}

void
bbio_destroy(struct bbio *client)
{
	if (client != NULL) {
		bbio_close_idle_queues(client);
		hooks_close_descriptor(client->listener.fd);
		members_destroy(client);
		SYS(munmap, client, sizeof(*client));
	}
}
