#include "cluster/membership/thread.h"

#include "cluster/entries/entries.h"
#include "cluster/entries/expiry.h"
#include "cluster/join.h"
#include "cluster/membership/admission.h"
#include "cluster/membership/etcd_sync.h"
#include "cluster/membership/gossip.h"
#include "cluster/membership/heartbeat.h"
#include "cluster/membership/rounds.h"

#define TICK_NS (10 * BB_NS_PER_MS)

int
membership_start_thread(struct membership *membership, struct bb_error *error)
{
	struct cluster *cluster = membership->cluster;
	int rc = cluster->env->ops->start_thread(cluster->env, "bbtarget_member", &membership->env);

	if (rc != 0) {
		return bb_fail(error, rc, "cannot start a thread for the cluster: %s", strerror(-rc));
	}
	links_init(&membership->links, membership->env, &cluster->config, cluster_self(cluster));
	membership->channels = (struct channels){.env = membership->env,
						 .listener = cluster->server->listener,
						 .fabric = cluster->server->config.fabric};
	return 0;
}

/*
 * The env reads the sockets before it runs the timers. So if this thread was itself stopped for a while, it
 * has read the heartbeats that came meanwhile before it takes anybody for silent.
 */
static void
tick(struct timer *timer)
{
	struct membership *membership = BB_CONTAINER_OF(timer, struct membership, tick);

	timer_set(membership->env, timer, membership->env->now_ns + TICK_NS, tick);
	links_close_overdue(&membership->links);
	gossip_tick(membership);
	heartbeat_tick(membership);
	rounds_tick(membership);
	expiry_tick(membership);
	admission_tick(membership);
	entries_flush(membership);
}

int
membership_begin(struct membership *membership, void *unused)
{
	(void)unused;
	admission_begin(membership);
	gossip_start(membership);
	rounds_start(membership);
	tick(&membership->tick);
	return 0;
}

/* ---- Stopping ---- */

struct stopping {
	struct membership *membership;
	struct completion done;
};

/* Nothing is flushed, so the store's reactor does not log that every member is down as its link closes. */
static void
stop(void *argument)
{
	struct stopping *stopping = argument;
	struct membership *membership = stopping->membership;

	timer_cancel(membership->env, &membership->tick);
	links_close_all(&membership->links);
	rounds_stop(membership);
	etcd_sync_stop(membership->etcd);
	channels_stop(&membership->channels);
	completion_finish(&stopping->done, 0);
}

void
membership_stop_thread(struct membership *membership)
{
	struct stopping stopping = {membership, {.env = membership->cluster->env}};

	while (fiber_start(membership->env, stop, &stopping) != 0) {
		fiber_sleep(membership->cluster->env, WORKER_RETRY_NS);
	}
	completion_wait(&stopping.done);
	membership->env->ops->end_thread(membership->env);
}

/* ---- What other threads hand it, and ask of it ---- */

struct arrival {
	struct task task;
	struct membership *membership;
	int fd;
	uint64_t nonce;
	struct fabric_knock *knock; /* with `key`, in place of those two */
	struct bb_session_key key;
};

static void
accept_arrival(struct task *task)
{
	struct arrival *arrival = BB_CONTAINER_OF(task, struct arrival, task);

	if (arrival->knock != NULL) {
		rounds_accept(arrival->membership, arrival->knock, arrival->key);
	} else {
		gossip_accept(arrival->membership, arrival->fd, arrival->nonce);
	}
	free(arrival);
}

static bool
post_arrival(struct cluster *cluster, struct arrival given)
{
	struct arrival *arrival = cluster_is_alone(cluster) ? NULL : malloc(sizeof(*arrival));

	if (arrival != NULL) {
		*arrival = given;
		arrival->membership = cluster->membership;
		env_post(cluster->membership->env, &arrival->task, accept_arrival);
	}
	return arrival != NULL;
}

bool
cluster_accept_link(struct cluster *cluster, int fd, const struct bb_request *greeting)
{
	return post_arrival(cluster, (struct arrival){.fd = fd, .nonce = greeting->request_id});
}

void
cluster_accept_knock(struct cluster *cluster, struct fabric_knock *knock, const struct bb_connect *greeting)
{
	if (!post_arrival(cluster, (struct arrival){.knock = knock, .key = greeting->session})) {
		fabric_reject(knock);
	}
}

struct cluster_status
cluster_get_status(const struct cluster *cluster)
{
	const struct membership *membership = cluster->membership;

	return (struct cluster_status){.aggregator = membership->status.aggregator,
				       .uses_etcd = cluster->config.etcd != NULL,
				       .etcd_connected = membership->status.etcd_connected,
				       .rounds = membership->status.rounds,
				       .fabric_messages = membership->status.fabric_messages,
				       .control_messages = membership->status.control_messages};
}
