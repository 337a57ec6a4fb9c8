/*
 * A client: what a target keeps for one process, which is its open files and its locks. It lasts as long as
 * the process does. Its sessions do not: an outage or a restart ends them, and the next one finds the client
 * again by the process's key. In between the client is absent, and a probe watches for the process's end.
 *
 *     client.c    its life
 *     probe.c     whether an absent client's process lives
 *     records.c   its copy in the store
 *     restore.c   bringing it back from that copy, after a restart or on a drained target's successor
 *
 * ops/files.c and ops/locks.c have what it holds. All is on the store's reactor.
 */
#pragma once

#include "meta/clients/locks.h"
#include "meta/clients/probe.h"
#include "meta/clients/records.h"
#include "util/hash.h"

struct call;
struct session;

struct clients {
	struct env *env;
	struct store *store;
	struct server *server;
	struct cluster *cluster;
};

struct client {
	uint64_t id; /* 0 if it gave no key, and so ends with its session */
	UT_hash_handle hh;
	/*
	 * Random, and kept through a restart. A process that is told another knows that it has lost its *
	 * locks.
	 */
	uint32_t incarnation;
	uint32_t job_crc;
	bool restored;
	bool ended;
	LIST_HEAD(, session) sessions; /* with those that have ended and are not yet freed */
	struct probe probe;
	uint64_t record;
	struct file_use *files;
	struct lock_holder locks;
};

/* The id of the client that a process with this key has, as this user. 0 for a key of 0. */
uint64_t client_id(struct clients *clients, uint64_t key, uint32_t uid);

struct client *client_find(struct clients *clients, uint64_t id);

/* NULL if memory is short, or there are too many. Follow it with client_attach() or client_review(). */
struct client *client_find_or_make(struct clients *clients, uint64_t id);

void client_attach(struct clients *clients, struct client *client, struct session *session);

/* Call it when a session has ended. With none left, the client is probed, or ends if it holds nothing. */
void client_review(struct clients *clients, struct client *client);

/* An ended session is about to be freed. */
void client_detach(struct clients *clients, struct client *client, struct session *session);

/* Its files and locks go at once, and its sessions end. It may be freed. */
void client_end(struct clients *clients, struct client *client);

/* Ends the clients of a job, or all for NULL. Returns how many. */
unsigned clients_end(const char *job_id);

struct record client_record(const struct client *client);

/* `visit` may end the client that it is given. */
void clients_each(void (*visit)(struct client *client, void *context), void *context);

unsigned clients_absent_count(struct clients *clients);

/* After a SETLK or a CLOSE has been carried out with `status`. Returns that, or OP_PENDING. */
int answer_when_recorded(struct clients *clients, struct call *call, int status,
			 uint64_t change_count_before);
