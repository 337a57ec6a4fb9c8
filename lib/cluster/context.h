/* The cluster's state on the store's reactor. Private to lib/cluster. */
#pragma once

#include "cluster/entries/record.h"
#include "cluster/inbox.h"
#include "cluster/members.h"
#include "cluster/stats.h"
#include "rpc/server.h"

struct membership;

struct cluster {
	/* ---- Never changed, so for any thread ---- */
	struct cluster_config config;
	struct env *env; /* the store's reactor */
	struct store *store;
	struct server *server;
	uint8_t secret[CLUSTER_SECRET_BYTES];
	struct membership *membership; /* see membership/state.h */

	/* ---- Written by one thread, for any ---- */
	_Atomic bool has_joined;
	_Atomic bool knows_store;
	_Atomic uint64_t lease_until_ns; /* see fence.h */

	/* ---- The store's reactor's ---- */
	/* The membership thread, or a lone target's reactor. NULL before the start, and once the stop begins.
	 */
	struct env *ledger_env;
	struct inbox inbox;
	struct stats_meter meter;
	uint64_t vouches_until_ns; /* call.c's, on CLOCK_BOOTTIME */
	bool was_member;	   /* the store had been in a cluster before this start */

	struct {
		bool is_over;
		int status;
		struct bb_error error;
		struct condition ended;
	} join;

	struct {
		LIST_HEAD(, change) outgoing;  /* made here, and on their way into the ledger */
		LIST_HEAD(, change) unapplied; /* other targets' quotas, for which the store had no room */
		struct timer retry_timer;
		struct inbox_message retry;
		bool is_retrying; /* `retry` is in the inbox */
	} settings;

	struct {
		LIST_HEAD(, relay) sent;
		LIST_HEAD(, served_call) served;
		bool is_stopping;
		struct condition one_ended;
	} relays;

	struct record record;
	struct members members;
};

static inline bool
cluster_is_alone(const struct cluster *cluster)
{
	return cluster->config.name == NULL;
}
