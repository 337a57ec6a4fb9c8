/* What the store keeps of the cluster: whose device this is, and the ledger, which a lone target has too. */
#pragma once

#include "cluster/cluster.h"

/*
 * The ledger's lines lie in pages: first those of members and quotas, then settings, then "seen/" entries.
 */
#define RECORD_FIRST_SETTINGS_PAGE 128
#define RECORD_FIRST_SEEN_PAGE (RECORD_FIRST_SETTINGS_PAGE + 4096)
#define RECORD_PAGES (RECORD_FIRST_SEEN_PAGE + 128)

struct identity {
	uint64_t id; /* drawn when the cluster formed; 0 until this target has learnt it */
	uint32_t founder;
	uint32_t reserved;
	char name[CLUSTER_NAME_MAX + 1];
	char etcd_name[CLUSTER_NAME_MAX + 1]; /* empty under a cluster file */
};

/* ---- On the store's reactor ---- */

/* -ENODATA if the store has never been in a cluster, and -EIO if its record cannot be read. */
int record_read_identity(struct identity *identity);

/* The ledger's lines, for the caller to free. Any that cannot be read are left out, and logged. */
char *record_read_ledger(void);

/* 0 if the store has taken what was last written to the page, and otherwise why it has not. */
int record_page_status(unsigned page);

/* The same for the first page that it has not taken. */
int record_status(void);

/* Offers the store those pages again, ahead of the caller's next errand. */
void record_retry(void);

/* ---- On the ledger's thread ---- */

/* This also makes its founder the one that cluster_root() goes by. */
void record_write_identity(const struct identity *identity);

void record_write_page(unsigned page, const char *lines);
