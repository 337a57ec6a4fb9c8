#include "cluster/members.h"

#include <stdio.h>
#include <string.h>

#include "cluster/context.h"
#include "rpc/call.h"

const char *const cluster_state_names[] = {"active", "draining", "retired", NULL};

/* The bucket that has the shard, or the empty one in which it belongs. */
static unsigned
bucket_of(const struct members *members, uint32_t shard)
{
	unsigned bucket = shard % MEMBER_BUCKETS;

	while (members->by_shard[bucket] != 0 && members->at[members->by_shard[bucket] - 1].shard != shard) {
		bucket = (bucket + 1) % MEMBER_BUCKETS;
	}
	return bucket;
}

static uint32_t
shard_of(const char *name, size_t length)
{
	return length > 0 ? bb_shard_of_name(name, length) : 0;
}

/* The membership thread has refused a name too many, and one that has another's shard. */
static struct cluster_member *
find_or_add(struct members *members, const char *name)
{
	uint32_t shard = shard_of(name, strlen(name));
	uint16_t *bucket = &members->by_shard[bucket_of(members, shard)];

	if (*bucket == 0) {
		assert(members->count < BB_MEMBERS_MAX);

		struct cluster_member *member = &members->at[members->count++];

		member->shard = shard;
		snprintf(member->name, sizeof(member->name), "%s", name);
		*bucket = (uint16_t)members->count;
	}
	assert(strcmp(members->at[*bucket - 1].name, name) == 0);
	return &members->at[*bucket - 1];
}

void
members_init(struct cluster *cluster)
{
	const struct cluster_config *config = &cluster->config;
	struct cluster_member *self =
		find_or_add(&cluster->members, config->name != NULL ? config->name : "");

	for (unsigned i = 0; i < config->seed_count; i++) {
		find_or_add(&cluster->members, config->seeds[i].name)->address = config->seeds[i].address;
	}
	self->up = true;
	self->address = config->address;
	cluster->members.self = self->shard;
}

void
members_set_founder(struct cluster *cluster, uint32_t shard)
{
	cluster->members.founder = shard;
	cluster->members.root = cluster_current(cluster, shard);
}

void
members_update(struct cluster *cluster, const struct cluster_member *news)
{
	struct members *members = &cluster->members;
	bool is_new = cluster_find(cluster, news->shard) == NULL;
	struct cluster_member *member = find_or_add(members, news->name);
	bool is_notable = is_new || member->up != news->up || member->state != news->state ||
			  member->stats.boot != news->stats.boot ||
			  member->stats.health != news->stats.health;

	ASSERT_ON(cluster->env);
	if (member->up && !news->up && news->state != CLUSTER_RETIRED) {
		env_log(cluster->env, "the target %s is down, or cut off", member->name);
	}
	*member = *news;
	members->root = cluster_current(cluster, members->founder);
	if (!is_notable) {
		return;
	}
	for (struct cluster_watcher *watcher = LIST_FIRST(&members->watchers), *next; watcher != NULL;
	     watcher = next) {
		next = LIST_NEXT(watcher, link);
		watcher->changed(watcher, member);
	}
}

uint32_t
cluster_self(const struct cluster *cluster)
{
	return cluster->members.self;
}

uint32_t
cluster_root(const struct cluster *cluster)
{
	return cluster->members.root;
}

unsigned
cluster_member_count(const struct cluster *cluster)
{
	return cluster->members.count;
}

const struct cluster_member *
cluster_member_at(const struct cluster *cluster, unsigned index)
{
	assert(index < cluster->members.count);
	return &cluster->members.at[index];
}

const struct cluster_member *
cluster_find(const struct cluster *cluster, uint32_t shard)
{
	unsigned number = cluster->members.by_shard[bucket_of(&cluster->members, shard)];

	return number != 0 ? &cluster->members.at[number - 1] : NULL;
}

const struct cluster_member *
cluster_find_name(const struct cluster *cluster, const char *name, size_t length)
{
	const struct cluster_member *member = cluster_find(cluster, shard_of(name, length));

	if (member == NULL || strlen(member->name) != length || memcmp(member->name, name, length) != 0) {
		return NULL;
	}
	return member;
}

/* Two targets that were cut off could each have written the other off, so the walk is bounded. */
uint32_t
cluster_current(const struct cluster *cluster, uint32_t shard)
{
	for (unsigned steps = 0; steps < cluster->members.count; steps++) {
		const struct cluster_member *member = cluster_find(cluster, shard);

		if (member == NULL || member->state != CLUSTER_RETIRED) {
			break;
		}
		shard = member->successor;
	}
	return shard;
}

void
cluster_watch(struct cluster *cluster, struct cluster_watcher *watcher)
{
	LIST_INSERT_HEAD(&cluster->members.watchers, watcher, link);
}

void
cluster_unwatch(struct cluster *cluster, struct cluster_watcher *watcher)
{
	ASSERT_ON(cluster->env);
	LIST_REMOVE(watcher, link);
}

static struct bb_member
describe(const struct cluster *cluster, const struct cluster_member *member)
{
	const union bb_address *address = &member->address;
	struct bb_member record = {
		.shard = member->shard,
		.flags = (member->shard == cluster->members.root ? BB_MEMBER_ROOT : 0) |
			 (member->up ? 0 : BB_MEMBER_DOWN) |
			 (member->state == CLUSTER_DRAINING ? BB_MEMBER_DRAINING : 0),
	};

	if (member->state == CLUSTER_RETIRED) {
		record.flags |= BB_MEMBER_RETIRED;
		record.successor = cluster_current(cluster, member->shard);
		return record;
	}
	record.family = address->any.sa_family;
	record.port = ntohs(address->v4.sin_port);
	if (record.family == AF_INET) {
		memcpy(record.host, &address->v4.sin_addr, sizeof(address->v4.sin_addr));
	} else {
		memcpy(record.host, &address->v6.sin6_addr, sizeof(record.host));
	}
	return record;
}

/* A lone target lists none. */
int
op_map(struct cluster *cluster, struct call *call)
{
	struct bb_member *records = call->result;
	uint64_t total = cluster_is_alone(cluster) ? 0 : cluster->members.count;
	uint64_t first = bb_min(call->wire->offset, total);
	uint64_t room = bb_min(call->wire->size ?: BB_INLINE_READ_MAX, BB_INLINE_READ_MAX) / sizeof(*records);
	uint64_t count = bb_min(total - first, room);

	for (uint64_t i = 0; i < count; i++) {
		records[i] = describe(cluster, &cluster->members.at[first + i]);
	}
	call->request->reply.value = total;
	request_set_result(call->request, count * sizeof(*records));
	return 0;
}
