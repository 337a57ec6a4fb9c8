#include "meta/trees/intents.h"

#include <stdio.h>
#include <string.h>

#include "store/private.h"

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

static bool
is_sound(const struct intent *intent)
{
	return intent->kind >= INTENT_MAKE && intent->kind <= INTENT_CLAIM &&
	       intent->names[0][BBFS_NAME_MAX] == '\0' && intent->names[1][BBFS_NAME_MAX] == '\0';
}

int
intents_load(struct meta *meta)
{
	for (unsigned slot = 0; slot < INTENTS_MAX; slot++) {
		struct intent *intent = &meta->trees->intents[slot];
		int rc = private_load(meta->store, BBFS_ROOT, name_of(slot).text, intent, sizeof(*intent));

		if (rc == -ENODATA) {
			continue;
		}
		if (rc != 0 || !is_sound(intent)) {
			return private_reject(meta->store, BBFS_ROOT, name_of(slot).text);
		}
		meta->trees->intent_end = slot + 1;
	}
	return 0;
}

struct intent
intent_for(enum intent_kind kind, const char *first, const char *second)
{
	struct intent intent = {.kind = kind, .owner = BB_ANY_OWNER};

	snprintf(intent.names[0], sizeof(intent.names[0]), "%s", first);
	snprintf(intent.names[1], sizeof(intent.names[1]), "%s", second);
	return intent;
}

int
intents_begin(struct meta *meta, bool grows)
{
	int slot = 0;

	while (slot < INTENTS_MAX && meta->trees->intents[slot].kind != INTENT_NONE) {
		slot++;
	}
	if (slot == INTENTS_MAX) {
		return -BB_EBUSY;
	}
	return bbfs_begin(meta->fs, INTENT_BYTES, grows ? INTENT_BYTES : 0) ?: slot;
}

void
intents_record(struct meta *meta, unsigned slot, const struct intent *intent)
{
	struct trees *trees = meta->trees;

	ASSERT_ON(meta->env);
	assert(intent->kind == INTENT_NONE || is_sound(intent));
	bbfs_set_private(meta->fs, BBFS_ROOT, name_of(slot).text, intent->kind != INTENT_NONE ? intent : NULL,
			 sizeof(*intent));
	trees->intents[slot] = *intent;
	trees->intent_end = bb_max(trees->intent_end, slot + 1);
	while (trees->intent_end > 0 && trees->intents[trees->intent_end - 1].kind == INTENT_NONE) {
		trees->intent_end--;
	}
	worker_wake(&trees->job.worker);
}

bool
intents_concern(const struct meta *meta, const char *name)
{
	for (unsigned slot = 0; slot < meta->trees->intent_end; slot++) {
		const struct intent *intent = &meta->trees->intents[slot];

		if (intent->kind != INTENT_NONE &&
		    (strcmp(intent->names[0], name) == 0 || strcmp(intent->names[1], name) == 0)) {
			return true;
		}
	}
	return false;
}

bool
intents_are_pending(const struct meta *meta)
{
	return meta->trees->intent_end > 0;
}

void
intents_review(struct meta *meta)
{
	meta->trees->is_review_wanted = true;
	worker_wake(&meta->trees->job.worker);
}

bool
home_is_read_only(struct meta *meta, uint32_t home)
{
	const struct cluster_member *member = cluster_find(meta->cluster, home);

	return member != NULL && member->up && health_is_read_only(member->stats.health);
}
