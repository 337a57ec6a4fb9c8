/* The table of members, and the target that the client keeps for each. Nothing here waits or sends. */
#include "core/client.h"

struct member *
members_find(struct members *members, uint32_t shard, unsigned likely)
{
	unsigned count = members->count;

	if (likely < count && members->shards[likely] == shard) {
		return &members->each[likely];
	}
	for (unsigned i = 0; i < count; i++) {
		if (atomic_load_explicit(&members->shards[i], memory_order_relaxed) == shard) {
			return &members->each[i];
		}
	}
	return NULL;
}

struct member *
members_find_or_add(struct members *members, uint32_t shard, unsigned likely)
{
	struct member *member = members_find(members, shard, likely);

	if (member != NULL || members->count == BB_MEMBERS_MAX) {
		return member;
	}
	members->shards[members->count] = shard;
	return &members->each[members->count++];
}

uint32_t
members_successor(struct bbio *client, uint32_t shard)
{
	const struct member *member;

	for (unsigned hops = 0; shard != 0 && hops < client->members.count; hops++) {
		member = members_find(&client->members, shard, 0);
		if (member == NULL || member->successor == 0) {
			break;
		}
		shard = member->successor;
	}
	return shard;
}

static struct target *
make_target(struct bbio *client, uint32_t shard)
{
	lock_take(&client->members.lock);

	struct member *member = members_find_or_add(&client->members, shard, 0);
	struct target *target = member != NULL ? member->target : NULL;

	if (member != NULL && target == NULL && (target = sys_alloc(sizeof(*target))) != NULL) {
		target->client = client;
		target->shard = shard;
		target->session.fd = -1;
		member->target = target;
	}
	lock_drop(&client->members.lock);
	return target;
}

struct target *
members_target(struct bbio *client, uint32_t shard)
{
	if (shard == 0) {
		return &client->first;
	}
	struct member *member = members_find(&client->members, shard, 0);

	if (member != NULL && member->successor != 0) {
		shard = members_successor(client, shard);
		member = members_find(&client->members, shard, 0);
	}
	return member != NULL && member->target != NULL ? member->target : make_target(client, shard);
}

struct target *
members_next_target(struct bbio *client, unsigned *cursor)
{
	if ((*cursor)++ == 0) {
		return &client->first;
	}
	for (; *cursor - 2 < client->members.count; ++*cursor) {
		struct target *target = client->members.each[*cursor - 2].target;

		if (target != NULL && target != &client->first) {
			return target;
		}
	}
	return NULL;
}

bool
members_is_down(struct bbio *client, uint32_t shard)
{
	const struct member *member = members_find(&client->members, shard, 0);

	return member != NULL && member->down && sys_now_ns() - client->members.read_ns < MAP_FRESH_NS;
}

struct target *
members_adopt(struct bbio *client, const struct session *session)
{
	struct target *target = members_target(client, session->welcome.shard);
	struct member *member = members_find(&client->members, session->welcome.shard, 0);

	if (member != NULL) {
		member->address = session->address;
	}
	client->members.alone = session->welcome.shard == 0;
	return target != NULL && target->shard == session->welcome.shard ? target : NULL;
}

void
members_destroy(struct bbio *client)
{
	struct target *target;

	for (unsigned cursor = 0; (target = members_next_target(client, &cursor)) != NULL;) {
		hooks_close_descriptor(target->session.fd);
		if (target != &client->first) {
			SYS(munmap, target, sizeof(*target));
		}
	}
}
