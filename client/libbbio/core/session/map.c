/* The cluster's map: read from any target that answers, and again when one cannot be reached. */
#include "core/client.h"
#include "core/session/session.h"
#include "core/settings/options.h"

#define SOURCES_MAX (2 * SERVERS_MAX)
#define ASKED_OF_A_KIND 4

/* ---- Reading the map ---- */

static union bb_address
address_of(const struct bb_member *wire)
{
	union bb_address address = {0};

	if (wire->family == AF_INET) {
		address.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(wire->port)};
		memcpy(&address.v4.sin_addr, wire->host, sizeof(address.v4.sin_addr));
	} else if (wire->family == AF_INET6) {
		address.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(wire->port)};
		memcpy(&address.v6.sin6_addr, wire->host, sizeof(address.v6.sin6_addr));
	}
	return address;
}

static void
note_members(struct members *members, const struct bb_member *list, unsigned count, unsigned first)
{
	lock_take(&members->lock);
	for (unsigned i = 0; i < count; i++) {
		struct member *member =
			list[i].shard != 0 ? members_find_or_add(members, list[i].shard, first + i) : NULL;

		if (member == NULL) {
			continue;
		}
		member->address = list[i].family != 0 ? address_of(&list[i]) : member->address;
		member->down = list[i].flags & BB_MEMBER_DOWN;
		/* A removal is final, though a target that is cut off has yet to hear of it. */
		if (list[i].flags & BB_MEMBER_RETIRED) {
			member->successor = list[i].successor;
		}
		if (list[i].flags & BB_MEMBER_ROOT) {
			members->root = list[i].shard;
		}
	}
	lock_drop(&members->lock);
}

/* Over a new session's socket, which it closes if that fails. */
static int
read_map(struct target *target, const struct session *session, uint64_t patience_ns)
{
	struct members *members = &target->client->members;
	const struct bb_reply *reply = NULL;
	unsigned have = 0;
	unsigned count;
	int rc;

	do {
		*control_request_buffer(target) = (struct bb_request){
			.length = sizeof(struct bb_request), .op = BB_OP_MAP, .offset = have};
		rc = control_exchange(target, session->fd, patience_ns, &reply) ?: reply->status;
		count = rc == 0 ? (reply->length - sizeof(*reply)) / sizeof(struct bb_member) : 0;
		note_members(members, count > 0 ? (const void *)(reply + 1) : NULL, count, have);
		have += count;
	} while (count > 0 && have < bb_min(reply->value, BB_MEMBERS_MAX));
	if (rc != 0 || members->root == 0) {
		control_abort(session->fd);
		return bb_fail(&target->message, -EAGAIN, "the target at %s has yet to join its cluster",
			       bb_address_format(&session->address).text);
	}
	members->read_ns = sys_now_ns();
	return 0;
}

static int
resolve_servers(struct target *target)
{
	struct members *members = &target->client->members;
	const char *rest = target->client->options.servers;
	struct servers servers = {0};
	struct bb_host_port server;
	int rc = -EINVAL;

	while (servers.count < SERVERS_MAX && options_next_server(&rest, &server, &target->message) > 0) {
		rc = bb_address_resolve(&server, &servers.each[servers.count], &target->message);
		servers.count += rc == 0;
	}
	lock_take(&members->lock);
	members->servers = servers;
	lock_drop(&members->lock);
	return servers.count > 0 ? 0 : rc == -EAGAIN ? rc : -EIO;
}

/*
 * Those to ask for the map: some members other than this one, and then the servers in the options. They take
 * turns, since one may not yet know what another does.
 */
static unsigned
list_sources(struct target *target, union bb_address sources[SOURCES_MAX])
{
	struct members *members = &target->client->members;
	unsigned turn = members->turn++;
	unsigned count = 0;

	lock_take(&members->lock);
	for (unsigned i = 0; i < members->count && count < SOURCES_MAX - SERVERS_MAX; i++) {
		unsigned index = (turn + i) % members->count;
		const struct member *member = &members->each[index];

		if (members->shards[index] != target->shard && member->address.any.sa_family != 0 &&
		    member->successor == 0 && !member->down) {
			sources[count++] = member->address;
		}
	}
	for (unsigned i = 0; i < members->servers.count; i++) {
		sources[count++] = members->servers.each[i];
	}
	lock_drop(&members->lock);
	return count;
}

/* Opens a session with any target, and reads the map if it has one. */
static int
greet_any(struct target *target, const struct greeting *greeting, uint64_t patience_ns,
	  struct session *session)
{
	union bb_address sources[SOURCES_MAX];
	int rc = target->client->members.servers.count > 0 ? 0 : resolve_servers(target);
	unsigned count = list_sources(target, sources);

	for (unsigned i = 0; i < count; i++) {
		/* One that is silent does not keep the others waiting. */
		uint64_t share_ns = i + 1 < count ? bb_min(patience_ns / count, 2 * PROBE_PATIENCE_NS)
						  : patience_ns / count;

		rc = greeting_send(target, &sources[i], greeting, share_ns, session);
		if (rc == 0 && session->welcome.shard != 0) {
			rc = read_map(target, session, share_ns);
		}
		if (rc != -EAGAIN) {
			break;
		}
	}
	return rc;
}

/* Leaves the target's message as it was. */
static void
refresh(struct target *target)
{
	struct bb_error message = target->message;
	struct session session = {.fd = -1};

	if (greet_any(target, &(struct greeting){0}, SOURCES_MAX * PROBE_PATIENCE_NS / 2, &session) == 0) {
		SYS(close, session.fd);
	}
	target->message = message;
}

bool
map_has_shard(struct bbio *client, uint32_t shard)
{
	if (members_find(&client->members, shard, 0) == NULL) {
		control_lock(&client->first);
		refresh(&client->first);
		control_unlock(&client->first);
	}
	return members_find(&client->members, shard, 0) != NULL;
}

/* ---- Vouching ---- */

/*
 * Reads the map from the member at `address`, if that answers in time. Fails only for want of a descriptor.
 */
static int
ask_member(struct target *target, const union bb_address *address, uint64_t patience_ns)
{
	struct session session = {.fd = -1};
	int rc = greeting_send(target, address, &(struct greeting){0}, patience_ns, &session);

	if (rc == 0 && read_map(target, &session, patience_ns) == 0) {
		SYS(close, session.fd);
	}
	return rc == -EMFILE || rc == -ENFILE ? rc : 0;
}

/*
 * Some of the members that are down in the target's own map, since it is they who could have written it off.
 * And some of the others: the map of a target that has just been continued after a SIGSTOP is out of date.
 */
static unsigned
list_others(struct target *target, union bb_address others[2 * ASKED_OF_A_KIND])
{
	struct members *members = &target->client->members;
	unsigned turn = members->turn++;
	unsigned listed[2] = {0};
	unsigned count = 0;

	lock_take(&members->lock);
	for (unsigned i = 0; i < members->count; i++) {
		unsigned index = (turn + i) % members->count;
		const struct member *member = &members->each[index];

		if (members->shards[index] != target->shard && member->address.any.sa_family != 0 &&
		    member->successor == 0 && listed[member->down]++ < ASKED_OF_A_KIND) {
			others[count++] = member->address;
		}
	}
	lock_drop(&members->lock);
	return count;
}

static bool
is_retired(struct target *target)
{
	return members_successor(target->client, target->shard) != target->shard;
}

static int
ask_others(struct target *target)
{
	union bb_address others[2 * ASKED_OF_A_KIND];
	uint64_t began_ns = sys_clock_ns(CLOCK_BOOTTIME);
	int rc = ask_member(target, &target->session.address, PROBE_PATIENCE_NS);
	unsigned count = list_others(target, others);

	for (unsigned i = 0; i < count && rc == 0 && !is_retired(target); i++) {
		rc = ask_member(target, &others[i], 2 * PROBE_PATIENCE_NS / bb_max(count, 2));
	}
	if (rc == 0 && !is_retired(target)) {
		target->vouched_until_ns = began_ns + BB_VOUCH_NS;
	}
	return rc;
}

int
map_vouch(struct target *target)
{
	control_lock(target);

	struct bb_error message = target->message;
	int rc = map_vouch_flag(target) != 0 || is_retired(target) ? 0 : ask_others(target);

	target->message = message;
	control_unlock(target);
	return is_retired(target) ? -BB_EREFERRED : rc;
}

uint16_t
map_vouch_flag(const struct target *target)
{
	uint64_t until_ns = atomic_load_explicit(&target->vouched_until_ns, memory_order_relaxed);

	return until_ns != 0 && sys_clock_ns(CLOCK_BOOTTIME) < until_ns ? BB_FLAG_VOUCHED : 0;
}

/* ---- Greeting ---- */

/* The first target becomes the member that it turns out to be, unless there is a target for that already. */
static int
greet_first(struct target *target, const struct greeting *greeting, uint64_t patience_ns,
	    struct session *session)
{
	struct members *members = &target->client->members;
	int rc = greet_any(target, greeting, patience_ns, session);

	if (rc != 0) {
		return rc;
	}
	lock_take(&members->lock);

	struct member *member = members_find(members, session->welcome.shard, 0);

	members->alone = session->welcome.shard == 0;
	if (member != NULL && member->target == NULL) {
		target->shard = session->welcome.shard;
		member->target = target;
	}
	const union bb_address listed = member != NULL ? member->address : (union bb_address){0};

	lock_drop(&members->lock);
	if (listed.any.sa_family == 0 || listener_suits(&session->address, &listed)) {
		return 0;
	}
	/*
	 * A process on a member's node has reached it by loopback, say. The other members could not probe the
	 * process there, so it starts again with the address that they use.
	 */
	control_abort(session->fd);
	return greeting_send(target, &listed, greeting, patience_ns, session);
}

static int
greet_member(struct target *target, const struct member *member, const struct greeting *greeting,
	     uint64_t patience_ns, struct session *session)
{
	lock_take(&target->client->members.lock);

	union bb_address address = member->address;

	lock_drop(&target->client->members.lock);
	if (member->successor != 0) {
		return -BB_EREFERRED;
	}
	if (address.any.sa_family == 0) {
		return bb_fail(&target->message, -EAGAIN,
			       "none of the targets at %s says where the one that has this file is",
			       target->client->options.servers);
	}
	int rc = greeting_send(target, &address, greeting, patience_ns, session);

	if (rc == 0 && session->welcome.shard != target->shard) {
		control_abort(session->fd);
		return bb_fail(&target->message, -EAGAIN,
			       "the target at %s is not the one that the cluster lists there",
			       bb_address_format(&address).text);
	}
	return rc;
}

int
map_greet(struct target *target, const struct greeting *greeting, uint64_t patience_ns,
	  struct session *session)
{
	struct members *members = &target->client->members;

	if (target->shard == 0) {
		return greet_first(target, greeting, patience_ns, session);
	}
	const struct member *member = members_find(members, target->shard, 0);

	if (member->address.any.sa_family == 0 && member->successor == 0) {
		refresh(target);
	}
	int rc = greet_member(target, member, greeting, patience_ns, session);

	/* It may have moved, or been retired. */
	if (rc == -EAGAIN && sys_now_ns() - members->read_ns >= MAP_FRESH_NS) {
		refresh(target);
	}
	return rc;
}
