/*
 * Which store is a member's true one. A member that came back on a blank device by mistake would have the
 * others free all that its files have on them, so only --format lets a new store take the place of one that
 * lasts. Each such store has an entry: when it first joined, or that it has been replaced.
 */
#include "cluster/membership/membership.h"
#include "options.h"

#define REPLACED "0"

static bool
is_volatile(void)
{
	for (unsigned i = 0; i < g_options.device_count; i++) {
		if (after_prefix(g_options.devices[i], "ram:") != NULL) {
			return true;
		}
	}
	return false;
}

static uint64_t
joined_at(const struct ledger_entry *entry)
{
	return entry != NULL ? strtoull(entry->value, NULL, 10) : UINT64_MAX;
}

int
stores_check_own(const struct ledger *ledger, uint64_t wall_clock_ns, struct bb_error *error)
{
	const struct cluster_member *self = &peers_self()->member;
	char key[sizeof(KEY_STORE) + CLUSTER_NAME_MAX + 16];
	size_t name_end = (size_t)snprintf(key, sizeof(key), KEY_STORE "%s/", self->name);

	snprintf(key + name_end, sizeof(key) - name_end, "%08" PRIx32, self->stats.incarnation);

	uint64_t own = joined_at(ledger_find(ledger, key));
	bool is_true = own != 0;
	char former[sizeof(key)] = "";

	LEDGER_EACH(entry, ledger)
	{
		if (strncmp(entry->key, key, name_end) != 0 || strcmp(entry->key, key) == 0 ||
		    joined_at(entry) == 0) {
			continue;
		}
		if (g_options.format) {
			snprintf(former, sizeof(former), "%s", entry->key);
		} else {
			is_true &= own < joined_at(entry);
		}
	}
	if (former[0] != '\0') {
		entries_put(former, REPLACED);
	}
	if (!is_true) {
		return bb_fail(error, -EINVAL,
			       "%s is not the store that the cluster knows the target \"%s\" by; give that "
			       "one, or pass "
			       "--format to give up all the files that it had",
			       g_options.devices[0], self->name);
	}
	if (own == UINT64_MAX && identity_is_admitted() && !is_volatile()) {
		char value[24];

		snprintf(value, sizeof(value), "%" PRIu64, wall_clock_ns / BB_NS_PER_MS);
		entries_put(key, value);
	}
	return 0;
}
