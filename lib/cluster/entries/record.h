/*
 * What the store keeps of the cluster, in private attributes of its root: which member this device belongs
 * to, and the lines of the ledger, which a lone target has too.
 */
#pragma once

#include "cluster/cluster.h"

/* The ledger's lines lie in pages: first members and quotas, then settings, then "seen/" entries. */
#define RECORD_FIRST_SETTINGS_PAGE 128
#define RECORD_FIRST_SEEN_PAGE (RECORD_FIRST_SETTINGS_PAGE + 4096)
#define RECORD_PAGES (RECORD_FIRST_SEEN_PAGE + 128)

/* Stored as it lies here. */
struct identity {
	uint64_t id; /* drawn when the cluster formed; 0 until this target has learnt it */
	uint32_t founder;
	uint32_t reserved;
	char name[CLUSTER_NAME_MAX + 1];
	char etcd_name[CLUSTER_NAME_MAX + 1]; /* empty under a cluster file */
};

/* The pages that the store has refused, as when it is full. Starts zeroed. */
struct record {
	unsigned refused_count;
	struct record_write *refused[RECORD_PAGES];
};

void record_destroy(struct record *record);

/* ---- On the store's reactor ---- */

/* -ENODATA if the store has never been in a cluster, and -EIO if its record cannot be read. */
int record_read_identity(struct cluster *cluster, struct identity *identity);

/* The ledger's lines, for the caller to free. Any that cannot be read are left out, and logged. */
char *record_read_ledger(struct cluster *cluster);

/*
 * 0 if the store has taken what was last written to each page from `first` to before `end`. Otherwise, why it
 * has refused the first that it has not.
 */
int record_status(const struct record *record, unsigned first, unsigned end);

/* From a message of the inbox: offers the store those pages again. */
void record_retry(struct cluster *cluster);

/* ---- Any thread. They go through the inbox ---- */

/* This also makes its founder the one that cluster_root() goes by. */
void record_write_identity(struct cluster *cluster, const struct identity *identity);

void record_write_page(struct cluster *cluster, unsigned page, const char *lines);
