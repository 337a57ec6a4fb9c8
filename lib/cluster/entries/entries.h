/*
 * This target's copy of the ledger. Each entry that is news takes effect here, and goes on to the other
 * links, to etcd and to the store. On the ledger's thread, but for the first two.
 */
#pragma once

#include "cluster/entries/keys.h"
#include "cluster/membership/state.h"

/*
 * On a fiber of the store's reactor, before cluster_stop(): has the ledger's thread call `run`, and waits
 * until the inbox has handled all that came of it. Returns what `run` did.
 */
int entries_call(struct cluster *cluster, int (*run)(struct membership *membership, void *argument),
		 void *argument);

/* The same for a `run` that changes nothing. It does not wait for the inbox. */
int entries_peek(struct cluster *cluster, int (*run)(struct membership *membership, void *argument),
		 void *argument);

/* Takes the lines that the store has kept. Fails if they are evidently another cluster's. */
int entries_load(struct membership *membership, char *lines, struct bb_error *error);

void entries_destroy(struct entries *entries);

/* Posts to the inbox what has changed, of the members and of the pages. */
void entries_flush(struct membership *membership);

/* ---- Changes that are made here ---- */

void entries_put(struct membership *membership, const char *key, const char *value);
void entries_put_fields(struct membership *membership, const char *key, const char *words);

/* Keeps the value, but has all the copies drop it after some days. */
void entries_let_expire(struct membership *membership, const char *key, unsigned days);

/* Only on a lone target. */
void entries_forget(struct membership *membership, const char *key);

/* The lines of the last few entries that were put here. The caller frees them. */
char *entries_latest(const struct entries *entries);

/* ---- Other copies' lines, which these cut up ---- */

/* `from` is the link that brought them, or NULL. */
void entries_take(struct membership *membership, char *lines, const struct link *from);

/* If the lines are `all` that etcd has, it is also given what it lacks. */
void entries_take_from_etcd(struct membership *membership, char *lines, bool all);
