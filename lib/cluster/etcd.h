/*
 * One cluster's keys in etcd, through its v3 JSON gateway. They lie under /bbtarget/NAME/, and are named here
 * without that. Every call blocks, for a few seconds at most. A connection belongs to one thread.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "util/error.h"

/* What members keep there: "HOST:PORT INCARNATION" under a lease while they run, and the ledger. */
#define ETCD_RUNNING "running/"
#define ETCD_LEDGER "ledger/"

/* Files of PEM. Any of them, or the scheme etcds://, turns TLS on. */
struct etcd_tls {
	const char *ca;
	const char *cert;
	const char *key;
};

struct etcd;

static inline bool
etcd_is_address(const char *text)
{
	return strncmp(text, "etcd://", 7) == 0 || strncmp(text, "etcds://", 8) == 0;
}

/* `address` is etcd://HOST:PORT[,HOST:PORT...]/NAME. Nothing is sent yet. `tls`'s paths must outlast it. */
int etcd_open(const char *address, const struct etcd_tls *tls, struct etcd **etcd, struct bb_error *error);
void etcd_close(struct etcd *etcd);

const char *etcd_cluster_name(const struct etcd *etcd);

/* Any thread. Ends a wait. */
void etcd_wake(struct etcd *etcd);

/* Any thread. The call in progress fails within a moment, and later ones get no longer. */
void etcd_hurry(struct etcd *etcd);

typedef void (*etcd_pair_fn)(void *context, const char *key, const char *value);

/* Visits the keys that start with `prefix`, which ends in a slash and is left out of them. */
int etcd_list(struct etcd *etcd, const char *prefix, etcd_pair_fn each, void *context, int64_t *revision,
	      struct bb_error *error);

/* From then on, etcd_wait() visits those that are written after `revision`. It replaces an earlier watch. */
int etcd_watch(struct etcd *etcd, const char *prefix, int64_t revision, struct bb_error *error);

/* Fails if the watch has ended. */
int etcd_wait(struct etcd *etcd, int timeout_ms, etcd_pair_fn each, void *context, struct bb_error *error);

struct etcd_pair {
	const char *key;
	const char *value;
	int64_t lease; /* or 0 */
};

int etcd_put(struct etcd *etcd, const struct etcd_pair *pair, struct bb_error *error);

/* Writes the key unless it exists. `held` gets the value that it has afterwards, for the caller to free. */
int etcd_claim(struct etcd *etcd, const struct etcd_pair *pair, char **held, struct bb_error *error);

#define ETCD_RAISE_MAX 32

/* Writes each key that is missing, or whose value sorts before the new one. */
int etcd_raise(struct etcd *etcd, const struct etcd_pair *pairs, size_t count, struct bb_error *error);

int etcd_grant(struct etcd *etcd, int64_t ttl_sec, int64_t *lease, struct bb_error *error);
int etcd_renew(struct etcd *etcd, int64_t lease, struct bb_error *error);
int etcd_revoke(struct etcd *etcd, int64_t lease, struct bb_error *error);
