/* bbtarget: the command line, what can be checked before SPDK starts, and SPDK's start. */
#include <sys/resource.h>

#include "spdk/event.h"

#include "lifecycle.h"
#include "log.h"
#include "memory.h"
#include "options.h"
#include "serve/gate.h"
#include "storage/devices.h"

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
static void
spell_cores_as_list(struct spdk_app_opts *spdk)
{
	static char list[SPDK_CPUSET_SIZE * 6];
	struct spdk_cpuset cores = {0};
	char *end = list;

	if (spdk->lcore_map != NULL || spdk_cpuset_parse(&cores, spdk->reactor_mask ?: "1") != 0) {
		return;
	}
	for (uint32_t core = 0; core < SPDK_CPUSET_SIZE; core++) {
		if (spdk_cpuset_get_cpu(&cores, core)) {
			end += sprintf(end, "%c%u", end == list ? '[' : ',', core);
			spdk->reactor_mask = list;
		}
	}
	*end = ']';
}

/* Files are opened last, so that none is created for a target that cannot start. */
static int
prepare(struct spdk_app_opts *spdk, struct bb_error *error)
{
	if (spdk->json_config_file != NULL && access(spdk->json_config_file, R_OK) != 0) {
		return bb_fail(error, -EINVAL, "cannot read %s: %s", spdk->json_config_file, strerror(errno));
	}
	return devices_parse(error) ?: memory_plan(spdk, devices_ram_bytes(), devices_need_pci(), error)
				    ?: gate_bind(error)
				    ?: devices_open_files(error);
}

int
main(int argc, char **argv)
{
	struct spdk_app_opts spdk;
	struct bb_error error;

	spdk_app_opts_init(&spdk, sizeof(spdk));
	spdk.name = "bbtarget";
	spdk.print_level = SPDK_LOG_WARN;
	spdk.shutdown_cb = lifecycle_stop;
	options_parse(argc, argv, &spdk);

	/* A trace file that nothing writes to would only be left in /dev/shm by a crash. */
	if (spdk.tpoint_group_mask == NULL) {
		spdk.num_entries = 0;
	}
	spell_cores_as_list(&spdk);
	raise_descriptor_limit();

	int rc = prepare(&spdk, &error);

	if (rc != 0) {
		log_line("%s", error.text);
	} else {
		g_lifecycle.without_hugepages = spdk.no_huge;
		rc = spdk_app_start(&spdk, lifecycle_start, NULL) ?: g_lifecycle.status;
		spdk_app_fini();
	}
	if (!g_lifecycle.has_served) {
		devices_remove_created_files();
	}
	return rc == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
