/*
 * Which of the store's pages has each entry of the ledger, so that a change rewrites one page. A deletion
 * that expires is not stored at all, since the "seen/" entries stand for it: see ledger.h. On the ledger's
 * thread.
 */
#pragma once

#include "cluster/entries/record.h"
#include "cluster/ledger.h"

/* Set `cluster`, and zero the rest. */
struct pages {
	struct cluster *cluster;
	bool any_dirty;
	bool dirty[RECORD_PAGES];
	SLIST_HEAD(, resident) residents[RECORD_PAGES];
};

void pages_destroy(struct pages *pages);

/* Any thread. */
unsigned pages_choose(const char *key);

/* The entry is in its page, or if `dirty`, its page is to be written. */
void pages_note(struct pages *pages, const struct ledger_entry *entry, bool dirty);

/* Sends the store those pages, in the order of their numbers. */
void pages_flush(struct pages *pages, const struct ledger *ledger);
