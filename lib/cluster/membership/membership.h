/*
 * The envoy: the thread that talks to the other targets, so that no reactor does. It never waits for one.
 *
 *     thread.c    its loop, and its mailbox
 *     stream.c    frames
 *     link.c      a TCP connection to another envoy, on which both have proved the cluster's key
 *     beam.c      a connection over the fabric, for the counts
 *     peers.c     what it knows of each member
 *     entries.c   the ledger, and where each new entry goes
 *     pages.c     where the store keeps them
 *     upgrade.c   the settings that version 0.1.0 left in etcd
 *     identity.c  which cluster this is, and whether another target is of it
 *     gossip.c    choosing the hub, and who is up
 *     rounds.c    the exchange of every λ
 *     relay.c     calls for an operator to other targets
 *     registry.c  etcd, on a thread of its own
 *
 * Unless it says otherwise, all here is for the envoy alone. A lone target has no envoy, and runs entries.c
 * and pages.c on the store's reactor. Either is called the ledger's thread.
 */
#pragma once

#include "cluster/errand.h"
#include "cluster/ledger.h"
#include "cluster/membership/link.h"
#include "cluster/record.h"

/* The keys of the ledger start with these. */
#define KEY_ADDRESS "address/"
#define KEY_STATE "state/"
#define KEY_HEIR "heir/"
#define KEY_STORE "store/"
#define KEY_SETTING "setting/"
#define KEY_START "start/"
#define KEY_QUOTA "quota/"
#define KEY_USER_QUOTA KEY_QUOTA "user/"
#define KEY_DIRECTORY_QUOTA KEY_QUOTA "directory/"

#define KEY_BYTES_MAX 192

#define UNREADABLE_ENTRY "its record is damaged or of a later version; set it again"

static inline const char *
after_prefix(const char *key, const char *prefix)
{
	return strncmp(key, prefix, strlen(prefix)) == 0 ? key + strlen(prefix) : NULL;
}

/* ---- ../join.c ---- */

/* What the envoy is given to start from. It is the envoy's from then on. */
struct briefing {
	struct identity identity;
	bool recorded; /* the store has been in a cluster */
	bool holds_files;
	char *lines; /* of the ledger */
	struct etcd *etcd;
	const char *rpc_socket;
};

extern struct briefing g_briefing;

/* These answer envoy_start(), envoy_join() if it is the `verdict`, and envoy_stop(). */
void join_answer(bool verdict, int status, const struct bb_error *error);
void join_answer_stop(void);

/* ---- thread.c ---- */

/* On the store's reactor. */
int envoy_start(struct bb_error *error);
void envoy_join(void);
void envoy_stop(void);

/* When this turn of its loop began. */
uint64_t envoy_now_ns(void);

/* Sends the store's reactor what has changed, ahead of the caller's next errand. */
void envoy_flush(void);

/* ---- peers.c ---- */

struct peer {
	struct cluster_member member;
	bool listed;   /* in the cluster file */
	bool dirty;    /* the store's reactor has yet to hear */
	uint64_t news; /* the value of peers_news() when it last came up, went down or restarted */
	uint64_t heard_ns;
	struct bond *follower; /* if it follows this target */
	struct link *visit;
	uint64_t visit_due_ns;
	bool visited;	    /* or tried */
	uint32_t complaint; /* a hash of the last that was logged */
	UT_hash_handle hh;
};

/* Takes the members from the store's reactor, which does not change them meanwhile. */
void peers_init(void);

unsigned peers_count(void);
struct peer *peers_at(unsigned index); /* in the order in which they would be the hub */
struct peer *peers_self(void);
struct peer *peers_find(uint32_t shard);

/* NULL if the name is bad, if there is no room, or if another name has its shard. */
struct peer *peers_need(const char *name);

/* Whether `a` is the better hub. */
bool peers_precedes(const struct peer *a, const struct peer *b);

void peers_set_address(struct peer *peer, const union bb_address *address);
void peers_set_state(struct peer *peer, enum cluster_state state, uint32_t successor);

/* `vitals` may be NULL. */
void peers_hear(struct peer *peer, bool up, const struct target_stats *stats);
uint64_t peers_news(void);

/* Logs the line, unless it is the one that was last logged of this peer. */
void peers_complain(struct peer *peer, const char *why);

void peers_flush(void);

/* ---- entries.c ---- */

/* Fails if the ledger is evidently another cluster's. */
int entries_load(char *lines, struct bb_error *error);

/* In its place on a lone target. */
void entries_load_alone(char *lines);

/* Once the start values are known: puts in force the settings that it has loaded. */
void entries_apply_all(bool has_config_file);

void entries_put(const char *key, const char *value);
void entries_put_fields(const char *key, const char *words);

/* Has what the key holds now take effect. */
void entries_apply(const char *key);

/* For the quota of a directory that is gone. */
void entries_let_expire(const char *key);

/* Only on a lone target. */
void entries_forget(const char *key);

void entries_put_own_address(void);

/* Fails if the cluster knows this target by another store. stores.c decides. */
int entries_check_own_store(struct bb_error *error);
int stores_check_own(const struct ledger *ledger, uint64_t wall_clock_ns, struct bb_error *error);

/* `from` is the link that brought them. */
void entries_take(char *lines, const struct link *from);

/* If the lines are `all` that etcd has, it is also given what it lacks. */
void entries_take_from_etcd(char *lines, bool all);

uint64_t entries_digest(void);

/* The lines of all entries, or of the last few that were put here. The caller frees them. */
char *entries_all(void);
char *entries_latest(void);

void entries_tick(void);
void entries_flush(void);

/* ---- pages.c ---- */

/* Any thread. */
unsigned pages_choose(const char *key);

/* The entry is in its page, or if `dirty`, its page is to be written. */
void pages_note(const struct ledger_entry *entry, bool dirty);

/* Sends the store those pages, in the order of their numbers. */
void pages_flush(const struct ledger *ledger);

/* ---- upgrade.c ---- */

/* The lines of entries that came from etcd, in today's form. The caller frees them. */
char *upgrade_lines(const struct ledger *theirs);

/* Once etcd has been given the rules in today's form. */
void upgrade_retire_rules(const struct ledger *theirs);

/* ---- identity.c ---- */

enum intro_flag {
	INTRO_JOINING = 1 << 0,
	INTRO_NEWBORN = 1 << 1, /* it has founded a cluster that nobody has joined yet */
	INTRO_HUB = 1 << 2,
};

struct intro {
	uint64_t cluster;
	uint64_t digest;
	uint32_t founder;
	uint32_t flags;
	char name[CLUSTER_NAME_MAX + 1];
	union bb_address address;
	uint32_t reserved;
	struct target_stats stats;
};

void identity_begin_join(void);
void identity_tick(void);

/* Whether it has found its store to be of this cluster, so that it may write there. */
bool identity_is_admitted(void);

/* Whether there is still reason to look for any other target. */
bool identity_is_seeking(void);

void identity_describe(struct intro *intro);

/* Whether the other is of this cluster, as far as either knows. */
bool identity_meet(const struct intro *other);

/* etcd has answered, with the cluster that it holds, or has failed to. */
void identity_hear_etcd(uint64_t cluster, uint32_t founder);
void identity_miss_etcd(void);

/* Ends the join with a failure, or if that is over, logs why. */
void identity_refuse(const struct bb_error *why);

/* ---- gossip.c ---- */

/* How the envoy stands to the one at the other end of a link. */
struct bond {
	struct link *link;
	struct peer *peer; /* on an accepted link, NULL until it is introduced */
	enum {
		BOND_VISIT,
		BOND_ASKING, /* to follow */
		BOND_HUB,
		BOND_FOLLOWER,
		BOND_PARTING,
	} role;
	bool introduced;
	uint64_t told;	    /* the news that a follower has had */
	unsigned cursor;    /* the next member whose vitals it gets */
	uint64_t their_ns;  /* the other's clock, in its latest beat or roll */
	uint64_t echoed_ns; /* this target's, as the other has last echoed it */
	LIST_ENTRY(bond) entry;

	/* rounds.c's. */
	uint64_t pass;
	struct fabric_address fabric;
	struct beam *beam;
	uint64_t beam_due_ns;
	struct fairshare_spoke *spoke;
};

void gossip_start(void);
void gossip_tick(void);

/* An accepted link whose first frame is an introduction. */
void gossip_adopt(struct link *link);

/* NULL if this target is the hub, of itself at least. */
struct bond *gossip_hub(void);
struct bond *gossip_follower(uint32_t shard);

/* Whether it has the hub's word on who is up, and whether it has tried every member. */
bool gossip_has_roll(void);
bool gossip_has_tried_all(void);

void gossip_spread(const char *lines, const struct link *except);
void gossip_introduce_again(void);
void gossip_note_admission(void);

/* ---- rounds.c ---- */

void rounds_start(void);
void rounds_set_lambda(uint64_t lambda_ms);

/* Returns when it is next due. */
uint64_t rounds_tick(void);

/* On a bond with the hub or with a follower. */
void rounds_receive(struct bond *bond, const struct frame *frame);
void rounds_end_bond(struct bond *bond);

/* Any thread. */
struct rounds_tally {
	_Atomic uint32_t hub;
	_Atomic uint64_t rounds;
	_Atomic uint64_t fabric_messages; /* sent */
	_Atomic uint64_t control_messages;
};

extern struct rounds_tally g_rounds;

/* ---- relay.c ---- */

struct answer {
	uint32_t shard;
	struct relay *relay;
	char *text; /* the JSON-RPC response, or NULL */
	struct bb_error why_not;
};

struct relay {
	struct errand errand;
	char *request; /* JSON-RPC; NULL to have the latest settings take effect */
	uint64_t timeout_ns;
	int (*done)(struct errand *errand); /* on the store's reactor */
	void *context;
	unsigned pending;
	unsigned count;
	struct answer answers[];
};

/* For errand_for_envoy(). */
void relay_begin(struct task *task);

/* An accepted link whose first frame is a call. */
void relay_adopt(struct link *link);

/* ---- registry.c ---- */

int registry_start(struct bb_error *error);
void registry_stop(void);

/* These do nothing under a cluster file. */
void registry_store(const struct ledger_entry *entry);
void registry_set_identity(const struct identity *identity);

/* Any thread. */
bool registry_is_connected(void);
