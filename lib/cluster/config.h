/*
 * What a member is made from. These are plain values: the caller has read the files and looked up the names.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/cluster_line.h"
#include "rpc/key.h"

struct etcd;
struct start_values;

/* A line of the cluster file. */
struct cluster_seed {
	char name[CLUSTER_NAME_MAX + 1];
	union bb_address address;
};

/* All that it points to must outlast the cluster. */
struct cluster_config {
	const char *name;	  /* NULL if the target is alone */
	union bb_address address; /* of its control socket, as the others reach it */

	/*
	 * How it finds the others: by a list that has itself too, and whose first founds the cluster; or by
	 * etcd.
	 */
	const struct cluster_seed *seeds;
	unsigned seed_count;
	struct etcd *etcd;
	const char *source; /* the file's path or etcd's address, for messages */

	uint8_t key[PEER_KEY_BYTES]; /* a lone target draws its own */
	bool key_is_secret;	     /* if not, anyone who reaches the port can be a member */

	unsigned strangers_max; /* accepted links that have yet to prove the key; 0 for one for each member */
	const char *rpc_socket; /* where operators' calls from other members go; may be NULL */

	const struct start_values *start_values; /* may be NULL */

	/* ---- Hooks, called on the store's reactor ---- */

	void *context;
	/*
	 * Puts a scheduler's setting in force. `fields` is a JSON object, or NULL if it was deleted. May be
	 * NULL.
	 */
	int (*apply_setting)(void *context, const char *name, const char *fields, struct bb_error *error);
	/* The target has joined, and now turns out to be on the wrong store. It must stop. */
	void (*expel)(void *context, const struct bb_error *why);
};
