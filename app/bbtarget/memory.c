#include "memory.h"

#include <mntent.h>
#include <stdatomic.h>

#include "spdk/cpuset.h"
#include "spdk/file.h"
#include "spdk/json.h"
#include "spdk/thread.h"

#include "util/units.h"
#include "util/util.h"

/*
 * SPDK's pools with an NVMe-oF transport, and each reactor's buffers. Without hugepages, only what is used is
 * touched.
 */
#define BASE_MIB 1024
#define PER_REACTOR_MIB 128
#define TOUCHED_MIB 256
#define HUGEPAGES_MIB 512

/* Large buffers for eight exports whose commands all wait, and what a core's threads keep for themselves. */
#define LARGE_BUFFERS 2048
#define LARGE_BUFFERS_PER_REACTOR 128
#define SMALL_BUFFERS_PER_REACTOR 640

static uint64_t
meminfo(const char *key)
{
	FILE *file = fopen("/proc/meminfo", "re");
	uint64_t value = 0;
	char line[128];

	while (file != NULL && fgets(line, sizeof(line), file) != NULL) {
		if (strncmp(line, key, strlen(key)) == 0) {
			value = strtoull(line + strlen(key), NULL, 10);
		}
	}
	if (file != NULL) {
		fclose(file);
	}
	return value;
}

/* The least limit of this process's control group and those above it. */
static uint64_t
cgroup_limit_bytes(void)
{
	size_t size = 0;
	char *groups = spdk_posix_file_load_from_name("/proc/self/cgroup", &size);
	char *group = groups != NULL ? memmem(groups, size, "0::/", 4) : NULL;
	char *end = group != NULL ? memchr(group, '\n', size - (size_t)(group - groups)) : NULL;
	uint64_t least = UINT64_MAX;

	for (; end != NULL; end = strrchr(group, '/')) {
		char *limit;

		*end = '\0';
		if (spdk_read_sysfs_attribute(&limit, "/sys/fs/cgroup%s/memory.max", group + 3) == 0) {
			least = bb_min(least, strtoull(limit, NULL, 10) ?: UINT64_MAX);
			free(limit);
		}
	}
	free(groups);
	return least;
}

static bool
hugepages_usable(uint64_t bytes)
{
	FILE *mounts = setmntent("/proc/mounts", "re");
	bool writable = false;

	for (struct mntent *mount; mounts != NULL && (mount = getmntent(mounts)) != NULL;) {
		writable |= strcmp(mount->mnt_type, "hugetlbfs") == 0 && access(mount->mnt_dir, W_OK) == 0;
	}
	if (mounts != NULL) {
		endmntent(mounts);
	}
	return writable && meminfo("HugePages_Free:") * meminfo("Hugepagesize:") * BB_KIB >= bytes;
}

static uint64_t
number_in(struct spdk_json_val *object, const char *name)
{
	struct spdk_json_val *value;
	uint64_t number = 0;

	if (spdk_json_find(object, name, NULL, &value, SPDK_JSON_VAL_NUMBER) == 0) {
		spdk_json_number_to_uint64(value, &number);
	}
	return number;
}

static uint64_t
pool_bytes(const struct spdk_iobuf_opts *pools)
{
	return pools->small_pool_count * pools->small_bufsize +
	       pools->large_pool_count * pools->large_bufsize;
}

/* Returns the pools' size. A configuration file overrules this. */
static uint64_t
size_pools(uint64_t reactors)
{
	struct spdk_iobuf_opts pools;

	spdk_iobuf_get_opts(&pools, sizeof(pools));
	pools.large_pool_count = LARGE_BUFFERS + reactors * LARGE_BUFFERS_PER_REACTOR;
	pools.small_pool_count += reactors * SMALL_BUFFERS_PER_REACTOR;
	spdk_iobuf_set_opts(&pools);
	return pool_bytes(&pools);
}

/* What a call in a configuration file takes beyond the plan, which has `planned_pool_bytes`. */
static uint64_t
bytes_of_call(struct spdk_json_val *method, struct spdk_json_val *params, uint64_t planned_pool_bytes)
{
	struct spdk_iobuf_opts pools;

	if (spdk_json_strequal(method, "bdev_malloc_create")) {
		return number_in(params, "num_blocks") * number_in(params, "block_size");
	}
	if (!spdk_json_strequal(method, "iobuf_set_options")) {
		return 0;
	}
	spdk_iobuf_get_opts(&pools, sizeof(pools));
	pools.small_pool_count = number_in(params, "small_pool_count") ?: pools.small_pool_count;
	pools.large_pool_count = number_in(params, "large_pool_count") ?: pools.large_pool_count;
	pools.small_bufsize = (uint32_t)number_in(params, "small_bufsize") ?: pools.small_bufsize;
	pools.large_bufsize = (uint32_t)number_in(params, "large_bufsize") ?: pools.large_bufsize;
	return bb_max(pool_bytes(&pools), planned_pool_bytes) - planned_pool_bytes;
}

/* SPDK reports a bad file later. */
static uint64_t
configured_bytes(const char *path, uint64_t planned_pool_bytes)
{
	struct stat st;
	size_t size = 0;
	/* What is read from a pipe here would be gone for SPDK. */
	bool is_file = path != NULL && stat(path, &st) == 0 && S_ISREG(st.st_mode);
	char *text = is_file ? spdk_posix_file_load_from_name(path, &size) : NULL;
	ssize_t count =
		text != NULL ? spdk_json_parse(text, size, NULL, 0, NULL, SPDK_JSON_PARSE_FLAG_ALLOW_COMMENTS)
			     : 0;
	struct spdk_json_val *values = count > 0 ? calloc((size_t)count, sizeof(*values)) : NULL;
	uint64_t total = 0;

	if (values != NULL) {
		count = spdk_json_parse(text, size, values, (size_t)count, NULL,
					SPDK_JSON_PARSE_FLAG_ALLOW_COMMENTS);
	}
	for (ssize_t i = 0; values != NULL && i < count; i++) {
		struct spdk_json_val *method, *params;

		if (values[i].type == SPDK_JSON_VAL_OBJECT_BEGIN &&
		    spdk_json_find_string(&values[i], "method", NULL, &method) == 0 &&
		    spdk_json_find(&values[i], "params", NULL, &params, SPDK_JSON_VAL_OBJECT_BEGIN) == 0) {
			total += bytes_of_call(method, params, planned_pool_bytes);
		}
	}
	free(values);
	free(text);
	return total;
}

static uint64_t
count_reactors(const struct spdk_app_opts *spdk)
{
	struct spdk_cpuset cores = {0};

	if (spdk->lcore_map != NULL) {
		return (uint64_t)sysconf(_SC_NPROCESSORS_ONLN);
	}
	return spdk->reactor_mask != NULL && spdk_cpuset_parse(&cores, spdk->reactor_mask) == 0
		       ? spdk_cpuset_count(&cores)
		       : 1;
}

int
memory_plan(struct spdk_app_opts *spdk, uint64_t ram_bytes, bool needs_pci, struct bb_error *error)
{
	uint64_t available_bytes =
		bb_min(meminfo("MemAvailable:") * BB_KIB ?: UINT64_MAX, cgroup_limit_bytes());
	uint64_t reactors = count_reactors(spdk);
	uint64_t own_mib = reactors * PER_REACTOR_MIB +
			   configured_bytes(spdk->json_config_file, size_pools(reactors)) / BB_MIB;
	uint64_t least_mib = spdk->mem_size > 0 ? (uint64_t)spdk->mem_size : HUGEPAGES_MIB + own_mib;

	if (ram_bytes > 0 && ram_bytes + TOUCHED_MIB * BB_MIB > available_bytes) {
		return bb_fail(
			error, -ENOMEM,
			"RAM devices of %s do not fit in the %s of memory that is available; ask for less",
			bb_format_size(ram_bytes).text, bb_format_size(available_bytes).text);
	}
	if (spdk->mem_size > 0 && least_mib < reactors * PER_REACTOR_MIB) {
		return bb_fail(error, -ENOMEM,
			       "-s: %d MiB is too little for the buffers; give more, or leave it out",
			       spdk->mem_size);
	}
	if (spdk->hugedir == NULL && !hugepages_usable(least_mib * BB_MIB)) {
		spdk->no_huge = true;
	}
	if (spdk->no_huge && spdk->mem_size <= 0) {
		spdk->mem_size = (int)(BASE_MIB + own_mib);
	}
	/* Without hugepages, only VFIO lets a drive reach the memory. */
	if (spdk->no_huge && !needs_pci && spdk->num_pci_addr == 0 && access("/dev/vfio/vfio", W_OK) != 0) {
		spdk->no_pci = true;
	}
	return 0;
}

/*
 * DPDK fills what is freed with zeros. Without hugepages, a target would so take 430 MiB as it stops, for
 * pools that it has never touched. The linker's --wrap leads SPDK's calls, and ours, here.
 */
static atomic_bool freeing = true;

void
memory_stop_freeing(void)
{
	freeing = !g_lifecycle.without_hugepages;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
void __real_spdk_free(void *buffer);
void __wrap_spdk_free(void *buffer);
void __wrap_spdk_dma_free(void *buffer) __attribute__((alias("__wrap_spdk_free")));

void
__wrap_spdk_free(void *buffer)
{
	if (freeing) {
		__real_spdk_free(buffer);
	}
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
