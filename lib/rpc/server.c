#include "rpc/server.h"

#include <errno.h>
#include <stdlib.h>

#include "rpc/conn.h"
#include "rpc/session.h"
#include "rpc/zero_copy.h"

#define BUFFERS_PER_REACTOR 192
#define BATCH_DEFAULT 32

struct server *
server_create(struct store *store, struct backend *backend, const struct server_config *config)
{
	struct server *server = calloc(1, sizeof(*server));

	if (server == NULL) {
		return NULL;
	}
	server->env = store->env;
	server->store = store;
	server->backend = backend;
	server->config = *config;
	server->config.buffers_per_reactor = config->buffers_per_reactor ?: BUFFERS_PER_REACTOR;
	server->key.challenge = env_random64(server->env) | 1;

	/*
	 * A client that comes back after a restart names its previous session, which must not be another's
	 * now.
	 */
	server->sessions.next_id = (env_random64(server->env) >> 32) + 1;
	TAILQ_INIT(&server->changes.under_way);
	TAILQ_INIT(&server->changes.held_back);
	TAILQ_INIT(&server->waiting);
	bb_pool_init(&server->zero_copies, sizeof(struct zero_copy));
	return server;
}

void
server_destroy(struct server *server)
{
	if (server != NULL) {
		assert(server->sessions.count == 0 && server->device == NULL);
		bb_pool_destroy(&server->zero_copies);
		free(server->reactors);
		free(server);
	}
}

int
server_add_reactor(struct server *server, struct reactor *reactor, struct env *env)
{
	struct reactor **reactors = reallocarray(server->reactors, server->reactor_count + 1, sizeof(void *));

	assert((server->reactor_count == 0) == (env == server->env));
	if (reactors == NULL) {
		return -ENOMEM;
	}
	*reactor =
		(struct reactor){.env = env, .server = server, .batch = BATCH_DEFAULT, .is_accepting = true};
	TAILQ_INIT(&reactor->at_once);
	TAILQ_INIT(&reactor->awaiting);
	TAILQ_INIT(&reactor->late);
	TAILQ_INIT(&reactor->replying);
	server->reactors = reactors;
	server->reactors[server->reactor_count++] = reactor;
	return 0;
}

int
server_open(struct server *server, struct fairshare *fairshare, struct fabric_listener *listener)
{
	server->fairshare = fairshare;
	server->listener = listener;
	server->device = server->device ?: fairshare_device_create(fairshare, "bbfs");
	return server->device != NULL ? 0 : -ENOMEM;
}

void
server_close(struct server *server)
{
	timer_cancel(server->env, &server->waiting_timer);
	if (server->device != NULL) {
		fairshare_device_destroy(server->device);
		server->device = NULL;
	}
}

/* ---- Which reactors take fabric connections ---- */

unsigned
server_accepting_count(const struct server *server)
{
	unsigned count = 0;

	for (unsigned i = 0; i < server->reactor_count; i++) {
		count += server->reactors[i]->is_accepting;
	}
	assert(count > 0);
	return count;
}

struct reactor *
server_accepting_reactor(const struct server *server, uint32_t place)
{
	struct reactor **reactor = server->reactors;

	for (unsigned left = place % server_accepting_count(server); !(*reactor)->is_accepting || left > 0;
	     reactor++) {
		left -= (*reactor)->is_accepting;
	}
	return *reactor;
}

/* The session stays, so its client connects again and resends. */
static void
move_connections(struct session *session, void *reactor)
{
	struct conn *conn;

	LIST_FOREACH(conn, &session->conns, session_link) {
		if (!conn->anchors_session && conn->reactor == reactor) {
			conn_evict(conn);
		}
	}
}

void
server_set_accepting(struct reactor *reactor, bool is_accepting)
{
	reactor->is_accepting = is_accepting;
	if (!is_accepting) {
		sessions_each(reactor->server, move_connections, reactor);
	}
}
