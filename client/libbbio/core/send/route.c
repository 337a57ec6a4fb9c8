/*
 * Finding the shard that a call is for. A target checks every path that it is given and refers what is not
 * its own, so a guess here may be wrong at the cost of a round trip.
 */
#include <linux/limits.h>

#include "core/client.h"
#include "core/request/outage.h"
#include "core/send/route.h"
#include "core/session/session.h"
#include "proto/calls.h"

#define SEARCH_MAX 64

int
route_discover(struct bbio *client)
{
	struct target *first = &client->first;
	struct outage outage = {0};

	while (!client->members.alone && client->members.root == 0) {
		uint64_t began_ns = sys_now_ns();

		control_lock(first);

		int rc = session_ensure(first, outage_patience_ns(first, &outage));

		if (rc == 0 && first->session.welcome.shard != first->shard) {
			session_abandon(first);
		}
		control_unlock(first);
		if (rc == 0) {
			outage_end(first, &outage);
			break;
		}
		rc = outage_note(first, &outage, rc, began_ns);
		if (rc != 0) {
			return rc;
		}
		sys_sleep_until(outage.retry_ns);
	}
	return 0;
}

/* ---- Homes ---- */

static uint32_t
recall_home(struct bbio *client, struct bb_top_name name)
{
	uint32_t hash = bb_shard_of_name(name.text, name.length);
	uint64_t entry = atomic_load_explicit(&client->members.homes[hash % HOMES_MAX], memory_order_relaxed);

	return entry >> 32 == hash ? (uint32_t)entry : 0;
}

static void
note_home(struct bbio *client, struct bb_top_name name, uint32_t shard)
{
	uint32_t hash = bb_shard_of_name(name.text, name.length);

	client->members.homes[hash % HOMES_MAX] = (uint64_t)hash << 32 | shard;
}

static bool
answers(struct bbio *client, uint32_t shard)
{
	struct target *target = members_target(client, shard);

	return target != NULL && session_probe(target);
}

/* The shard whose rank for `name` is the highest below `*rank`, or 0. */
static uint32_t
next_by_rank(struct bbio *client, struct bb_top_name name, uint64_t *rank)
{
	uint64_t below = *rank;
	uint32_t best = 0;

	*rank = 0;
	for (unsigned i = 0; i < client->members.count; i++) {
		uint64_t own = bb_shard_rank(name.text, name.length, client->members.shards[i]);

		if (own < below && own >= *rank && client->members.each[i].successor == 0) {
			*rank = own;
			best = client->members.shards[i];
		}
	}
	return best;
}

static bool
is_home(struct bbio *client, uint32_t shard, struct bb_top_name name)
{
	struct call call = {.request.op = BB_OP_LOCATE,
			    .parts = {{(void *)name.text, name.length}, {"", 1}},
			    .part_count = 2};

	return send_call(client, shard, &call) == 0;
}

/*
 * The root, unless it is away and another shard will do: the home of `name`, or any for an empty one. A tree
 * that has kept its name is on one of the first that the hash ranks.
 */
static uint32_t
root_or_substitute(struct bbio *client, struct bb_top_name name)
{
	uint32_t root = client->members.root;
	uint64_t rank = UINT64_MAX;
	uint32_t shard;

	if (answers(client, root)) {
		return root;
	}
	for (unsigned i = 0; i < SEARCH_MAX && (shard = next_by_rank(client, name, &rank)) != 0; i++) {
		if (shard != root && answers(client, shard) &&
		    (name.length == 0 || is_home(client, shard, name))) {
			note_home(client, name, shard);
			return shard;
		}
	}
	return root;
}

/* ---- One path ---- */

static struct bb_file *
base_of(struct call *call, unsigned index)
{
	return index == 0 ? &call->request.file : &call->second_base;
}

static uint32_t
guess(struct bbio *client, struct call *call, unsigned index)
{
	struct bb_file *base = base_of(call, index);
	const char *path = call->paths[index] != NULL ? call->paths[index]->iov_base : NULL;

	if (base->ino > BB_ROOT_INO || (base->ino == BB_ROOT_INO && (path == NULL || path[0] == '\0'))) {
		return members_successor(client, call->shards[index]);
	}
	if (path == NULL) {
		return root_or_substitute(client, bb_top_name_of(""));
	}
	struct bb_top_name name = bb_top_name_of(path);

	*base = (struct bb_file){0};
	if (name.length == 0 || name.length > NAME_MAX ||
	    (name.is_last && bb_names_entry(&call->request, index))) {
		return members_successor(client, client->members.root);
	}
	return members_successor(client, recall_home(client, name) ?: root_or_substitute(client, name));
}

/* Returns the shard to go on at. */
static uint32_t
follow(struct bbio *client, struct call *call, uint32_t from)
{
	uint32_t shard = (uint32_t)(call->reply.value >> 32);

	/* With no reply, it was the map that said that the shard has a successor. */
	if (call->reply.length <= sizeof(call->reply) || call->paths[0] == NULL) {
		return shard ?: from;
	}
	struct bb_top_name name = bb_top_name_of(call->referral);

	call->request.file = (struct bb_file){0};
	*call->paths[0] = (struct iovec){call->referral, strlen(call->referral) + 1};
	if (shard != client->members.root) {
		note_home(client, name, shard);
		return shard;
	}
	if (recall_home(client, name) == from) {
		note_home(client, name, 0);
	}
	return name.length > 0 && !name.is_last ? root_or_substitute(client, name) : shard;
}

static int
extend_trail(struct bbio *client, struct bb_trail *trail, const struct iovec *path)
{
	uint64_t now_ns = sys_now_ns();
	int64_t pause_ns = bb_trail_extend(trail, path != NULL ? path->iov_base : NULL, now_ns,
					   client->options.timeout_ns);

	if (pause_ns > 0) {
		sys_sleep_until(now_ns + (uint64_t)pause_ns);
	}
	return pause_ns < 0 ? (int)pause_ns : 0;
}

/* `rest` holds the path from then on, if the call is referred. */
static int
route_one(struct bbio *client, struct call *call, char rest[BB_PATH_MAX])
{
	uint32_t shard = guess(client, call, 0);
	struct bb_trail trail = {0};
	int rc;

	call->referral = rest;
	while ((rc = send_call(client, shard, call)) == -BB_EREFERRED) {
		shard = follow(client, call, shard);
		rc = extend_trail(client, &trail, call->paths[0]);
		if (rc != 0) {
			break;
		}
	}
	call->shards[0] = members_successor(client, shard);
	return rc;
}

/* ---- Two paths ---- */

/* Leaves the call with the path's shard, and with what of the path is that shard's. */
static int
locate(struct bbio *client, struct call *call, unsigned index, char rest[BB_PATH_MAX])
{
	struct call question = {
		.request = {.op = BB_OP_LOCATE,
			    .flags = index == 0 ? call->request.flags : 0,
			    .file = *base_of(call, index),
			    .arg.flags = bb_names_entry(&call->request, index) ? BB_LOCATE_ENTRY : 0},
		.parts = {*call->paths[index]},
		.part_count = 1,
		.paths = {question.parts},
		.shards = {call->shards[index]},
		.escapes = {call->escapes[index]},
	};
	int rc = route_one(client, &question, rest);

	*base_of(call, index) = question.request.file;
	*call->paths[index] = question.parts[0];
	call->shards[index] = question.shards[0];
	return rc;
}

static int
route_two(struct bbio *client, struct call *call)
{
	char rests[2][BB_PATH_MAX];
	uint32_t apart[2] = {0};
	uint32_t shard = guess(client, call, 0);
	int rc = shard == guess(client, call, 1) ? send_call(client, shard, call) : -BB_EREFERRED;

	for (struct bb_trail trail = {0}; rc == -BB_EREFERRED;) {
		rc = extend_trail(client, &trail, NULL);
		rc = rc ?: locate(client, call, 0, rests[0]);
		rc = rc ?: locate(client, call, 1, rests[1]);
		if (rc != 0) {
			break;
		}
		if (call->shards[0] == call->shards[1]) {
			rc = send_call(client, call->shards[0], call);
			continue;
		}
		/*
		 * A drain or a rename may have given a tree another home between the two questions. So the
		 * paths are on different shards only if asking again gives the same two.
		 */
		rc = memcmp(apart, call->shards, sizeof(apart)) == 0 ? -EXDEV : -BB_EREFERRED;
		memcpy(apart, call->shards, sizeof(apart));
	}
	return rc;
}

static int
route_in_cluster(struct bbio *client, struct call *call)
{
	char rest[BB_PATH_MAX];

	return call->paths[1] != NULL ? route_two(client, call) : route_one(client, call, rest);
}

int
route_call(struct bbio *client, struct call *call)
{
	/* A file says where it is, so its calls need no more than its own target. */
	int rc = call->shards[0] != 0 && call->paths[0] == NULL ? 0 : route_discover(client);

	if (rc == 0 && client->members.alone) {
		rc = send_call(client, 0, call);
		call->shards[0] = 0;
		/* It may have been started again as one of a cluster. */
		if (rc != -BB_EREFERRED) {
			return rc;
		}
		rc = 0;
	}
	return rc ?: route_in_cluster(client, call);
}
