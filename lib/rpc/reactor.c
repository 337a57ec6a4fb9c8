#include "rpc/reactor.h"

#include <errno.h>

#include "rpc/conn.h"
#include "rpc/request.h"
#include "rpc/server.h"
#include "rpc/zero_copy.h"

#define PACE_PERIOD_NS (10 * BB_NS_PER_MS)
#define PIECE_NS (500 * BB_NS_PER_US)
#define SOCKETS_PERIOD_NS (50 * BB_NS_PER_US)

int
reactor_start(struct reactor *reactor, uint32_t core, struct bb_error *error)
{
	ASSERT_ON(reactor->env);
	env_tick(reactor->env);
	reactor->piece_bytes = PIECE_BYTES_MIN;
	reactor->queue = fairshare_queue_create(reactor->server->device);
	if (reactor->queue == NULL) {
		return bb_fail(error, -ENOMEM, "no resources for the reactor on core %u", core);
	}
	return fabric_domain_open_beside(reactor->server->listener, &reactor->domain, error)
		       ?: requests_init(reactor, core, error);
}

void
reactor_stop(struct reactor *reactor)
{
	ASSERT_ON(reactor->env);
	requests_fini(reactor);
	if (reactor->domain != NULL) {
		fabric_domain_close(reactor->domain);
	}
	if (reactor->queue != NULL) {
		fairshare_queue_destroy(reactor->queue);
	}
}

/*
 * Large pieces cost less for each byte, and small ones keep others waiting less. So they are as large as
 * moves in PIECE_NS at the present rate.
 */
static void
choose_piece_size(struct reactor *reactor, uint64_t now_ns)
{
	uint64_t elapsed_ns = now_ns - reactor->paced_ns;

	if (elapsed_ns < PACE_PERIOD_NS) {
		return;
	}
	uint64_t bytes = reactor->counters.read_bytes + reactor->counters.write_bytes;
	uint64_t fitting_bytes = (bytes - reactor->paced_bytes) * PIECE_NS / elapsed_ns;

	reactor->piece_bytes = PIECE_BYTES_MAX;
	while (reactor->piece_bytes > bb_max(fitting_bytes, PIECE_BYTES_MIN)) {
		reactor->piece_bytes /= 2;
	}
	reactor->paced_ns = now_ns;
	reactor->paced_bytes = bytes;
}

static int
poll_sockets(struct reactor *reactor, bool look_now)
{
	struct env *env = reactor->env;

	if (!look_now && env->now_ns < reactor->sockets_due_ns &&
	    env->now_ns >= reactor->sockets_hot_until_ns) {
		return 0;
	}
	reactor->sockets_due_ns = env->now_ns + SOCKETS_PERIOD_NS;

	int work = env->ops->poll_sockets(env);

	return work + mailbox_run(&reactor->after_sockets);
}

/* Commits what has gathered, and runs the callbacks of what the drives have finished. */
static int
poll_store(struct server *server)
{
	zero_copies_poll(server);
	return server->store->fs != NULL ? bbfs_poll(server->store->fs) : 0;
}

int
reactor_poll(struct reactor *reactor, bool look_everywhere)
{
	struct server *server = reactor->server;
	struct env *env = reactor->env;
	bool owns_store = env == server->env;
	uint64_t before_ns = env->now_ns;
	int work = reactor->stirred;

	reactor->stirred = false;
	env_tick(env);
	counter_add(reactor->last_work_ns == before_ns ? &reactor->counters.busy_ns
						       : &reactor->counters.idle_ns,
		    (int64_t)(env->now_ns - before_ns));
	fairshare_queue_poll(reactor->queue, env->now_ns);
	choose_piece_size(reactor, env->now_ns);

	/* What the drives have finished is answered first, before anything costs a system call. */
	work += env_run(env);
	work += owns_store ? poll_store(server) : 0;
	work += conns_send_replies(reactor);

	work += owns_store ? poll_sockets(reactor, look_everywhere) : 0;
	work += reactor->counters.connections > 0 || look_everywhere ? fabric_poll(reactor->domain) : 0;
	work += requests_mind_clients(reactor);

	work += requests_start(reactor);
	work += owns_store && work > 0 ? poll_store(server) : 0;
	work += conns_send_replies(reactor);
	if (work > 0) {
		reactor->last_work_ns = env->now_ns;
	}
	return work;
}
