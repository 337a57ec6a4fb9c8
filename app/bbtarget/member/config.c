#include "member/config.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cluster/etcd.h"
#include "cluster/file.h"
#include "cluster/join.h"
#include "gate/gate.h"
#include "lifecycle.h"
#include "member/key.h"
#include "options.h"

/* Links that have yet to prove the key may have this part of the descriptors. */
#define STRANGERS_PART 8

static int
resolve_seed(const struct cluster_line *line, struct cluster_seed *seeds, unsigned index,
	     struct bb_error *error)
{
	struct cluster_seed *seed = &seeds[index];
	struct bb_error why;

	memcpy(seed->name, line->name, sizeof(seed->name));
	if (bb_address_resolve(&line->address, &seed->address, &why) != 0) {
		return bb_fail(error, -EINVAL, "%s:%u: target \"%s\": %s", g_options.cluster, line->number,
			       line->name, why.text);
	}
	for (const struct cluster_seed *other = seeds; other < seed; other++) {
		if (bb_address_equals(&other->address, &seed->address)) {
			return bb_fail(
				error, -EINVAL,
				"%s:%u: target \"%s\" has the address of \"%s\"; give each target its own",
				g_options.cluster, line->number, line->name, other->name);
		}
	}
	return 0;
}

static int
resolve_seeds(const struct cluster_file *file, struct cluster_config *config, struct bb_error *error)
{
	unsigned own = 0;

	while (own < file->count && strcmp(file->lines[own].name, g_options.name) != 0) {
		own++;
	}
	if (own == file->count) {
		return bb_fail(error, -ENOENT,
			       "%s does not list \"%s\"; add a line for it, or pass another --name",
			       g_options.cluster, g_options.name);
	}
	struct cluster_seed *seeds = calloc(file->count, sizeof(*seeds));

	if (seeds == NULL) {
		return bb_fail(error, -ENOMEM, "memory is short");
	}
	config->seeds = seeds;
	config->seed_count = file->count;
	for (unsigned i = 0; i < file->count; i++) {
		if (resolve_seed(&file->lines[i], seeds, i, error) != 0) {
			return -EINVAL;
		}
	}
	config->address = seeds[own].address;
	if (!g_options.listen_given) {
		g_options.listen = config->address;
	}
	return 0;
}

static int
find_members(struct cluster_config *config, struct bb_error *error)
{
	const struct etcd_tls *tls = &g_options.etcd_tls;
	struct cluster_file file = {0};

	if (g_options.cluster != NULL && etcd_is_address(g_options.cluster)) {
		return etcd_open(g_options.cluster, tls, &config->etcd, error);
	}
	if (tls->ca != NULL || tls->cert != NULL || tls->key != NULL) {
		return bb_fail(error, -EINVAL,
			       "--etcd-ca, --etcd-cert and --etcd-key need --cluster etcd://HOST:PORT/NAME");
	}
	if (g_options.cluster == NULL) {
		return 0;
	}
	int rc = cluster_file_read(g_options.cluster, &file, error) ?: resolve_seeds(&file, config, error);

	free(file.lines);
	return rc;
}

static void
expel(void *unused, const struct bb_error *why)
{
	(void)unused;
	lifecycle_fail(-EINVAL, why);
}

int
member_config_read(struct cluster_config *config, struct bb_error *error)
{
	struct rlimit descriptors = {RLIM_INFINITY, RLIM_INFINITY};

	getrlimit(RLIMIT_NOFILE, &descriptors);
	config->name = g_options.cluster != NULL ? g_options.name : NULL;
	config->source = g_options.cluster;
	config->strangers_max = (unsigned)bb_min(descriptors.rlim_cur / STRANGERS_PART, UINT32_MAX);
	config->expel = expel;
	return find_members(config, error) ?: options_check_listen(error) ?: key_load(config, error);
}

/* The others are told where it listens, or if that is everywhere, what the host's name stands for. */
int
member_config_find_address(struct bb_error *error)
{
	struct bb_host_port own;
	union bb_address address;

	if (cluster_member_at(g_target.cluster, 0)->address.any.sa_family != 0) {
		return 0;
	}
	int rc = bb_host_port_parse(gate_address(), strlen(gate_address()), &own, error);

	if (rc == 0 && g_options.cluster != NULL &&
	    (strcmp(own.host, "0.0.0.0") == 0 || strcmp(own.host, "::") == 0)) {
		gethostname(own.host, sizeof(own.host) - 1);
	}
	rc = rc ?: bb_address_resolve(&own, &address, error);
	if (rc == 0) {
		cluster_set_own_address(g_target.cluster, &address);
	}
	return rc;
}

void
member_config_free(struct cluster_config *config)
{
	free((void *)config->seeds);
	if (config->etcd != NULL) {
		etcd_close(config->etcd);
	}
}
