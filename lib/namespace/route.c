/*
 * Taking a call to the shard that it is for. A target checks every path that it is given and refers what is
 * not its own, so a guess here may be wrong at the cost of a round trip.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "namespace/internal.h"
#include "proto/calls.h"
#include "rpc/server.h"

#define TIMEOUT_NS (60 * BB_NS_PER_SEC)
#define SEARCH_MAX 64

struct ns *
ns_create(struct server *server, struct cluster *cluster, const struct ns_settings *settings)
{
	const char *targets = settings->targets != NULL ? settings->targets : "";
	struct ns *ns = calloc(1, sizeof(*ns) + strlen(targets) + 1);
	struct peer_identity who = settings->who;

	/* A mover may wait minutes for the backing file system, and its source may be removed meanwhile. */
	who.holds_files = true;
	if (ns == NULL || (ns->caller = peer_caller_create(server, &who)) == NULL) {
		free(ns);
		return NULL;
	}
	ns->cluster = cluster;
	ns->env = server->env;
	ns->timeout_ns = settings->timeout_ns ?: TIMEOUT_NS;
	ns->placement = settings->placement;
	memcpy(ns->targets, targets, strlen(targets) + 1);
	return ns;
}

void
ns_cancel(struct ns *ns)
{
	if (ns != NULL) {
		peer_caller_cancel(ns->caller);
	}
}

void
ns_destroy(struct ns *ns)
{
	if (ns != NULL) {
		peer_caller_destroy(ns->caller);
		free(ns);
	}
}

/*
 * When a target dies, every file of a batch or a walk that needs it would wait out the whole timeout, one
 * after another. So once one call has done that, the next fail at once, for as long again.
 */
int
ns_call_shard(struct ns *ns, uint32_t shard, struct peer_call *call)
{
	const struct cluster_member *member = cluster_find(ns->cluster, cluster_current(ns->cluster, shard));
	bool is_hopeless = ns->env->now_ns < ns->hopeless_until_ns && (member == NULL || !member->up);

	ASSERT_ON(ns->env);

	int rc = cluster_call_waiting(ns->cluster, ns->caller, shard, is_hopeless ? 0 : ns->timeout_ns, call);

	if (rc == -EIO && call->reply.length == 0 && !is_hopeless) {
		ns->hopeless_until_ns = ns->env->now_ns + ns->timeout_ns;
	}
	return rc;
}

/* ---- Guessing ---- */

static uint32_t
recall_home(const struct ns *ns, struct bb_top_name name)
{
	return ns->tree_hash == bb_shard_of_name(name.text, name.length) ? ns->tree_home : 0;
}

static void
note_home(struct ns *ns, struct bb_top_name name, uint32_t shard)
{
	ns->tree_hash = bb_shard_of_name(name.text, name.length);
	ns->tree_home = shard;
}

/* The member that is up and whose rank for `name` is the highest below `*rank`, or 0. */
static uint32_t
next_by_rank(const struct ns *ns, struct bb_top_name name, uint64_t *rank)
{
	uint64_t below = *rank;
	uint32_t best = 0;

	*rank = 0;
	for (unsigned i = 0; i < cluster_member_count(ns->cluster); i++) {
		const struct cluster_member *member = cluster_member_at(ns->cluster, i);
		uint64_t own = bb_shard_rank(name.text, name.length, member->shard);

		if (own < below && own >= *rank && member->up && member->state != CLUSTER_RETIRED) {
			*rank = own;
			best = member->shard;
		}
	}
	return best;
}

/*
 * The root knows every tree's home. While the root is down the others are asked instead: a tree that has kept
 * its name is on one of the first that the hash ranks.
 */
static uint32_t
root_or_home(struct ns *ns, struct bb_top_name name)
{
	const struct cluster_member *root = cluster_find(ns->cluster, cluster_root(ns->cluster));
	char text[NAME_MAX + 1];
	uint64_t rank = UINT64_MAX;
	uint32_t shard;

	if (name.length == 0 || name.length > NAME_MAX || (root != NULL && root->up)) {
		return cluster_root(ns->cluster);
	}
	*(char *)mempcpy(text, name.text, name.length) = '\0';
	for (unsigned i = 0; i < SEARCH_MAX && (shard = next_by_rank(ns, name, &rank)) != 0; i++) {
		struct peer_call call = {.request.op = BB_OP_LOCATE, .strings = {text}};

		if (cluster_call(ns->cluster, ns->caller, shard, ns->timeout_ns, &call) == 0) {
			note_home(ns, name, shard);
			return shard;
		}
	}
	return cluster_root(ns->cluster);
}

/* Where one path of a call has got to. */
struct route {
	uint32_t shard;
	struct bb_file base;
	const char *path; /* NULL for an operation that has none */
	char referred[BB_PATH_MAX];
};

static int
begin_route(struct ns *ns, struct route *route, const struct ns_at *at, bool names_entry)
{
	route->shard = at->base != NULL ? at->base->shard : 0;
	route->base = at->base != NULL ? at->base->wire : (struct bb_file){0};
	route->path = at->path != NULL ? at->path : "";
	if (strnlen(route->path, BB_PATH_MAX) == BB_PATH_MAX) {
		return -ENAMETOOLONG;
	}
	if (cluster_self(ns->cluster) == 0 || route->base.ino > BB_ROOT_INO ||
	    (route->base.ino == BB_ROOT_INO && route->path[0] == '\0')) {
		return 0;
	}
	struct bb_top_name name = bb_top_name_of(route->path);

	route->base = (struct bb_file){0};
	if (name.is_last && names_entry) {
		route->shard = cluster_root(ns->cluster);
	} else {
		route->shard = recall_home(ns, name) ?: root_or_home(ns, name);
	}
	return 0;
}

/* ---- Following referrals ---- */

static int
extend_trail(struct ns *ns, struct bb_trail *trail, const char *path)
{
	int64_t pause_ns = bb_trail_extend(trail, path, ns->env->now_ns, ns->timeout_ns);

	if (pause_ns > 0) {
		fiber_sleep(ns->env, (uint64_t)pause_ns);
	}
	return pause_ns < 0 ? (int)pause_ns : 0;
}

/*
 * A referral with no payload means the same request, and one with a payload means that path from the root.
 */
static void
follow(struct ns *ns, struct route *route, const struct peer_call *call)
{
	size_t length = bb_min(call->reply.length - sizeof(call->reply), BB_PATH_MAX - 1);
	uint32_t from = route->shard;

	route->shard = (uint32_t)(call->reply.value >> 32) ?: from;
	if (length == 0 || route->path == NULL) {
		return;
	}
	*(char *)mempcpy(route->referred, call->result.iov_base, length) = '\0';
	route->base = (struct bb_file){0};
	route->path = route->referred;

	struct bb_top_name name = bb_top_name_of(route->path);

	if (route->shard != cluster_root(ns->cluster)) {
		note_home(ns, name, route->shard);
		return;
	}
	if (recall_home(ns, name) == from) {
		note_home(ns, name, 0);
	}
	if (!name.is_last) {
		route->shard = root_or_home(ns, name);
	}
}

/*
 * The call keeps its request id throughout, since it may have taken effect at a target that has since left.
 */
static int
call_along(struct ns *ns, struct route *route, struct peer_call *call)
{
	const struct iovec result = call->result;
	struct bb_trail trail = {0};
	char payload[BB_PATH_MAX];
	int rc;

	/* A referral's path arrives in place of the result, which may have no room for it. */
	if (route->path != NULL && result.iov_len < sizeof(payload)) {
		call->result = (struct iovec){payload, sizeof(payload)};
	}
	for (;;) {
		call->request.file = route->base;
		call->strings[0] = route->path != NULL ? route->path : call->strings[0];
		rc = ns_call_shard(ns, route->shard, call);
		if (rc != -BB_EREFERRED) {
			break;
		}
		follow(ns, route, call);
		rc = extend_trail(ns, &trail, route->path);
		if (rc != 0) {
			break;
		}
	}
	if (rc == 0 && call->result.iov_base == payload && result.iov_len > 0) {
		memcpy(result.iov_base, payload,
		       bb_min(result.iov_len, call->reply.length - sizeof(call->reply)));
	}
	call->result = result;
	route->shard = cluster_current(ns->cluster, route->shard);
	return rc;
}

int
ns_call_file(struct ns *ns, const struct ns_file *file, struct peer_call *call)
{
	struct route route;

	route.shard = file->shard;
	route.base = file->wire;
	route.path = NULL;
	return call_along(ns, &route, call);
}

int
ns_call_at(struct ns *ns, const struct ns_at *at, struct peer_call *call, uint32_t *shard)
{
	struct route route;

	call->request.flags |= at->nofollow ? BB_FLAG_NOFOLLOW : 0;

	int rc = begin_route(ns, &route, at, bb_names_entry(&call->request, 0))
			 ?: call_along(ns, &route, call);

	if (shard != NULL) {
		*shard = route.shard;
	}
	return rc;
}

/* ---- Two paths ---- */

/*
 * Leaves the route at the shard that has the request's path `index`, and with the part that is that shard's.
 */
static int
locate(struct ns *ns, struct route *route, const struct bb_request *request, unsigned index)
{
	struct peer_call call = {
		.request = {.op = BB_OP_LOCATE,
			    .flags = index == 0 ? request->flags & BB_FLAG_NOFOLLOW : 0,
			    .arg.flags = bb_names_entry(request, index) ? BB_LOCATE_ENTRY : 0}};

	return call_along(ns, route, &call);
}

static int
call_both(struct ns *ns, struct route routes[2], struct peer_call *call)
{
	call->request.file = routes[0].base;
	call->arguments = (struct iovec){&routes[1].base, sizeof(routes[1].base)};
	call->strings[0] = routes[0].path;
	call->strings[1] = routes[1].path;
	return ns_call_shard(ns, routes[0].shard, call);
}

int
ns_link_or_rename(struct ns *ns, enum bb_op op, const struct ns_at *from, const struct ns_at *to)
{
	struct peer_call call = {.request = {.op = op, .flags = from->nofollow ? BB_FLAG_NOFOLLOW : 0}};
	struct bb_trail trail = {0};
	struct route routes[2];
	int rc = begin_route(ns, &routes[0], from, bb_names_entry(&call.request, 0));

	rc = rc ?: begin_route(ns, &routes[1], to, bb_names_entry(&call.request, 1));
	if (rc != 0) {
		return rc;
	}
	rc = routes[0].shard == routes[1].shard ? call_both(ns, routes, &call) : -BB_EREFERRED;
	while (rc == -BB_EREFERRED) {
		rc = extend_trail(ns, &trail, NULL);
		rc = rc ?: locate(ns, &routes[0], &call.request, 0);
		rc = rc ?: locate(ns, &routes[1], &call.request, 1);
		if (rc == 0) {
			rc = routes[0].shard == routes[1].shard ? call_both(ns, routes, &call) : -EXDEV;
		}
	}
	return rc;
}
