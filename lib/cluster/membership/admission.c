#include "cluster/membership/admission.h"

#include <stdio.h>

#include "cluster/entries/entries.h"
#include "cluster/membership/etcd_sync.h"
#include "cluster/membership/heartbeat.h"
#include "cluster/membership/stores.h"
#include "store/commit.h"

/* How long a starting target waits for members that neither answer nor refuse. */
#define JOIN_NS BB_NS_PER_SEC
/* The same if it would then found the cluster, since founding a second one is the graver mistake. */
#define FOUNDING_NS (3 * BB_NS_PER_SEC)
/* After it has met a member: how long it waits for the aggregator's view. */
#define VIEW_NS (200 * BB_NS_PER_MS)
/* And how long the others' ledger, which may know it by another store, can take to come. */
#define CONFIRM_NS BB_NS_PER_SEC

/* ---- Verdicts ---- */

struct verdict {
	struct inbox_message message;
	int status;
	struct bb_error why;
};

/* It is in the inbox behind the identity and the pages, so the join ends only when those are durable. */
static void
end_join(struct cluster *cluster, struct inbox_message *message)
{
	struct verdict *verdict = BB_CONTAINER_OF(message, struct verdict, message);

	store_sync(cluster->store);
	if (!cluster->join.is_over) {
		cluster->join.is_over = true;
		cluster->join.status = verdict->status;
		cluster->join.error = verdict->why;
		cluster->has_joined = verdict->status == 0;
		condition_signal(&cluster->join.ended);
	}
	free(verdict);
}

static void
expel(struct cluster *cluster, struct inbox_message *message)
{
	struct verdict *verdict = BB_CONTAINER_OF(message, struct verdict, message);

	cluster->config.expel(cluster->config.context, &verdict->why);
	free(verdict);
}

/* `refusal` is NULL to admit it. A target that has been admitted may yet be refused, and must then stop. */
static void
send_verdict(struct membership *membership, const struct bb_error *refusal)
{
	struct verdict *verdict = env_must_alloc(membership->env, sizeof(*verdict));
	bool is_expelled = refusal != NULL && membership_is_admitted(membership);

	if (refusal != NULL) {
		membership->admission.phase = ADMISSION_REFUSED;
		verdict->status = -EINVAL;
		verdict->why = *refusal;
	}
	entries_flush(membership);
	inbox_post(&membership->cluster->inbox, &verdict->message, is_expelled ? expel : end_join);
}

/* For an objection that fails a join, but is no reason to stop a target that is serving. */
static void
object(struct membership *membership, const struct bb_error *why)
{
	struct admission *admission = &membership->admission;

	if (admission->phase == ADMISSION_JOINING) {
		send_verdict(membership, why);
	} else if (admission->phase == ADMISSION_ADMITTED &&
		   strcmp(why->text, admission->complaint.text) != 0) {
		admission->complaint = *why;
		env_log(membership->env, "%s", why->text);
	}
}

static int
blame_device(struct membership *membership, struct bb_error *error)
{
	const struct cluster_config *config = membership->config;
	const struct peer *foreigner = view_find(&membership->view, membership->admission.foreigner);

	return bb_fail(error, -EINVAL,
		       "%s belongs to another cluster than that of %s%s; give %s its own device, or pass "
		       "--format to erase this one",
		       store_name(membership->cluster->store), foreigner != NULL ? "the target " : "",
		       foreigner != NULL ? foreigner->member.name : config->source, config->name);
}

/* ---- Meeting other targets, and etcd ---- */

void
admission_introduce(struct peering *peering)
{
	const struct membership *membership = peering->membership;
	const struct cluster_member *self = &membership->view.self->member;
	struct intro intro = {.cluster = membership->identity.id,
			      .digest = membership->entries.ledger.digest,
			      .founder = membership->identity.founder,
			      .flags = (membership_is_admitted(membership) ? 0 : INTRO_JOINING) |
				       (membership->admission.is_newborn ? INTRO_NEWBORN : 0) |
				       (membership->aggregator == NULL ? INTRO_AGGREGATOR : 0),
			      .address = self->address,
			      .stats = self->stats};

	memcpy(intro.name, self->name, sizeof(intro.name));
	link_send(peering->link, FRAME_INTRO, &intro, sizeof(intro));
}

static void
adopt_identity(struct membership *membership, uint64_t cluster, uint32_t founder)
{
	struct peering *peering;

	membership->identity.id = cluster;
	membership->identity.founder = founder;
	etcd_sync_set_identity(membership->etcd, &membership->identity);
	if (membership_is_admitted(membership)) {
		record_write_identity(membership->cluster, &membership->identity);
	}
	LIST_FOREACH(peering, &membership->peerings, entry) {
		if (peering_is_active(peering)) {
			admission_introduce(peering);
		}
	}
}

static void
meet_foreigner(struct membership *membership, const struct intro *other)
{
	struct admission *admission = &membership->admission;
	struct peer *peer = view_find(&membership->view, bb_shard_of_name(other->name, strlen(other->name)));
	struct bb_error why;

	if (peer == NULL) {
		return;
	}
	admission->many_foreigners |= admission->foreigner != 0 && admission->foreigner != peer->member.shard;
	admission->foreigner = peer->member.shard;
	view_complain(&membership->view, peer, "its device belongs to another cluster");

	/*
	 * This target started while all the others were down, and has met none of its cluster since. Now its
	 * own founder is up, in another cluster that has members. So it is this device that is the wrong one.
	 */
	if (membership_is_admitted(membership) && admission->met_ns == 0 &&
	    peer->member.shard == membership->identity.founder && !(other->flags & INTRO_NEWBORN)) {
		blame_device(membership, &why);
		send_verdict(membership, &why);
	}
}

bool
admission_meet(struct membership *membership, const struct intro *other)
{
	struct admission *admission = &membership->admission;
	const struct identity *own = &membership->identity;
	/*
	 * The founder came back on a new store, found nobody in time, and founded a cluster again. But its
	 * old cluster was running all along, and `other` is of it.
	 */
	bool yields =
		admission->is_newborn && !(other->flags & INTRO_JOINING) && other->founder == own->founder;

	if (admission->phase == ADMISSION_REFUSED) {
		return false;
	}
	if (other->cluster == 0) {
		return true;
	}
	if (other->cluster != own->id && (own->id == 0 || yields)) {
		adopt_identity(membership, other->cluster, other->founder);
	}
	if (other->cluster != own->id) {
		meet_foreigner(membership, other);
		return false;
	}
	admission->met_ns = admission->met_ns ?: membership->env->now_ns;
	admission->is_newborn = false;
	return true;
}

static void
meet_etcd(struct membership *membership, struct etcd_news *news)
{
	struct bb_error why;

	if (membership->identity.id == 0) {
		adopt_identity(membership, news->cluster, news->founder);
	}
	membership->admission.began_ns = membership->env->now_ns;
	if (membership->identity.id == news->cluster) {
		entries_take_from_etcd(membership, bb_text_end(&news->lines), true);
	} else {
		membership->admission.foreigner = 0;
		blame_device(membership, &why);
		object(membership, &why);
	}
}

static void
hear_etcd(struct membership *membership, struct etcd_news *news)
{
	membership->admission.has_tried_etcd = true;
	if (news->kind == ETCD_CONNECTED) {
		meet_etcd(membership, news);
	} else if (news->kind == ETCD_CHANGED) {
		entries_take_from_etcd(membership, news->lines.bytes, false);
	} else if (news->refusal.text[0] != '\0') {
		object(membership, &news->refusal);
	}
}

/* ---- Joining ---- */

void
admission_begin(struct membership *membership)
{
	struct bb_error error;

	membership->admission.phase = ADMISSION_JOINING;
	membership->admission.began_ns = membership->env->now_ns;
	if (membership->config->etcd != NULL && etcd_sync_start(membership, hear_etcd, &error) != 0) {
		send_verdict(membership, &error);
	}
}

static bool
has_tried_all(struct view *view)
{
	for (unsigned i = 0; i < view->count; i++) {
		if (view_can_dial(view, view_at(view, i)) && !view_at(view, i)->was_tried) {
			return false;
		}
	}
	return true;
}

static bool
has_seen_enough(struct membership *membership)
{
	const struct admission *admission = &membership->admission;
	uint64_t now_ns = membership->env->now_ns;
	bool knows_cluster = membership->identity.id != 0;
	bool awaits_etcd = !admission->has_tried_etcd && now_ns < admission->began_ns + FOUNDING_NS;

	/* Under etcd only etcd, or a target that calls, can tell a new store where the root is. */
	if (membership->config->etcd != NULL && (!knows_cluster || awaits_etcd)) {
		return false;
	}
	if (admission->met_ns != 0 &&
	    (membership->heartbeat.has_view || now_ns > admission->met_ns + VIEW_NS)) {
		return true;
	}
	return has_tried_all(&membership->view) ||
	       now_ns > admission->began_ns +
				(!knows_cluster && membership_is_founder(membership) ? FOUNDING_NS : JOIN_NS);
}

static int
check_own_store(struct membership *membership, struct bb_error *error)
{
	const struct admission *admission = &membership->admission;
	const struct cluster_member *self = &membership->view.self->member;
	const struct peer *successor = view_find(&membership->view, self->successor);

	if (admission->foreigner != 0 && admission->met_ns == 0 &&
	    (!membership_is_founder(membership) || admission->many_foreigners)) {
		return blame_device(membership, error);
	}
	if (!membership->cluster->was_member && admission->holds_files &&
	    !membership_is_founder(membership)) {
		return bb_fail(error, -EINVAL,
			       "%s holds the files of a lone target, which can only be the first of a new "
			       "cluster; list it first, or pass --format to erase it",
			       store_name(membership->cluster->store));
	}
	if (self->state == CLUSTER_RETIRED) {
		return bb_fail(error, -EINVAL,
			       "the target %s was removed, and %s took its place; to add this node again, "
			       "pass a new --name and --format",
			       self->name, successor != NULL ? successor->member.name : "another");
	}
	return stores_check_own(membership, error);
}

static void
put_own_address(struct membership *membership)
{
	const struct cluster_member *self = &membership->view.self->member;
	char key[sizeof(KEY_ADDRESS) + CLUSTER_NAME_MAX];
	char value[sizeof(struct bb_address_text)];

	snprintf(key, sizeof(key), KEY_ADDRESS "%s", self->name);
	snprintf(value, sizeof(value), "\"%s\"", bb_address_format(&self->address).text);

	const struct ledger_entry *entry = ledger_find(&membership->entries.ledger, key);

	if (entry == NULL || strcmp(entry->value, value) != 0) {
		entries_put(membership, key, value);
	}
	membership->admission.asserted_ns = membership->env->now_ns;
}

static void
admit(struct membership *membership)
{
	membership->admission.phase = ADMISSION_ADMITTED;
	if (membership->identity.id == 0 && membership_is_founder(membership)) {
		membership->admission.is_newborn = true;
		adopt_identity(membership, env_random64(membership->env) | 1, membership->identity.founder);
	}
	record_write_identity(membership->cluster, &membership->identity);
	put_own_address(membership);
	stores_check_own(membership, NULL);
	heartbeat_announce(membership);
	send_verdict(membership, NULL);
}

/*
 * A target that started while the others were down gets their ledger only later. That ledger may know it by
 * another store, or have an old address for it with a later stamp.
 */
static void
recheck(struct membership *membership)
{
	struct admission *admission = &membership->admission;
	const struct ledger *ledger = &membership->entries.ledger;
	uint64_t now_ns = membership->env->now_ns;
	struct bb_error why;

	if (admission->checked_digest != ledger->digest && stores_check_own(membership, &why) != 0) {
		send_verdict(membership, &why);
		return;
	}
	admission->checked_digest = ledger->digest;
	membership->cluster->knows_store = admission->met_ns != 0 && now_ns > admission->met_ns + CONFIRM_NS;
	if (now_ns > admission->asserted_ns + BB_NS_PER_SEC) {
		put_own_address(membership);
	}
}

void
admission_tick(struct membership *membership)
{
	struct bb_error why;

	if (membership_is_admitted(membership)) {
		recheck(membership);
	} else if (membership->admission.phase != ADMISSION_JOINING || !has_seen_enough(membership)) {
		return;
	} else if (check_own_store(membership, &why) != 0) {
		send_verdict(membership, &why);
	} else {
		admit(membership);
	}
}
