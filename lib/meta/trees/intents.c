/*
 * Making, removing and renaming top-level directories whose home is not the root. The root records its
 * intent, has the homes do their part, and then logs the call's token with the outcome, which is what the
 * client's next try finds. After a crash it rolls forward. Until then all that concerns those names is told
 * to ask again.
 */
#include "bbfs/shard.h"
#include "legacy.h"
#include "meta/trees/trees.h"
#include "repair/drain/drain.h"
#include "store/private.h"
#include "store/store.h"

#define INTENTS_MAX 1024
#define STUBS_PER_LOOK 256
#define ROOM_FOR_A_TREE_INODES 64
#define INTENT_BYTES (4 * BBFS_CALL_BYTES + sizeof(struct intent))

enum intent_kind {
	INTENT_MAKE = 1,
	INTENT_REMOVE,
	INTENT_RENAME,
	INTENT_CLAIM, /* the root's part is done: the homes are to use these names, if they have the trees */
};

/* As it is stored. */
struct intent {
	uint32_t kind;
	uint32_t flags; /* of a rename */
	uint32_t owner; /* whose the directories must be, under a sticky root */
	int32_t outcome;
	uint64_t token;
	char names[2][BBFS_NAME_MAX + 1]; /* the second may be empty */
};

static uint64_t see_through(struct janitor *janitor);

static const struct bbfs_caller superuser;

static struct {
	struct intent each[INTENTS_MAX];
	unsigned end; /* none from here on is in use */
	bool review_wanted;
	struct top_entry reviewed;
} intents;

static struct janitor janitor = {
	.name = "bbtarget-names", .work = see_through, .timeout_ns = 2 * BB_NS_PER_SEC};

/* ---- The table ---- */

struct slot_name {
	char text[32];
};

static struct slot_name
name_of(unsigned slot)
{
	struct slot_name name;

	snprintf(name.text, sizeof(name.text), "spread.intent.%u", slot);
	return name;
}

/* Within a change. An intent of no kind frees the slot. */
static void
record(unsigned slot, const struct intent *intent)
{
	bbfs_set_private(g_target.store->fs, BBFS_ROOT, name_of(slot).text, intent->kind != 0 ? intent : NULL,
			 sizeof(*intent));
	intents.each[slot] = *intent;
	intents.end = bb_max(intents.end, slot + 1);
	while (intents.end > 0 && intents.each[intents.end - 1].kind == 0) {
		intents.end--;
	}
	janitor_wake(&janitor);
}

/* Begins a change that is to record a new intent, and returns its slot. */
static int
begin(bool grows)
{
	int slot = 0;

	while (slot < INTENTS_MAX && intents.each[slot].kind != 0) {
		slot++;
	}
	return slot == INTENTS_MAX ? -BB_EBUSY : bbfs_begin(g_target.store->fs, INTENT_BYTES, grows ? INTENT_BYTES : 0) ?: slot;
}

static struct intent
intent_for(enum intent_kind kind, const char *first, const char *second)
{
	struct intent intent = {.kind = kind, .owner = BB_ANY_OWNER};

	snprintf(intent.names[0], sizeof(intent.names[0]), "%s", first);
	snprintf(intent.names[1], sizeof(intent.names[1]), "%s", second);
	return intent;
}

bool
intents_concern(const char *name)
{
	for (unsigned slot = 0; slot < intents.end; slot++) {
		const struct intent *intent = &intents.each[slot];

		if (intent->kind != 0 &&
		    (strcmp(intent->names[0], name) == 0 || strcmp(intent->names[1], name) == 0)) {
			return true;
		}
	}
	return false;
}

bool
intents_are_pending(void)
{
	return intents.end > 0;
}

void
intents_review(void)
{
	intents.review_wanted = true;
	janitor_wake(&janitor);
}

void
intents_note_member(const struct cluster_member *member)
{
	announce_note_member(member);
	intents_review();
}

static bool
is_sound(const struct intent *intent)
{
	return intent->kind >= INTENT_MAKE && intent->kind <= INTENT_CLAIM &&
	       intent->names[0][BBFS_NAME_MAX] == '\0' && intent->names[1][BBFS_NAME_MAX] == '\0';
}

int
intents_load(void)
{
	for (unsigned slot = 0; slot < INTENTS_MAX; slot++) {
		struct intent *intent = &intents.each[slot];
		int rc = private_load(g_target.store, BBFS_ROOT, name_of(slot).text, intent, sizeof(*intent));

		if (rc == -ENODATA) {
			continue;
		}
		if (rc != 0 || !is_sound(intent)) {
			return private_reject(g_target.store, BBFS_ROOT, name_of(slot).text);
		}
		intents.end = slot + 1;
	}
	return 0;
}

int
intents_start(struct bb_error *error)
{
	intents_note_member(NULL);
	return janitor_start(&janitor, error);
}

/* ---- The clients' calls ---- */

static bool
is_stub(const struct bbfs_place *place)
{
	return place->parent == BBFS_ROOT && cluster_self(g_target.cluster) != 0 &&
	       tree_home(place->ino) != cluster_self(g_target.cluster);
}

/* An intent for such a home's tree would keep its name busy, for readers too, until the home restarts. */
static bool
is_read_only(uint32_t home)
{
	const struct cluster_member *member = cluster_find(g_target.cluster, home);

	return member != NULL && member->up && health_is_read_only(member->stats.health);
}

static bool
cannot_change(const struct bbfs_place *place)
{
	return stub_is_unreadable(place->ino) || (is_stub(place) && is_read_only(tree_home(place->ino)));
}

static const struct cluster_member *
choose_home(const char *name)
{
	const struct cluster_member *best = NULL;
	uint64_t best_rank = 0;

	for (unsigned i = 0; i < cluster_member_count(g_target.cluster); i++) {
		const struct cluster_member *member = cluster_member_at(g_target.cluster, i);
		uint64_t rank = bb_shard_rank(name, strlen(name), member->shard);

		if (cluster_takes_data(member) && member->stats.free_inodes >= ROOM_FOR_A_TREE_INODES &&
		    rank >= best_rank) {
			best = member;
			best_rank = rank;
		}
	}
	return best;
}

int
intents_mkdir(struct meta *context_, struct call *call, const struct bbfs_place *place, uint32_t mode)
{
	bool is_top = cluster_self(g_target.cluster) != 0 && place->parent == BBFS_ROOT && place->ino == 0;
	const struct cluster_member *home = is_top ? choose_home(place->name) : NULL;
	struct bbfs_caller caller = call->caller;
	uint64_t ino;

	if (home == NULL || home->shard == cluster_self(g_target.cluster)) {
		return bbfs_create(call->fs, &caller, place, mode, NULL, &ino);
	}
	const struct stub stub = {home->shard, home->stats.incarnation};
	struct intent intent = intent_for(INTENT_MAKE, place->name, "");
	int slot = begin(true);

	if (slot < 0) {
		return slot;
	}
	intent.token = caller.token;
	caller.token = 0;

	int rc = bbfs_create(call->fs, &caller, place, mode, NULL, &ino);

	if (rc == 0) {
		bbfs_set_private(call->fs, ino, STUB_ATTRIBUTE, &stub, sizeof(stub));
		record(slot, &intent);
	}
	bbfs_end(call->fs);
	return rc ?: -BB_EBUSY;
}

/* A tree's owner is known only at its home. */
static uint32_t
owner_needed(const struct call *call)
{
	struct bbfs_attr root;

	bbfs_getattr(call->fs, BBFS_ROOT, &root);
	return (root.mode & S_ISVTX) && call->caller.uid != 0 && call->caller.uid != root.uid
		       ? call->caller.uid
		       : BB_ANY_OWNER;
}

static int
check_local_owner(const struct bbfs_place *place, uint32_t owner)
{
	struct bbfs_attr attr;

	return owner != BB_ANY_OWNER && !is_stub(place) &&
			       bbfs_getattr(g_target.store->fs, place->ino, &attr) == 0 && attr.uid != owner
		       ? -EPERM
		       : 0;
}

static int
intend(struct call *call, struct intent intent)
{
	int slot = bbfs_access(call->fs, &call->caller, BBFS_ROOT, W_OK | X_OK) ?: begin(false);

	if (slot < 0) {
		return slot;
	}
	intent.owner = owner_needed(call);
	intent.token = call->caller.token;
	record(slot, &intent);
	bbfs_end(call->fs);
	return -BB_EBUSY;
}

/*
 * Root can remove a stub that is unreadable, and that no home has mended. No tree goes with it: if there is
 * one, its home announces it at its next start.
 */
int
intents_rmdir(struct meta *context_, struct call *call, const struct bbfs_place *place)
{
	if (stub_is_unreadable(place->ino)) {
		return call->caller.uid == 0 ? bbfs_remove(call->fs, &call->caller, place, true) : -EIO;
	}
	if (cannot_change(place)) {
		return -EIO;
	}
	return is_stub(place) ? intend(call, intent_for(INTENT_REMOVE, place->name, ""))
			      : bbfs_remove(call->fs, &call->caller, place, true);
}

int
intents_rename(struct meta *context_, struct call *call, const struct bbfs_place *from,
	       const struct bbfs_place *to, uint32_t flags)
{
	if (!is_stub(from) && !is_stub(to)) {
		return bbfs_rename(call->fs, &call->caller, from, to, flags);
	}
	if (cannot_change(from) || cannot_change(to)) {
		return -EIO;
	}
	if (from->parent != to->parent) {
		return -EXDEV;
	}
	struct intent intent = intent_for(INTENT_RENAME, from->name, to->name);
	int rc = bbfs_may_rename(call->fs, &superuser, from, to, flags);

	if (from->ino == to->ino || (rc != 0 && rc != -ENOTEMPTY && rc != -EISDIR)) {
		return rc;
	}
	intent.flags = flags;
	return bbfs_access(call->fs, &call->caller, BBFS_ROOT, W_OK | X_OK)
		       ?: check_local_owner(from, owner_needed(call))
		       ?: check_local_owner(to, owner_needed(call)) ?: rc ?: intend(call, intent);
}

/* The stub is only made: the home may have removed the tree since it spoke, so it is asked again. */
int
intents_adopt(const char *name, const struct bb_tree *tree)
{
	const struct bbfs_attr attr = call_attr_from_wire(&tree->attr);
	const struct stub stub = {.home = tree->home};
	struct intent intent = intent_for(INTENT_CLAIM, name, "");
	struct bbfs_place place;

	if (cluster_root(g_target.cluster) != cluster_self(g_target.cluster) || intents_concern(name)) {
		return -EBUSY;
	}
	if (stub_is_unreadable(attr.ino)) {
		intents_review();
		return bbfs_set_private(g_target.store->fs, attr.ino, STUB_ATTRIBUTE, &stub, sizeof(stub));
	}
	if (tree->order == BB_TREE_MEND ||
	    bbfs_getattr(g_target.store->fs, attr.ino, &(struct bbfs_attr){0}) == 0) {
		return 0;
	}
	if (bbfs_look_up(g_target.store->fs, BBFS_ROOT, name, &place) != 0) {
		snprintf(intent.names[0], sizeof(intent.names[0]), "%.200s~%" PRIx64, name, attr.ino);
	}
	int slot = begin(true);

	if (slot < 0) {
		return slot;
	}
	int rc = bbfs_plant(g_target.store->fs, intent.names[0], &attr);

	if (rc == 0) {
		bbfs_set_private(g_target.store->fs, attr.ino, STUB_ATTRIBUTE, &stub, sizeof(stub));
		record(slot, &intent);
	}
	bbfs_end(g_target.store->fs);
	if (rc == 0 && place.ino != 0) {
		log_line("two targets have a directory /%s; one is now /%s", name, intent.names[0]);
	}
	return rc;
}

/* ---- Seeing an intent through ---- */

struct errand {
	unsigned slot;
	struct intent intent;
	struct {
		uint32_t home; /* 0 unless the name is a stub's */
		struct bb_attr attr;
		int verdict;
		uint32_t incarnation;
	} trees[2];
};

/* Finds the next intent from errand->slot on. Returns 1, or 0 if there is none. */
static int
take_errand(void *argument)
{
	struct errand *errand = argument;
	unsigned slot = errand->slot;

	while (slot < intents.end && intents.each[slot].kind == 0) {
		slot++;
	}
	if (slot >= intents.end) {
		return 0;
	}
	*errand = (struct errand){.slot = slot, .intent = intents.each[slot]};
	for (unsigned i = 0; i < 2; i++) {
		struct bbfs_place place;
		struct bbfs_attr attr;
		struct stub stub;
		int rc = stub_load(
			bbfs_look_up(g_target.store->fs, BBFS_ROOT, errand->intent.names[i], &place), &stub);

		if (rc == -EIO) {
			errand->trees[i].verdict = rc;
		} else if (rc == 0 && bbfs_getattr(g_target.store->fs, place.ino, &attr) == 0) {
			errand->trees[i].home = cluster_current(g_target.cluster, stub.home);
			errand->trees[i].attr = call_attr_to_wire(&attr);
		}
	}
	return 1;
}

static int
give_order(struct errand *errand, unsigned which, enum bb_tree_order order)
{
	struct bb_tree tree = {
		.order = order, .owner = errand->intent.owner, .attr = errand->trees[which].attr};
	struct bbio_raw raw = {.request.op = BB_OP_TREE,
			       .arguments = {&tree, sizeof(tree)},
			       .strings = {errand->intent.names[which]}};

	if (errand->trees[which].home == 0 || (order == BB_TREE_CHECK && tree.owner == BB_ANY_OWNER)) {
		return 0;
	}
	int rc = janitor_call(&janitor, errand->trees[which].home, &raw);

	errand->trees[which].verdict = bb_verdict(&raw.reply);
	errand->trees[which].incarnation = raw.reply.value >> 32;
	return rc;
}

static int
give_orders(struct errand *errand)
{
	bool exchanges = errand->intent.flags & RENAME_EXCHANGE;
	int rc;

	switch (errand->intent.kind) {
	case INTENT_MAKE:
		return give_order(errand, 0, BB_TREE_MAKE);
	case INTENT_REMOVE:
		return give_order(errand, 0, BB_TREE_REMOVE);
	case INTENT_RENAME:
		rc = give_order(errand, 0, BB_TREE_CHECK);
		return rc != 0 || errand->trees[0].verdict != 0
			       ? rc
			       : give_order(errand, 1, exchanges ? BB_TREE_CHECK : BB_TREE_REMOVE);
	default:
		return give_order(errand, 0, BB_TREE_NAME) ?: give_order(errand, 1, BB_TREE_NAME);
	}
}

static void
confirm_or_drop(const struct errand *errand, unsigned which, const struct bbfs_place *place, bool is_there)
{
	const struct stub stub = {errand->trees[which].home, errand->trees[which].incarnation};

	if (stub.home != 0 && is_there) {
		bbfs_set_private(g_target.store->fs, place->ino, STUB_ATTRIBUTE,
				 stub.home != cluster_self(g_target.cluster) ? &stub : NULL, sizeof(stub));
	} else if (stub.home != 0) {
		bbfs_remove(g_target.store->fs, &superuser, place, true);
	}
}

/* The root's own part, once the homes have answered. Returns the call's outcome. */
static int
do_own_part(const struct errand *errand, const struct bbfs_place places[2])
{
	int verdict = errand->trees[0].verdict ?: errand->trees[1].verdict;

	switch (errand->intent.kind) {
	case INTENT_MAKE:
		confirm_or_drop(errand, 0, &places[0], verdict == 0);
		return verdict;
	case INTENT_REMOVE:
		/* A root that has inherited the tree meanwhile has removed it as its home, or has yet to. */
		return verdict != 0 || places[0].ino == 0
			       ? verdict
			       : bbfs_remove(g_target.store->fs, &superuser, &places[0], true);
	case INTENT_RENAME:
		return verdict
			       ?: bbfs_rename(g_target.store->fs, &superuser, &places[0], &places[1],
					      errand->intent.flags);
	default:
		for (unsigned i = 0; i < 2; i++) {
			confirm_or_drop(errand, i, &places[i], errand->trees[i].verdict != -ENOENT);
		}
		return errand->intent.outcome;
	}
}

/* Returns 1 if the intent has a further stage. */
static int
conclude(void *argument)
{
	const struct errand *errand = argument;
	struct intent intent = errand->intent;
	struct bbfs_place places[2];

	for (unsigned i = 0; i < 2; i++) {
		if (arrival_marks(bbfs_look_up(g_target.store->fs, BBFS_ROOT, intent.names[i], &places[i]))) {
			return -EBUSY;
		}
	}
	int rc = bbfs_begin(g_target.store->fs, INTENT_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	intent.outcome = do_own_part(errand, places);
	intent.kind = intent.kind == INTENT_RENAME ? INTENT_CLAIM : 0;
	record(errand->slot, &intent);
	if (intent.kind == 0) {
		bbfs_note(g_target.store->fs, intent.token, (uint64_t)(int64_t)intent.outcome);
	}
	bbfs_end(g_target.store->fs);
	return intent.kind != 0;
}

/*
 * The home that was chosen for a new tree has gone read-only, perhaps over this very order. The root forgets
 * the call, so the client's next try makes the tree elsewhere. Returns -EBUSY if the intent stands.
 */
static int
withdraw(void *argument)
{
	const struct errand *errand = argument;
	struct bbfs_place place;

	if (errand->intent.kind != INTENT_MAKE || !is_read_only(errand->trees[0].home) ||
	    arrival_marks(bbfs_look_up(g_target.store->fs, BBFS_ROOT, errand->intent.names[0], &place))) {
		return -EBUSY;
	}
	int rc = bbfs_begin(g_target.store->fs, INTENT_BYTES, 0);

	if (rc == 0) {
		confirm_or_drop(errand, 0, &place, false);
		record(errand->slot, &(struct intent){0});
		bbfs_end(g_target.store->fs);
	}
	return rc;
}

/* ---- Doubtful stubs ---- */

/* Returns 1 while there is more. */
static int
review_stubs(void *unused)
{
	struct top_entry *entry = &intents.reviewed;
	struct stub stub;

	(void)unused;
	if (entry->cookie == 0) {
		if (!intents.review_wanted ||
		    cluster_root(g_target.cluster) != cluster_self(g_target.cluster) ||
		    handover_is_frozen()) {
			return 0;
		}
		intents.review_wanted = false;
	}
	for (unsigned i = 0; i < STUBS_PER_LOOK; i++) {
		struct top_entry next = *entry;

		if (handover_is_frozen() || !trees_next(&next)) {
			entry->cookie = 0;
			return 0;
		}
		if (stub_load(next.ino, &stub) == 0 && stub_is_doubtful(&stub) &&
		    !intents_concern(next.name)) {
			const struct intent intent = intent_for(INTENT_CLAIM, next.name, "");
			int slot = begin(false);

			if (slot < 0) {
				return slot;
			}
			record(slot, &intent);
			bbfs_end(g_target.store->fs);
		}
		*entry = next;
	}
	return 1;
}

static uint64_t
see_through(struct janitor *self)
{
	struct errand errand = {0};
	bool stuck = false;
	int rc;

	while ((rc = janitor_look(review_stubs, NULL)) == 1) {
	}
	stuck |= rc != 0;
	/* No home hears of an intent before it is durable. */
	while (janitor_look(take_errand, &errand) == 1 && janitor_change(take_errand, &errand) == 1) {
		rc = janitor_look(give_orders(&errand) == 0 ? conclude : withdraw, &errand);
		stuck |= rc < 0;
		errand.slot += rc != 1;
	}
	stuck |= announce_trees(self) != 0;
	return stuck ? JANITOR_RETRY_NS : JANITOR_IDLE_NS;
}
