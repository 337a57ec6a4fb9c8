#include "cluster/record.h"

#include "spdk/string.h"

#include "cluster/errand.h"
#include "cluster/ledger.h"
#include "cluster/members.h"
#include "legacy.h"
#include "store/private.h"
#include "store/store.h"
#include "util/text.h"

/* Private attributes of the store's root. */
#define IDENTITY "cluster.identity"
#define PAGE "cluster.page.%u"

struct writing {
	struct errand errand;
	unsigned page;
	int status;
	size_t size;
	_Alignas(struct identity) char value[];
};

/* The pages that the store has refused, as when it is full. */
static struct {
	struct writing *pages[RECORD_PAGES];
	unsigned count;
	struct errand retry;
	bool retrying;
	unsigned next; /* to retry */
} refused;

struct page_name {
	char text[32];
};

static struct page_name
name_of(unsigned page)
{
	struct page_name name;

	snprintf(name.text, sizeof(name.text), PAGE, page);
	return name;
}

static bool
is_sound(const struct identity *identity)
{
	return identity->reserved == 0 && identity->name[CLUSTER_NAME_MAX] == '\0' &&
	       identity->etcd_name[CLUSTER_NAME_MAX] == '\0';
}

int
record_read_identity(struct identity *identity)
{
	int rc = private_load(g_target.store, BBFS_ROOT, IDENTITY, identity, sizeof(*identity));

	return rc == 0 && !is_sound(identity) ? private_reject(g_target.store, BBFS_ROOT, IDENTITY) : rc;
}

/* Adds the page's sound lines. Returns false if it has others. */
static bool
read_page(unsigned page, struct bb_text *lines)
{
	static char value[BBFS_XATTR_MAX];
	int size = bbfs_get_private(g_target.store->fs, BBFS_ROOT, name_of(page).text, value, sizeof(value));
	char *end = value + bb_max(size, 0);
	bool is_whole = size >= 0 || size == -ENODATA;

	for (char *line = value, *newline; line < end; line = newline + 1) {
		newline = memchr(line, '\n', (size_t)(end - line));
		if (newline == NULL) {
			return false;
		}
		*newline = '\0';
		if (line + strlen(line) == newline && ledger_line_is_sound(line)) {
			bb_text_add(lines, "%s\n", line);
		} else {
			is_whole = false;
		}
	}
	return is_whole;
}

/*
 * Once a line is lost, the "seen/" entries claim fields that this store does not have. A job that the others
 * still have would be taken for deleted, throughout the cluster. So those entries are erased.
 */
char *
record_read_ledger(void)
{
	struct bb_text lines = {0};
	bool has_lost_lines = false;

	for (unsigned page = 0; page < RECORD_PAGES; page++) {
		if (has_lost_lines && page >= RECORD_FIRST_SEEN_PAGE) {
			record_write_page(page, "");
		} else if (!read_page(page, &lines)) {
			has_lost_lines = true;
			log_line("the store's record \"%s\" is damaged or of a later version, so a setting "
				 "may be "
				 "missing; unless another target has it, set it again with bbctl",
				 name_of(page).text);
		}
	}
	return bb_text_end(&lines);
}

static int
set_attribute(const char *name, const struct writing *writing, int sync_status)
{
	static char old[BBFS_XATTR_MAX];
	int old_size = bbfs_get_private(g_target.store->fs, BBFS_ROOT, name, old, sizeof(old));

	if (old_size == (int)writing->size && memcmp(old, writing->value, writing->size) == 0) {
		return 0;
	}
	return sync_status < 0 ? sync_status
			       : bbfs_set_private(g_target.store->fs, BBFS_ROOT, name,
						  writing->size > 0 ? writing->value : NULL, writing->size);
}

static int
write_identity(struct errand *errand)
{
	struct writing *writing = BB_CONTAINER_OF(errand, struct writing, errand);

	members_set_founder(((struct identity *)writing->value)->founder);

	int rc = set_attribute(IDENTITY, writing, errand->sync_status);

	if (rc == -EAGAIN) {
		return rc;
	}
	if (rc != 0) {
		log_line("the store cannot keep %s, which a restart will have to learn from the others: %s",
			 IDENTITY, spdk_strerror(-rc));
	}
	free(writing);
	return 0;
}

int
record_page_status(unsigned page)
{
	return refused.pages[page] != NULL ? refused.pages[page]->status : 0;
}

static int
status_of_pages(unsigned first, unsigned end)
{
	for (unsigned page = first; refused.count > 0 && page < end; page++) {
		if (refused.pages[page] != NULL) {
			return refused.pages[page]->status;
		}
	}
	return 0;
}

int
record_status(void)
{
	return status_of_pages(0, RECORD_PAGES);
}

/*
 * Takes over `writing` unless it returns -EAGAIN. A "seen/" entry waits for every page of settings: after a
 * restart, a field that the store had seen and did not have would be deleted throughout the cluster.
 */
static int
offer_page(struct writing *writing, int sync_status)
{
	struct writing *former = refused.pages[writing->page];
	unsigned count = refused.count;
	int rc = writing->page >= RECORD_FIRST_SEEN_PAGE
			 ? status_of_pages(RECORD_FIRST_SETTINGS_PAGE, RECORD_FIRST_SEEN_PAGE)
			 : 0;

	rc = rc ?: set_attribute(name_of(writing->page).text, writing, sync_status);
	if (rc == -EAGAIN) {
		return rc;
	}
	writing->status = rc;
	refused.count += (writing->status != 0) - (former != NULL);
	refused.pages[writing->page] = writing->status != 0 ? writing : NULL;
	if (count == 0 && refused.count > 0) {
		log_line("the store cannot keep the latest settings: %s; trying again until it can",
			 spdk_strerror(-writing->status));
	} else if (count > 0 && refused.count == 0) {
		log_line("the store has kept all the settings now");
	}
	if (former != writing) {
		free(former);
	}
	if (writing->status == 0) {
		free(writing);
	}
	return 0;
}

static int
write_page(struct errand *errand)
{
	return offer_page(BB_CONTAINER_OF(errand, struct writing, errand), errand->sync_status);
}

static int
retry(struct errand *errand)
{
	for (; refused.next < RECORD_PAGES; refused.next++) {
		if (refused.pages[refused.next] != NULL &&
		    offer_page(refused.pages[refused.next], errand->sync_status) == -EAGAIN) {
			return -EAGAIN;
		}
	}
	refused.retrying = false;
	return 0;
}

void
record_retry(void)
{
	if (refused.count > 0 && !refused.retrying) {
		refused.retrying = true;
		refused.next = 0;
		errand_for_store(&refused.retry, retry);
	}
}

static struct writing *
prepare(const void *value, size_t size)
{
	struct writing *writing = must_alloc(sizeof(*writing) + size);

	writing->size = size;
	memcpy(writing->value, value, size);
	return writing;
}

void
record_write_identity(const struct identity *identity)
{
	errand_for_store(&prepare(identity, sizeof(*identity))->errand, write_identity);
}

void
record_write_page(unsigned page, const char *lines)
{
	struct writing *writing = prepare(lines, strlen(lines));

	writing->page = page;
	errand_for_store(&writing->errand, write_page);
}
