#include "cluster/entries/pages.h"

#include <stdlib.h>

#include "cluster/context.h"
#include "cluster/entries/keys.h"

struct resident {
	SLIST_ENTRY(resident) link;
	char key[];
};

static bool
is_about_settings(const char *key)
{
	return after_prefix(key, KEY_SETTING) != NULL || after_prefix(key, KEY_START) != NULL;
}

unsigned
pages_choose(const char *key)
{
	uint32_t hash = bb_shard_of_name(key, strlen(key));

	if (is_about_settings(key)) {
		return RECORD_FIRST_SETTINGS_PAGE +
		       hash % (RECORD_FIRST_SEEN_PAGE - RECORD_FIRST_SETTINGS_PAGE);
	}
	if (after_prefix(key, LEDGER_SEEN) != NULL) {
		return RECORD_FIRST_SEEN_PAGE + hash % (RECORD_PAGES - RECORD_FIRST_SEEN_PAGE);
	}
	return hash % RECORD_FIRST_SETTINGS_PAGE;
}

static bool
is_stored(const struct ledger_entry *entry)
{
	return entry != NULL && !(entry->days > 0 && is_about_settings(entry->key));
}

void
pages_note(struct pages *pages, const struct ledger_entry *entry, bool dirty)
{
	unsigned page = pages_choose(entry->key);
	struct resident *resident = SLIST_FIRST(&pages->residents[page]);

	while (resident != NULL && strcmp(resident->key, entry->key) != 0) {
		resident = SLIST_NEXT(resident, link);
	}
	if (resident == NULL && is_stored(entry)) {
		resident = env_must_alloc(pages->cluster->env, sizeof(*resident) + strlen(entry->key) + 1);
		memcpy(resident->key, entry->key, strlen(entry->key) + 1);
		SLIST_INSERT_HEAD(&pages->residents[page], resident, link);
	}
	if (resident != NULL && dirty) {
		pages->dirty[page] = pages->any_dirty = true;
	}
}

static void
write_page(struct pages *pages, const struct ledger *ledger, unsigned page)
{
	struct bb_text lines = {0};

	for (struct resident **link = &SLIST_FIRST(&pages->residents[page]), *resident;
	     (resident = *link) != NULL;) {
		const struct ledger_entry *entry = ledger_find(ledger, resident->key);

		if (is_stored(entry)) {
			ledger_write_line(entry, &lines);
			link = &SLIST_NEXT(resident, link);
		} else {
			*link = SLIST_NEXT(resident, link);
			free(resident);
		}
	}
	record_write_page(pages->cluster, page, bb_text_end(&lines));
	free(lines.bytes);
}

void
pages_flush(struct pages *pages, const struct ledger *ledger)
{
	for (unsigned page = 0; pages->any_dirty && page < RECORD_PAGES; page++) {
		if (pages->dirty[page]) {
			pages->dirty[page] = false;
			write_page(pages, ledger, page);
		}
	}
	pages->any_dirty = false;
}

void
pages_destroy(struct pages *pages)
{
	for (unsigned page = 0; page < RECORD_PAGES; page++) {
		for (struct resident *resident; (resident = SLIST_FIRST(&pages->residents[page])) != NULL;) {
			SLIST_REMOVE_HEAD(&pages->residents[page], link);
			free(resident);
		}
	}
}
