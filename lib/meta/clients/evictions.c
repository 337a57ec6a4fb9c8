#include "meta/clients/evictions.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each slot is a private attribute of the store's root, which holds the text "1 UNTIL_NS JOB_ID". */
#define ATTRIBUTE "eviction.%u"
#define VERSION "1 "

struct attribute {
	char name[32];
	char value[FAIRSHARE_NAME_MAX + 32];
};

static struct attribute
attribute_of(unsigned slot)
{
	struct attribute attribute = {0};

	snprintf(attribute.name, sizeof(attribute.name), ATTRIBUTE, slot);
	return attribute;
}

static bool
parse(const char *value, struct eviction *eviction)
{
	if (strncmp(value, VERSION, strlen(VERSION)) != 0) {
		return false;
	}
	const char *until = value + strlen(VERSION);
	size_t digits = strspn(until, "0123456789");

	if (digits == 0 || until[digits] != ' ' || until[digits + 1] == '\0') {
		return false;
	}
	eviction->until_ns = strtoull(until, NULL, 10);
	snprintf(eviction->job_id, sizeof(eviction->job_id), "%s", until + digits + 1);
	return true;
}

void
evictions_load(struct evictions *evictions, struct store *store)
{
	for (unsigned slot = 0; slot < EVICTIONS_MAX; slot++) {
		struct attribute attribute = attribute_of(slot);
		int size = bbfs_get_private(store->fs, BBFS_ROOT, attribute.name, attribute.value,
					    sizeof(attribute.value) - 1);

		if (size == (int)strlen(attribute.value) && parse(attribute.value, &evictions->slots[slot])) {
			evictions->count = slot + 1;
		} else if (size != -ENODATA) {
			env_log(store->env,
				"the store's record \"%s\" is damaged or of a later version, so a job that "
				"was evicted may be let in; evict it again",
				attribute.name);
		}
	}
}

int
evictions_save(const struct evictions *evictions, struct store *store, unsigned slot)
{
	const struct eviction *eviction = &evictions->slots[slot];
	struct attribute attribute = attribute_of(slot);
	int size = snprintf(attribute.value, sizeof(attribute.value), VERSION "%" PRIu64 " %s",
			    eviction->until_ns, eviction->job_id);

	return bbfs_set_private(store->fs, BBFS_ROOT, attribute.name,
				eviction->until_ns != 0 ? attribute.value : NULL, (size_t)size);
}

static struct eviction *
find(struct evictions *evictions, const char *job_id)
{
	for (unsigned slot = 0; slot < evictions->count; slot++) {
		if (strcmp(evictions->slots[slot].job_id, job_id) == 0) {
			return &evictions->slots[slot];
		}
	}
	return NULL;
}

int
evictions_check(struct evictions *evictions, struct env *env, const char *job_id, struct bb_error *why)
{
	uint64_t now_ns = env_clock_ns(env, CLOCK_REALTIME);
	const struct eviction *eviction = find(evictions, job_id);

	if (eviction == NULL || eviction->until_ns <= now_ns) {
		return 0;
	}
	return bb_fail(why, -EPERM, "an operator has evicted job '%s', for %" PRIu64 " s more", job_id,
		       (eviction->until_ns - now_ns) / BB_NS_PER_SEC + 1);
}

int
evictions_set(struct evictions *evictions, struct env *env, const char *job_id, uint64_t duration_sec,
	      struct bb_error *error)
{
	uint64_t now_ns = env_clock_ns(env, CLOCK_REALTIME);
	struct eviction *eviction = find(evictions, job_id);

	for (unsigned slot = 0; eviction == NULL && slot < EVICTIONS_MAX; slot++) {
		if (evictions->slots[slot].until_ns <= now_ns) {
			eviction = &evictions->slots[slot];
			evictions->count = bb_max(evictions->count, slot + 1);
		}
	}
	if (eviction == NULL) {
		return bb_fail(error, -ENOSPC, "%d jobs are evicted, which is the most; let one back in",
			       EVICTIONS_MAX);
	}
	snprintf(eviction->job_id, sizeof(eviction->job_id), "%s", job_id);
	eviction->until_ns = duration_sec > 0 ? now_ns + duration_sec * BB_NS_PER_SEC : 0;
	return (int)(eviction - evictions->slots);
}
