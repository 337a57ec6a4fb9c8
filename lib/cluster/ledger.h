/*
 * The ledger: what the members agree on, as a map in which the latest write to a key wins. Two copies that
 * have taken the same entries are equal, in whatever order they took them, so it needs no leader and no
 * quorum.
 *
 * An entry's text is "STAMP DAYS VALUE": 16 hexadecimal digits, one digit, and JSON. Of two texts the greater
 * wins, which etcd can test too. On the wire and in the store an entry is a line "KEY<tab>TEXT".
 * A ledger belongs to one thread. Times are nanoseconds since the epoch.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#define HASH_NONFATAL_OOM 1
#include "util/hash.h"

/* An entry lasts until its key is written again, or expires. */
struct ledger_entry {
	char *key;
	char *text;
	const char *value; /* within the text */
	uint64_t stamp;
	unsigned days; /* after which it expires, or 0 */
	UT_hash_handle hh;
};

/* Starts zeroed. */
struct ledger {
	struct ledger_entry *entries;
	uint64_t latest_stamp;
	uint64_t digest; /* the same in equal ledgers */
};

#define LEDGER_EACH(entry, ledger) \
	for (const struct ledger_entry *(entry) = (ledger)->entries; (entry) != NULL; \
	     (entry) = (entry)->hh.next)

void ledger_clear(struct ledger *ledger);

const struct ledger_entry *ledger_find(const struct ledger *ledger, const char *key);

/* Writes a value that wins over all that this ledger has seen, whatever the clocks say. NULL if it cannot. */
const struct ledger_entry *ledger_put(struct ledger *ledger, const char *key, const char *value,
				      unsigned days, uint64_t now_ns);

/* Takes another copy's entry. Returns it if it is news, and NULL if it is old or malformed. */
const struct ledger_entry *ledger_merge(struct ledger *ledger, const char *key, const char *text,
					uint64_t now_ns);

/* The same for each of the lines in a string, which it cuts up. */
void ledger_merge_lines(struct ledger *ledger, char *lines, uint64_t now_ns,
			void (*news)(void *context, const struct ledger_entry *entry), void *context);

void ledger_write_line(const struct ledger_entry *entry, FILE *stream);

void ledger_expire(struct ledger *ledger, uint64_t now_ns);
