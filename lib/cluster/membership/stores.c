#include "cluster/membership/stores.h"

#include <inttypes.h>
#include <stdio.h>

#include "cluster/entries/entries.h"

#define REPLACED "0"

/* UINT64_MAX if it has not, and 0 if it has been replaced. */
static uint64_t
joined_at(const struct ledger_entry *entry)
{
	return entry != NULL ? strtoull(entry->value, NULL, 10) : UINT64_MAX;
}

int
stores_check_own(struct membership *membership, struct bb_error *error)
{
	const struct ledger *ledger = &membership->entries.ledger;
	const struct cluster_member *self = &membership->view.self->member;
	char key[sizeof(KEY_STORE) + CLUSTER_NAME_MAX + 16];
	size_t name_end = (size_t)snprintf(key, sizeof(key), KEY_STORE "%s/", self->name);

	snprintf(key + name_end, sizeof(key) - name_end, "%08" PRIx32, self->stats.incarnation);

	uint64_t own = joined_at(ledger_find(ledger, key));
	bool is_true = own != 0;
	char former[sizeof(key)] = "";

	LEDGER_EACH(entry, ledger) {
		if (strncmp(entry->key, key, name_end) != 0 || strcmp(entry->key, key) == 0 ||
		    joined_at(entry) == 0) {
			continue;
		}
		if (membership->cluster->store->config.erase) {
			snprintf(former, sizeof(former), "%s", entry->key);
		} else {
			is_true &= own < joined_at(entry);
		}
	}
	if (former[0] != '\0') {
		entries_put(membership, former, REPLACED);
	}
	if (!is_true) {
		return bb_fail(error, -EINVAL,
			       "%s is not the store that the cluster knows the target \"%s\" by; give that "
			       "one, or pass --format to give up all the files that it had",
			       store_name(membership->cluster->store), self->name);
	}
	if (own == UINT64_MAX && membership_is_admitted(membership) &&
	    store_is_persistent(membership->cluster->store)) {
		char value[24];

		snprintf(value, sizeof(value), "%" PRIu64,
			 env_clock_ns(membership->env, CLOCK_REALTIME) / BB_NS_PER_MS);
		entries_put(membership, key, value);
	}
	return 0;
}
