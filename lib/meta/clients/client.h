/*
 * A client: what a target keeps for one process, which is its open files and its locks. It lasts as long as
 * the process does. Its sessions do not: an outage or a restart ends them, and the next one finds the client
 * again by the process's key. In between the client is absent, and a probe watches for the process's end.
 *
 * All of this folder is on the store's reactor. README.md says what each file does.
 */
#pragma once

#include "meta/clients/evictions.h"
#include "meta/clients/locks.h"
#include "meta/clients/open_files.h"
#include "meta/clients/probe.h"
#include "meta/clients/records.h"
#include "util/hash.h"

struct cluster;
struct server;

struct client {
	struct clients *clients;
	uint64_t id; /* 0 if it gave no key, and so ends with its session */
	UT_hash_handle hh;
	/* Random, and kept through a restart. A process that is told another knows that it has lost its
	 * locks. */
	uint32_t incarnation;
	uint32_t job_crc;
	bool restored; /* from its record */
	bool ended;
	LIST_HEAD(, session) sessions; /* with those that have ended and are not yet freed */
	struct probe probe;
	uint64_t record;
	struct file_use *files;
	struct lock_owner locks;
};

struct clients {
	struct env *env;
	struct store *store; /* never mounted on an I/O node, which so keeps no records */
	struct server *server;
	struct cluster *cluster;

	struct client *by_id;
	struct file_table files;
	struct lock_table locks;
	struct records records;
	struct probes probes; /* one runs for each absent client */
	struct evictions evictions;
};

/* Set `files.hooks` before the start. NULL if memory is short. */
struct clients *clients_create(struct server *server, struct cluster *cluster);

/* Once all its clients have ended, as they have after clients_stop(). */
void clients_destroy(struct clients *clients);

/* ---- A client's sessions, for the server's hooks ---- */

/*
 * Gives a new session its client. A forked child inherits its parent's open files, so it is told to try again
 * while this target `is_handing_over` its files to a successor, which has been sent the list already.
 */
int clients_attach(struct clients *clients, struct session *session, const struct bb_hello *hello,
		   bool is_handing_over, struct bb_error *why);

/* Call it when a session has ended. With none left, the client is probed, or ends if it holds nothing. */
void client_review(struct client *client);

/* An ended session is about to be freed. */
void client_detach(struct session *session);

/* Its files and locks go at once, and its sessions end. It may be freed. */
void client_end(struct client *client);

/* Ends the clients of a job, be they absent or not. Returns how many. */
unsigned clients_end_job(struct clients *clients, const char *job_id);

/* ---- For the rest of this folder ---- */

struct client *client_find(struct clients *clients, uint64_t id);

/* NULL if memory is short, or there are too many. One that gets no session must be given to client_review().
 */
struct client *client_find_or_make(struct clients *clients, uint64_t id);

static inline struct record
client_record(const struct client *client)
{
	return (struct record){RECORD_VERSION, RECORD_OF_CLIENT, client->id,
			       .client = {client->probe.listener, client->incarnation, client->job_crc}};
}
