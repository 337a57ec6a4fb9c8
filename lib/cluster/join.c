#include "cluster/join.h"

#include "cluster/etcd.h"
#include "cluster/key.h"
#include "cluster/members.h"
#include "cluster/membership/membership.h"
#include "cluster/stats.h"
#include "gate/gate.h"
#include "legacy.h"
#include "store/private.h"
#include "store/store.h"

struct briefing g_briefing;

static struct {
	step_done_fn done;
	struct errand ended;
	struct errand verdict;
	int status;
	struct bb_error error;
	bool has_envoy;
	bool joining;
	_Atomic bool joined;
} join;

/* ---- Before SPDK starts ---- */

static int
enrol(const struct cluster_line *line, struct bb_error *error)
{
	struct cluster_member *member = members_need(line->name);
	union bb_address address;
	struct bb_error why = {"its name hashes to this target's shard"};

	if (member == NULL || bb_address_resolve(&line->address, &address, &why) != 0) {
		return bb_fail(error, -EINVAL, "%s:%u: target \"%s\": %s", g_options.cluster, line->number,
			       line->name, why.text);
	}
	uint32_t other = members_shard_at(&address);

	if (other != 0) {
		return bb_fail(error, -EINVAL,
			       "%s:%u: target \"%s\" has the address of \"%s\"; give each target its own",
			       g_options.cluster, line->number, line->name,
			       cluster_find(g_target.cluster, other)->name);
	}
	members_set_address(member, &address);
	return 0;
}

static int
read_members(struct bb_error *error)
{
	struct cluster_file file;
	int rc = cluster_file_read(g_options.cluster, &file, error);
	bool listed = false;

	if (rc != 0) {
		return rc;
	}
	for (unsigned i = 0; i < file.count; i++) {
		listed |= strcmp(file.lines[i].name, g_options.name) == 0;
	}
	if (!listed) {
		rc = bb_fail(error, -ENOENT,
			     "%s does not list \"%s\"; add a line for it, or pass another --name",
			     g_options.cluster, g_options.name);
	}
	for (unsigned i = 0; rc == 0 && i < file.count; i++) {
		rc = enrol(&file.lines[i], error);
	}
	g_briefing.identity.founder = file.lines[0].shard;
	free(file.lines);
	if (rc == 0 && !g_options.listen_given) {
		g_options.listen = cluster_member_at(g_target.cluster, 0)->address;
	}
	return rc;
}

static int
find_source(struct bb_error *error)
{
	const struct etcd_tls *tls = &g_options.etcd_tls;

	if (g_options.cluster != NULL && etcd_is_address(g_options.cluster)) {
		return etcd_open(g_options.cluster, tls, &g_briefing.etcd, error);
	}
	if (tls->ca != NULL || tls->cert != NULL || tls->key != NULL) {
		return bb_fail(error, -EINVAL,
			       "--etcd-ca, --etcd-cert and --etcd-key need --cluster etcd://HOST:PORT/NAME");
	}
	return g_options.cluster != NULL ? read_members(error) : 0;
}

int
cluster_prepare(const char *rpc_socket, struct bb_error *error)
{
	g_briefing.rpc_socket = rpc_socket;
	members_init(g_options.cluster != NULL ? g_options.name : "");
	return find_source(error) ?: options_check_listen(error) ?: key_load(error);
}

/* ---- With the store ---- */

/* The others are told where it listens, or if that is everywhere, what the host's name stands for. */
static int
find_own_address(struct cluster_member *self, struct bb_error *error)
{
	struct bb_host_port own;
	union bb_address address;
	int rc = bb_host_port_parse(gate_address(), strlen(gate_address()), &own, error);

	if (rc == 0 && g_briefing.etcd != NULL &&
	    (strcmp(own.host, "0.0.0.0") == 0 || strcmp(own.host, "::") == 0)) {
		gethostname(own.host, sizeof(own.host) - 1);
	}
	rc = rc ?: bb_address_resolve(&own, &address, error);
	if (rc == 0) {
		members_set_address(self, &address);
	}
	return rc;
}

static int
check_store(struct bb_error *error)
{
	const char *device = g_options.devices[0];
	const char *etcd_name = g_briefing.etcd != NULL ? etcd_cluster_name(g_briefing.etcd) : "";
	struct identity recorded;
	int rc = record_read_identity(&recorded);

	if (rc == -EIO) {
		return private_refuse_store(g_target.store, error);
	}
	g_briefing.recorded = rc == 0;
	if (g_briefing.recorded && g_options.cluster == NULL) {
		return bb_fail(error, -EINVAL,
			       "%s belongs to the target \"%s\" of a cluster; pass --cluster and --name, or "
			       "--format to erase it",
			       device, recorded.name);
	}
	if (g_briefing.recorded && strcmp(recorded.name, g_options.name) != 0) {
		return bb_fail(error, -EINVAL,
			       "%s belongs to the target \"%s\", of this or another cluster, and not to "
			       "\"%s\"; pass that --name, or --format to erase it",
			       device, recorded.name, g_options.name);
	}
	if (g_briefing.recorded && etcd_name[0] != '\0' && recorded.etcd_name[0] != '\0' &&
	    strcmp(recorded.etcd_name, etcd_name) != 0) {
		return bb_fail(
			error, -EINVAL,
			"%s belongs to another cluster, \"%s\", and not to \"%s\"; pass --format to erase it",
			device, recorded.etcd_name, etcd_name);
	}
	if (g_briefing.recorded && recorded.id != 0) {
		g_briefing.identity = recorded;
	}
	snprintf(g_briefing.identity.name, sizeof(recorded.name), "%s",
		 cluster_member_at(g_target.cluster, 0)->name);
	snprintf(g_briefing.identity.etcd_name, sizeof(recorded.etcd_name), "%s", etcd_name);
	return 0;
}

/* The envoy has answered cluster_start() or cluster_join(). */
static int
end_step(struct errand *errand)
{
	if (errand->sync_status > 0) {
		return -EAGAIN;
	}
	step_done_fn done = join.done;

	if (errand == &join.verdict && !join.joining) {
		return 0;
	}
	join.joined = join.joining && join.status == 0;
	join.joining = false;
	done(join.status, &join.error);
	return 0;
}

void
join_answer(bool verdict, int status, const struct bb_error *error)
{
	join.status = status;
	if (status != 0) {
		join.error = *error;
	}
	envoy_flush();
	errand_for_store(verdict ? &join.verdict : &join.ended, end_step);
}

void
cluster_start(step_done_fn done)
{
	struct cluster_member *self = members_need(cluster_member_at(g_target.cluster, 0)->name);
	struct bb_error error;
	int rc = check_store(&error) ?: self->address.any.sa_family == 0 ? find_own_address(self, &error) : 0;

	self->stats = vitals_measure();
	if (rc != 0 || g_options.cluster == NULL) {
		done(rc, &error);
		return;
	}
	members_set_founder(g_briefing.identity.founder);
	vitals_tell_scheduler();
	g_briefing.holds_files = bbfs_next_inode(g_target.store->fs, BBFS_ROOT) != 0;
	g_briefing.lines = record_read_ledger();
	join.done = done;
	rc = envoy_start(&error);
	join.has_envoy = rc == 0;
	if (rc != 0) {
		done(rc, &error);
	}
}

void
cluster_join(step_done_fn done)
{
	if (g_options.cluster == NULL) {
		done(0, NULL);
		return;
	}
	join.done = done;
	join.joining = true;
	envoy_join();
}

void
cluster_give_up(struct cluster *context_)
{
	if (join.joining) {
		join.joining = false;
		join.done(0, NULL);
	}
}

bool
cluster_has_joined(struct cluster *context_)
{
	return g_options.cluster == NULL || join.joined;
}

static int
end_stop(struct errand *errand)
{
	(void)errand;
	join.done(0, NULL);
	return 0;
}

void
join_answer_stop(void)
{
	errand_for_store(&join.ended, end_stop);
}

void
cluster_stop(step_done_fn done)
{
	join.done = done;
	if (join.has_envoy) {
		envoy_stop();
	} else {
		done(0, NULL);
	}
}
