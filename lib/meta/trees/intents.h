/*
 * The root's record of changes to top-level directories whose home is another target.
 *
 * For a mkdir, rmdir or rename of such a directory, the root stores an intent and tells the client to ask
 * again (changes.c). Its worker has the homes do their part, does the root's own, and logs the call's request
 * id with the outcome, which is what the client's next try finds (coordinator.c). After a crash it rolls
 * forward from the stored intents. Until then, all requests that concern those names are told to ask again.
 * On the store's reactor.
 */
#pragma once

#include "bbfs/shard.h"
#include "cluster/job.h"
#include "meta/meta.h"

#define INTENTS_MAX 1024

/* The most that recording an intent, or concluding one, logs. */
#define INTENT_BYTES (4 * BBFS_CALL_BYTES + sizeof(struct intent))

enum intent_kind {
	INTENT_NONE,
	INTENT_MAKE,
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
	uint64_t request_id;
	char names[2][BBFS_NAME_MAX + 1]; /* the second may be empty */
};

/* What this target knows of the changes to top-level directories, and the worker that sees them through. */
struct trees {
	struct meta *meta;
	struct background_job job;

	bool is_review_wanted;
	uint64_t review_cookie; /* in the root directory; 0 unless a review is under way */

	/* announce.c */
	struct announcement {
		unsigned round;
		uint32_t incarnation; /* of the root's store when the round began */
		uint64_t cookie;      /* of the last entry that the root has heard of */
		bool is_done;
		bool was_done_before; /* an earlier round was completed, to this same store of the root's */
	} announcement;

	unsigned intent_end; /* no slot from here on is in use */
	struct intent intents[INTENTS_MAX];
};

/* -EIO if one of them is unreadable. */
int intents_load(struct meta *meta);

struct intent intent_for(enum intent_kind kind, const char *first, const char *second);

/*
 * Begins a change of the store that is to record a new intent, and returns its slot. -BB_EBUSY if none is
 * free.
 */
int intents_begin(struct meta *meta, bool grows);

/* Within a change. An intent of INTENT_NONE frees the slot. */
void intents_record(struct meta *meta, unsigned slot, const struct intent *intent);

bool intents_concern(const struct meta *meta, const char *name);
bool intents_are_pending(const struct meta *meta);

/* Has the worker go over the stubs, and confirm or drop the doubtful ones. */
void intents_review(struct meta *meta);

/* An intent for such a home's tree would keep its name busy, for readers too, until the home restarts. */
bool home_is_read_only(struct meta *meta, uint32_t home);
