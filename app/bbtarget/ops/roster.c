#include "ops/roster.h"

#include "spdk/thread.h"

#include "bdev/fairshare/service.h"
#include "storage/devices.h"
#include "storage/store.h"
#include "util/hash.h"
#include "util/util.h"

/* Each page is a private attribute of the root. */
#define PAGES 64
#define PAGE_SLOTS 256
#define SLOTS (PAGES * PAGE_SLOTS)
#define NO_SLOT UINT32_MAX

#define POLL_US 10000
#define ENTER_AFTER_NS BB_NS_PER_SEC

/* All zero if it is free. */
struct slot {
	uint64_t ino;
	uint64_t handle;
};

/* A file of the last run, whose holder has not yet called. */
struct awaited {
	struct slot name;
	uint32_t slot;
	UT_hash_handle hh;
};

static struct {
	struct slot slots[SLOTS];
	uint32_t first_free; /* none before it is */
	uint64_t dirty_pages;
	TAILQ_HEAD(, roster_entry) unentered;
	struct awaited *awaited;
	uint64_t awaited_until_ns;
	struct spdk_poller *poller; /* NULL while the roster is not kept */
} roster = {.unentered = TAILQ_HEAD_INITIALIZER(roster.unentered)};

struct page_name {
	char text[16];
};

static struct page_name
name_of(unsigned page)
{
	struct page_name name;

	snprintf(name.text, sizeof(name.text), "open.%u", page);
	return name;
}

static void
set_slot(uint32_t slot, struct slot value)
{
	roster.slots[slot] = value;
	roster.dirty_pages |= UINT64_C(1) << slot / PAGE_SLOTS;
	if (value.ino == 0) {
		roster.first_free = bb_min(roster.first_free, slot);
	}
}

static void
enter_those_opened_by(uint64_t time_ns)
{
	struct roster_entry *entry;

	while ((entry = TAILQ_FIRST(&roster.unentered)) != NULL && entry->opened_ns <= time_ns) {
		while (roster.first_free < SLOTS && roster.slots[roster.first_free].ino != 0) {
			roster.first_free++;
		}
		if (roster.first_free == SLOTS) {
			return;
		}
		TAILQ_REMOVE(&roster.unentered, entry, link);
		entry->slot = roster.first_free;
		set_slot(entry->slot, (struct slot){entry->file->ino, entry->file->handle});
	}
}

/* A page that a busy log does not take is tried again. One that a full log refuses is not. */
static void
write_pages(void)
{
	while (roster.dirty_pages != 0) {
		unsigned page = __builtin_ctzll(roster.dirty_pages);
		const struct slot *slots = &roster.slots[page * PAGE_SLOTS];
		size_t count = PAGE_SLOTS;

		while (count > 0 && slots[count - 1].ino == 0) {
			count--;
		}
		if (bbfs_set_private(store_fs(), BBFS_ROOT, name_of(page).text, count > 0 ? slots : NULL,
				     count * sizeof(*slots)) == -EAGAIN) {
			return;
		}
		roster.dirty_pages &= roster.dirty_pages - 1;
	}
}

static void
forget(struct awaited *awaited)
{
	HASH_DEL(roster.awaited, awaited);
	free(awaited);
}

static int
keep_roster(void *unused)
{
	uint64_t now_ns = fairshare_service_now_ns();

	(void)unused;
	for (unsigned i = 0; i < PAGE_SLOTS && roster.awaited != NULL && now_ns > roster.awaited_until_ns;
	     i++) {
		set_slot(roster.awaited->slot, (struct slot){0});
		bbfs_release(store_fs(), roster.awaited->name.ino);
		forget(roster.awaited);
	}
	enter_those_opened_by(now_ns - bb_min(now_ns, ENTER_AFTER_NS));

	bool worked = roster.dirty_pages != 0;

	write_pages();
	return worked ? SPDK_POLLER_BUSY : SPDK_POLLER_IDLE;
}

static void
await_holder(uint32_t slot)
{
	struct awaited *awaited = malloc(sizeof(*awaited));

	if (awaited == NULL || bbfs_hold(store_fs(), roster.slots[slot].ino) != 0) {
		set_slot(slot, (struct slot){0});
		free(awaited);
		return;
	}
	*awaited = (struct awaited){.name = roster.slots[slot], .slot = slot};
	HASH_ADD(hh, roster.awaited, name, sizeof(awaited->name), awaited);
}

void
roster_start(step_done_fn done)
{
	struct bb_error error;

	if (g_devices[0].is_volatile) {
		done(0, NULL);
		return;
	}
	for (unsigned page = 0; page < PAGES; page++) {
		bbfs_get_private(store_fs(), BBFS_ROOT, name_of(page).text, &roster.slots[page * PAGE_SLOTS],
				 PAGE_SLOTS * sizeof(struct slot));
	}
	for (uint32_t slot = 0; slot < SLOTS; slot++) {
		if (roster.slots[slot].ino != 0) {
			await_holder(slot);
		}
	}
	roster.awaited_until_ns = fairshare_service_now_ns() + STORE_GRACE_NS;
	roster.poller = SPDK_POLLER_REGISTER(keep_roster, NULL, POLL_US);
	done(roster.poller != NULL ? 0 : bb_fail(&error, -ENOMEM, "no memory to list the open files"),
	     &error);
}

void
roster_stop(step_done_fn done)
{
	if (roster.poller != NULL) {
		spdk_poller_unregister(&roster.poller);
		enter_those_opened_by(UINT64_MAX);
		write_pages();
	}
	while (roster.awaited != NULL) {
		forget(roster.awaited);
	}
	done(0, NULL);
}

void
roster_add(struct roster_entry *entry, const struct bb_file *file)
{
	const struct slot name = {file->ino, file->handle};
	struct awaited *awaited;

	*entry = (struct roster_entry){.file = file, .slot = NO_SLOT};
	HASH_FIND(hh, roster.awaited, &name, sizeof(name), awaited);
	if (awaited != NULL) {
		entry->slot = awaited->slot;
		bbfs_release(store_fs(), file->ino);
		forget(awaited);
	} else {
		entry->opened_ns = fairshare_service_poll_ns();
		TAILQ_INSERT_TAIL(&roster.unentered, entry, link);
	}
}

void
roster_remove(struct roster_entry *entry)
{
	if (entry->slot == NO_SLOT) {
		TAILQ_REMOVE(&roster.unentered, entry, link);
	} else {
		set_slot(entry->slot, (struct slot){0});
	}
}
