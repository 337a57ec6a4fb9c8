#include "cluster/members.h"

#include "legacy.h"
#include "meta/ops/ops.h"
#include "proto/cluster.h"

#define BUCKETS (2 * BB_MEMBERS_MAX)

const char *const cluster_state_names[] = {"active", "draining", "retired", NULL};

struct seat {
	struct cluster_member member;
	_Atomic uint64_t address_hash;
};

static struct {
	uint32_t self;
	uint32_t founder;
	_Atomic uint32_t root;
	_Atomic unsigned count;
	struct seat seats[BB_MEMBERS_MAX];
	struct seat *by_shard[BUCKETS];
	LIST_HEAD(, cluster_watcher) watchers;
} members;

static struct seat **
bucket_of(uint32_t shard)
{
	unsigned at = shard % BUCKETS;

	while (members.by_shard[at] != NULL && members.by_shard[at]->member.shard != shard) {
		at = (at + 1) % BUCKETS;
	}
	return &members.by_shard[at];
}

static uint32_t
shard_of(const char *name, size_t length)
{
	return length > 0 ? bb_shard_of_name(name, length) : 0;
}

struct cluster_member *
members_need(const char *name)
{
	uint32_t shard = shard_of(name, strlen(name));
	struct seat **bucket = bucket_of(shard);

	if (*bucket == NULL && members.count < BB_MEMBERS_MAX) {
		*bucket = &members.seats[members.count];
		(*bucket)->member.shard = shard;
		snprintf((*bucket)->member.name, sizeof((*bucket)->member.name), "%s", name);
		members.count++;
	}
	return *bucket != NULL && strcmp((*bucket)->member.name, name) == 0 ? &(*bucket)->member : NULL;
}

void
members_init(const char *name)
{
	struct cluster_member *self = members_need(name);

	self->up = true;
	members.self = self->shard;
}

static uint64_t
hash_address(const union bb_address *address)
{
	struct bb_address_text text = bb_address_format(address);

	return bb_shard_rank(text.text, strlen(text.text), 0);
}

void
members_set_address(struct cluster_member *member, const union bb_address *address)
{
	member->address = *address;
	BB_CONTAINER_OF(member, struct seat, member)->address_hash =
		member->state != CLUSTER_RETIRED ? hash_address(address) : 0;
}

uint32_t
members_shard_at(const union bb_address *address)
{
	uint64_t hash = hash_address(address);

	for (unsigned i = 0; i < members.count; i++) {
		if (members.seats[i].address_hash == hash) {
			return members.seats[i].member.shard;
		}
	}
	return 0;
}

void
members_set_founder(uint32_t shard)
{
	members.founder = shard;
	members.root = cluster_current(g_target.cluster, shard);
}

void
members_update(const struct cluster_member *news)
{
	bool is_new = cluster_find(g_target.cluster, news->shard) == NULL;
	struct cluster_member *member = members_need(news->name);
	struct cluster_watcher *watcher, *next;

	if (member == NULL) {
		return;
	}
	bool notable = is_new || member->up != news->up || member->state != news->state ||
		       member->stats.boot != news->stats.boot || member->stats.health != news->stats.health;

	if (member->up && !news->up && news->state != CLUSTER_RETIRED) {
		log_line("the target %s is down, or cut off", member->name);
	}
	member->up = news->up;
	member->state = news->state;
	member->successor = news->successor;
	member->stats = news->stats;
	if (notable || !addresses_equal(&member->address, &news->address)) {
		members_set_address(member, &news->address);
	}
	members.root = cluster_current(g_target.cluster, members.founder);
	for (watcher = notable ? LIST_FIRST(&members.watchers) : NULL; watcher != NULL; watcher = next) {
		next = LIST_NEXT(watcher, link);
		watcher->changed(watcher, member);
	}
}

uint32_t
cluster_self(struct cluster *context_)
{
	return members.self;
}

uint32_t
cluster_root(struct cluster *context_)
{
	return members.root;
}

unsigned
cluster_member_count(struct cluster *context_)
{
	return members.count;
}

const struct cluster_member *
cluster_member_at(struct cluster *context_, unsigned index)
{
	return &members.seats[index].member;
}

const struct cluster_member *
cluster_find(struct cluster *context_, uint32_t shard)
{
	const struct seat *seat = *bucket_of(shard);

	return seat != NULL ? &seat->member : NULL;
}

const struct cluster_member *
cluster_find_name(struct cluster *context_, const char *name, size_t length)
{
	const struct cluster_member *member = cluster_find(g_target.cluster, shard_of(name, length));

	return member != NULL && strlen(member->name) == length && memcmp(member->name, name, length) == 0
		       ? member
		       : NULL;
}

/* Two targets that were cut off could each have been made the other's heir, so the walk is bounded. */
uint32_t
cluster_current(struct cluster *context_, uint32_t shard)
{
	for (unsigned steps = 0; steps < members.count; steps++) {
		const struct cluster_member *member = cluster_find(g_target.cluster, shard);

		if (member == NULL || member->state != CLUSTER_RETIRED) {
			break;
		}
		shard = member->successor;
	}
	return shard;
}

void
cluster_watch(struct cluster *context_, struct cluster_watcher *watcher)
{
	LIST_INSERT_HEAD(&members.watchers, watcher, link);
}

void
cluster_unwatch(struct cluster *context_, struct cluster_watcher *watcher)
{
	LIST_REMOVE(watcher, link);
}

static struct bb_member
describe(const struct cluster_member *member)
{
	const union bb_address *address = &member->address;
	struct bb_member record = {
		.shard = member->shard,
		.flags = (member->shard == members.root ? BB_MEMBER_ROOT : 0) |
			 (member->up ? 0 : BB_MEMBER_DOWN) |
			 (member->state == CLUSTER_DRAINING ? BB_MEMBER_DRAINING : 0),
	};

	if (member->state == CLUSTER_RETIRED) {
		record.flags |= BB_MEMBER_RETIRED;
		record.heir = cluster_current(g_target.cluster, member->shard);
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

int
op_map(struct cluster *context_, struct call *call)
{
	struct bb_member *records = call->result;
	uint64_t total = members.self != 0 ? members.count : 0;
	uint64_t first = bb_min(call->wire->offset, total);
	uint64_t room = bb_min(call->wire->size ?: BB_INLINE_READ_MAX, BB_INLINE_READ_MAX) / sizeof(*records);
	uint64_t count = bb_min(total - first, room);

	for (uint64_t i = 0; i < count; i++) {
		records[i] = describe(&members.seats[first + i].member);
	}
	call->request->reply.value = total;
	request_set_result(call->request, count * sizeof(*records));
	return 0;
}

uint32_t
cluster_incarnation(struct cluster *context_)
{
	return cluster_find(g_target.cluster, cluster_self(g_target.cluster))->stats.incarnation;
}
