/* bbtarget: the command line, what can be checked before SPDK starts, and SPDK's start. */
#include <sys/file.h>
#include <sys/resource.h>

#include "spdk/event.h"
#include "spdk/file.h"
#include "spdk/json.h"
#include "spdk/log.h"

#include "bdev/fairshare/tenant.h"
#include "devices/commands.h"
#include "devices/devices.h"
#include "export/bdev_bbfs.h"
#include "gate/auth.h"
#include "gate/gate.h"
#include "lifecycle.h"
#include "member/config.h"
#include "member/settings.h"
#include "memory.h"
#include "options.h"
#include "reactors/reactors.h"
#include "steps.h"
#include "util/psm.h"

/* Each client takes two descriptors or more. */
static void
raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

/* DPDK warns at every start about a mask of cores, and takes a list of them in silence. */
static int
spell_cores_as_list(struct spdk_app_opts *spdk, struct bb_error *error)
{
	static char list[SPDK_CPUSET_SIZE * 6];
	struct spdk_cpuset cores = {0};
	const char *mask = spdk->reactor_mask != NULL ? spdk->reactor_mask : "1";
	char *end = list;

	if (spdk->lcore_map != NULL) {
		return 0;
	}
	spdk_log_set_print_level(SPDK_LOG_DISABLED);

	int rc = spdk_cpuset_parse(&cores, mask);

	spdk_log_set_print_level(spdk->print_level);
	if (rc != 0 || spdk_cpuset_count(&cores) == 0) {
		return bb_fail(error, -EINVAL, "-m: \"%s\" is not a set of cores, such as 0x3 or [0,1]",
			       mask);
	}
	for (long core = 0; core < SPDK_CPUSET_SIZE; core++) {
		if (!spdk_cpuset_get_cpu(&cores, core)) {
			continue;
		}
		if (core >= sysconf(_SC_NPROCESSORS_CONF)) {
			return bb_fail(error, -EINVAL, "-m %s: this machine has no core %ld", mask, core);
		}
		end += sprintf(end, "%c%ld", end == list ? '[' : ',', core);
	}
	*end = ']';
	spdk->reactor_mask = list;
	return 0;
}

/* SPDK would find this out only after it has started, and say so in five lines. */
static int
check_rpc_socket(const char *path, struct bb_error *error)
{
	char lock_path[PATH_MAX];
	struct stat st;

	if (path == NULL) {
		return 0;
	}
	/* SPDK removes whatever is there. */
	if (stat(path, &st) == 0 && !S_ISSOCK(st.st_mode)) {
		return bb_fail(error, -EEXIST, "%s exists, and is not a socket; pass another path with -r",
			       path);
	}
	snprintf(lock_path, sizeof(lock_path), "%s.lock", path);

	int fd = open(lock_path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
	int cause = fd < 0 || flock(fd, LOCK_EX | LOCK_NB) != 0 ? errno : 0;

	if (fd >= 0 && cause == 0) {
		unlink(lock_path);
	}
	if (fd >= 0) {
		close(fd);
	}
	if (cause != 0) {
		return bb_fail(error, -cause, "cannot use the RPC socket %s: %s; pass another with -r", path,
			       cause == EWOULDBLOCK ? "another application has it" : strerror(cause));
	}
	return 0;
}

/* SPDK's own complaint names neither the file nor the place. A pipe is left for SPDK, to be read once. */
static int
check_config(const char *path, struct bb_error *error)
{
	struct stat st;
	size_t size = 0;
	void *end = NULL;

	if (path == NULL) {
		return 0;
	}
	if (access(path, R_OK) != 0 || stat(path, &st) != 0) {
		return bb_fail(error, -EINVAL, "cannot read %s: %s", path, strerror(errno));
	}
	char *text = S_ISREG(st.st_mode) ? spdk_posix_file_load_from_name(path, &size) : NULL;
	int rc = 0;

	if (text != NULL &&
	    spdk_json_parse(text, size, NULL, 0, &end, SPDK_JSON_PARSE_FLAG_ALLOW_COMMENTS) < 0) {
		rc = bb_fail(error, -EINVAL, "%s is not valid JSON; mend it near byte %td", path,
			     (char *)end - text);
	}
	free(text);
	return rc;
}

/* Files are opened last, so that none is created for a target that cannot start. */
static int
prepare(struct spdk_app_opts *spdk, struct bb_error *error)
{
	int rc = check_config(spdk->json_config_file, error);

	rc = rc ?: spell_cores_as_list(spdk, error);
	rc = rc ?: devices_parse(error);
	rc = rc ?: memory_plan(spdk, devices_ram_bytes(), devices_need_pci(), error);
	rc = rc ?: auth_start(error);
	rc = rc ?: gate_bind(error);
	rc = rc ?: member_config_find_address(error);
	rc = rc ?: check_rpc_socket(spdk->rpc_addr, error);
	return rc ?: devices_open_files(error);
}

static int
create_target(const struct cluster_config *cluster, struct bb_error *error)
{
	struct target_config config = {
		.store = {.drive_count = g_options.device_count,
			  .drive_timeout_ns = g_options.device_timeout_ns,
			  .erase = g_options.format},
		.server = {.binds_to_user = g_options.auth == AUTH_MUNGE,
			   .fabric = g_options.fabric,
			   .look_up_names = auth_look_up_names},
		.cluster = *cluster,
		.backing = g_options.backing,
		.stager_uid = g_options.stager_uid,
		.believes_clients = g_options.auth == AUTH_NONE,
		.scrub_interval_ns = g_options.scrub_interval_ns,
		.forward = g_options.forward,
	};
	struct env *env;

	for (unsigned i = 0; i < g_options.device_count; i++) {
		g_devices[i].drive.name = g_options.devices[i];
		commands_init(&g_devices[i]);
		config.store.drives[i] = &g_devices[i].drive;
	}
	int rc = reactors_open_first_env(&env, error) ?: target_create(&g_target, env, &config, error);

	g_target.backend.start_exported = tenant_io_start;
	g_target.count_exports = bdev_bbfs_count;
	return rc;
}

static mode_t given_umask;

/* SPDK has made the RPC socket by now. */
static void
start(void *context)
{
	umask(given_umask);
	steps_run(context);
}

int
main(int argc, char **argv)
{
	struct spdk_app_opts spdk;
	struct bb_error error;

	bb_psm_restore_signals(&(struct bb_signal_actions){0});
	spdk_app_opts_init(&spdk, sizeof(spdk));
	spdk.name = "bbtarget";
	spdk.print_level = SPDK_LOG_WARN;
	spdk.shutdown_cb = lifecycle_stop;
	options_parse(argc, argv, &spdk);

	raise_descriptor_limit();

	struct cluster_config cluster = {.rpc_socket = spdk.rpc_addr};

	if (member_config_read(&cluster, &error) != 0) {
		fprintf(stderr, "bbtarget: %s\n", error.text);
		member_config_free(&cluster);
		return 2;
	}
	settings_glue_init(&cluster, spdk.json_config_file != NULL);
	if (create_target(&cluster, &error) != 0) {
		fprintf(stderr, "bbtarget: %s\n", error.text);
		return EXIT_FAILURE;
	}

	/* A trace file that nothing writes to would only be left in /dev/shm by a crash. */
	if (spdk.tpoint_group_mask == NULL) {
		spdk.num_entries = 0;
	}
	int rc = prepare(&spdk, &error);

	if (rc != 0) {
		env_log(g_target.env, "%s", error.text);
	} else {
		g_lifecycle.without_hugepages = spdk.no_huge;
		/* Whoever can open the RPC socket can have SPDK write any file of this user's. */
		given_umask = umask(S_IRWXG | S_IRWXO);
		rc = spdk_app_start(&spdk, start, NULL) ?: g_lifecycle.status;
		spdk_app_fini();
	}
	if (!g_lifecycle.has_served) {
		devices_remove_created_files();
	}
	target_destroy(&g_target);
	member_config_free(&cluster);
	return rc == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
