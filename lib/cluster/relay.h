/*
 * Operators' calls to several members at once: a JSON-RPC request for each to pass to its own RPC socket, or
 * a push of the latest settings. They go by peer_call(), in sessions that are no job's and wait behind no
 * user's I/O. Each member is tried once, and one that is missed is named with the cause. On a fiber of the
 * store's reactor.
 */
#pragma once

#include "cluster/cluster.h"

#define RELAY_PUSH_TIMEOUT_NS (5 * BB_NS_PER_SEC)

struct relay_answer {
	uint32_t shard;
	char *text; /* the JSON-RPC response, or NULL */
	struct bb_error why_not;
	bool is_not_running;	    /* its node has refused the connection */
	struct peer_caller *caller; /* only while it is being asked */
};

/* Whom to ask, and afterwards what they said. */
struct relay_answers {
	unsigned count;
	struct relay_answer at[];
};

/* Has room for all the members, and none of them yet. */
struct relay_answers *relay_answers_create(struct cluster *cluster);
void relay_answers_destroy(struct relay_answers *answers);

/* These add a member unless it is there, and all that have not been retired. */
void relay_answers_add(struct relay_answers *answers, uint32_t shard);
void relay_answers_add_all(struct relay_answers *answers, struct cluster *cluster);

/* The next three fail only if this target is alone, starting or stopping. */

/* `request` is the text of a JSON-RPC request. */
int cluster_relay(struct cluster *cluster, const char *request, uint64_t timeout_ns,
		  struct relay_answers *answers, struct bb_error *error);

/* Settings spread by themselves. This finds out where this target's latest are in force and durable. */
int cluster_push_settings(struct cluster *cluster, uint64_t timeout_ns, struct relay_answers *answers,
			  struct bb_error *error);

struct cluster_census {
	unsigned members; /* that have not been removed */
	unsigned silent;  /* of those: they are down, and their nodes have not said that they do not run */
	bool suspect_answered;
};

/* Pings each member that is down, `suspect` among them. One that runs has 5 s for its reactor to answer. */
int cluster_take_census(struct cluster *cluster, uint32_t suspect, struct cluster_census *census,
			struct bb_error *error);

/* Ends the calls that are under way, to this target and from it, and refuses later ones. */
void relays_stop(struct cluster *cluster);

/* Not on a fiber: serves BB_OP_RELAY. */
int op_relay(struct cluster *cluster, struct call *call);
