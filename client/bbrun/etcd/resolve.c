#include "resolve.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cluster/etcd.h"
#include "util/address.h"
#include "util/clock.h"
#include "util/random.h"
#include "util/util.h"

#define CHOSEN_MAX 8
#define RETRY_US 250000

/* A fair sample, so that the processes of a large job do not all ask the same target first. */
struct sample {
	struct bb_address_text chosen[CHOSEN_MAX];
	unsigned seen;
	uint64_t random;
};

static void
consider(void *context, const char *name, const char *value)
{
	struct sample *sample = context;
	uint64_t at = bb_random_below(&sample->random, ++sample->seen);

	(void)name;
	if (sample->seen <= CHOSEN_MAX) {
		sample->chosen[sample->seen - 1] = sample->chosen[at];
	}
	if (at < CHOSEN_MAX) {
		snprintf(sample->chosen[at].text, sizeof(sample->chosen[at].text), "%.*s",
			 (int)strcspn(value, " "), value);
	}
}

static int
ask(struct etcd *etcd, struct sample *sample, struct bb_error *error)
{
	int64_t revision;

	if (etcd_list(etcd, ETCD_RUNNING, consider, sample, &revision, error) != 0) {
		return -EIO;
	}
	return sample->seen > 0
		       ? 0
		       : bb_fail(error, -ENOENT, "etcd knows of no running target of the cluster \"%s\"",
				 etcd_cluster_name(etcd));
}

int
resolve_in_etcd(const char *address, uint64_t timeout_ns, char servers[BBIO_PATH_MAX],
		struct bbio_message *why)
{
	const struct etcd_tls tls = {getenv("BBIO_ETCD_CA"), getenv("BBIO_ETCD_CERT"),
				     getenv("BBIO_ETCD_KEY")};
	uint64_t began_ns = bb_clock_ns(CLOCK_MONOTONIC);
	struct sample sample = {.random = began_ns};
	struct bb_error error = {""};
	struct etcd *etcd;
	int rc = etcd_open(address, &tls, &etcd, &error);

	if (rc == 0) {
		while ((rc = ask(etcd, &sample, &error)) != 0 &&
		       bb_clock_ns(CLOCK_MONOTONIC) - began_ns < timeout_ns) {
			usleep(RETRY_US);
		}
		etcd_close(etcd);
	}
	for (unsigned i = 0; i < bb_min(sample.seen, CHOSEN_MAX); i++) {
		servers += sprintf(servers, "%s%s", i > 0 ? "," : "", sample.chosen[i].text);
	}
	snprintf(why->text, sizeof(why->text), "%s", error.text);
	return rc;
}
