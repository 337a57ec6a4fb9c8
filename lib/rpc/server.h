/*
 * A target's server: its reactors, and the sessions whose requests they move. On the store's reactor, unless
 * it says otherwise. README.md has the way of a request.
 */
#pragma once

#include "env/fiber.h"
#include "fairshare/fairshare.h"
#include "rpc/backend.h"
#include "rpc/key.h"
#include "rpc/reactor.h"
#include "store/store.h"

struct server_config {
	/*
	 * Clients prove their user by MUNGE, on a network that others may read. So whatever the target signs
	 * for a session is good only for that user, and the session's key admits no fabric connection.
	 */
	bool binds_to_user;
	const char *fabric;	      /* PROVIDER[:DOMAIN] for reaching other targets, or NULL for theirs */
	unsigned buffers_per_reactor; /* at least 8; 0 for the usual number */
	/*
	 * Replaces the numbers in `user` and `group` by their names, if they have any. It may block, and be
	 * NULL.
	 */
	void (*look_up_names)(uint32_t uid, uint32_t gid, char user[FAIRSHARE_NAME_MAX + 1],
			      char group[FAIRSHARE_NAME_MAX + 1]);
};

struct server {
	/* ---- Any thread, once the reactors have started ---- */
	struct env *env;
	struct store *store;
	struct backend *backend;
	struct server_config config;
	uint32_t shard; /* these two are set by lib/cluster as it is created */
	struct peer_key key;
	struct fairshare *fairshare;	 /* these three are NULL until server_open() */
	struct fairshare_device *device; /* all the drives, as the scheduler sees them */
	struct fabric_listener *listener;
	struct reactor **reactors; /* the first is the store's */
	unsigned reactor_count;
	_Atomic bool wants_zero_copies_back;

	/* ---- This library's own ---- */
	struct {
		struct session *live;
		unsigned count;		 /* with those that have ended and are not yet freed */
		unsigned operator_count; /* among the live ones */
		uint64_t next_id;
		struct condition one_freed;
	} sessions;
	struct {
		TAILQ_HEAD(, buffer) under_way;
		TAILQ_HEAD(, buffer) held_back;
		unsigned resent_count; /* among those under way */
	} changes;
	struct request_list waiting; /* in any wait queue */
	struct timer waiting_timer;
	struct run *runs;
	struct bb_pool zero_copies;
	struct {
		struct env *thread; /* NULL until it is first needed */
		bool is_stopped;
		LIST_HEAD(, remote) remotes; /* the thread's own */
	} peers;
};

/* It reads no clock. NULL if memory is short. */
struct server *server_create(struct store *store, struct backend *backend,
			     const struct server_config *config);

/* After its reactors have stopped. */
void server_destroy(struct server *server);

/*
 * Before any has started. The reactor is the caller's, and the first must be on the store's env. 0 or
 * -ENOMEM.
 */
int server_add_reactor(struct server *server, struct reactor *reactor, struct env *env);

/* Before the reactors start. Repeating it is harmless. The caller ticks the scheduler. 0 or -ENOMEM. */
int server_open(struct server *server, struct fairshare *fairshare, struct fabric_listener *listener);

/* After they have stopped. */
void server_close(struct server *server);

static inline struct reactor *
store_reactor(const struct server *server)
{
	return server->reactors[0];
}

/* A client is told how many reactors take fabric connections, and asks for one by its place among those. */
unsigned server_accepting_count(const struct server *server);

/* Any `place` is good, since the client may have been told another number. */
struct reactor *server_accepting_reactor(const struct server *server, uint32_t place);

/*
 * At least one reactor must take connections. Those of one that stops doing so are made anew on the others.
 */
void server_set_accepting(struct reactor *reactor, bool is_accepting);
