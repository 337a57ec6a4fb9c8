/* An instance and its devices, and the publication of share tables. */
#include "fairshare/control/instance.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/*
 * Building a table takes some hundreds of nanoseconds for each node. This keeps it to a tenth of the thread.
 */
#define BUILD_PAUSE_NS_PER_NODE (2 * BB_NS_PER_US)
/* Every job is looked at once in so many ticks. */
#define AGE_TICKS 32

static struct fs_device *
own(const struct fairshare_device *device)
{
	return BB_CONTAINER_OF(device, struct fs_device, shared);
}

static int
publish(struct fairshare *fs, uint64_t now_ns)
{
	fs->now_ns = fs->built_ns = now_ns;

	struct fs_table *table = fs_table_build(fs);

	fs->changed = table == NULL;
	if (table == NULL) {
		return -ENOMEM;
	}
	table->older = fs_load(&fs->table);
	fs->generation = table->generation;
	atomic_store(&fs->table, table);
	return 0;
}

bool
fs_publish_if_due(struct fairshare *fs, uint64_t now_ns)
{
	unsigned nodes = HASH_COUNT(fs->forest.branches);

	return fs->changed &&
	       (nodes < 64 || !fs_before(now_ns, fs->built_ns + nodes * BUILD_PAUSE_NS_PER_NODE)) &&
	       publish(fs, now_ns) == 0;
}

static void
free_tables(struct fs_table *table)
{
	for (struct fs_table *older; table != NULL; table = older) {
		older = table->older;
		fs_table_free(table);
	}
}

/* Frees the tables that every queue has let go of. */
static bool
reclaim(struct fairshare *fs)
{
	struct fs_table *table = fs_load(&fs->table);
	uint64_t oldest = fs->generation;

	for (struct fs_device *device = fs->devices; device != NULL && table->older != NULL;
	     device = device->next) {
		for (uint64_t ports = atomic_load(&device->shared.ports_taken); ports != 0;
		     ports &= ports - 1) {
			oldest =
				bb_min(oldest,
				       atomic_load(&device->shared.ports[__builtin_ctzll(ports)].generation));
		}
	}
	if (oldest <= fs->oldest_generation) {
		return false;
	}
	fs->oldest_generation = oldest;
	while (table->generation > oldest && table->older != NULL) {
		table = table->older;
	}
	free_tables(table->older);
	table->older = NULL;
	return true;
}

struct fairshare *
fairshare_create(void)
{
	struct fairshare *fs = calloc(1, sizeof(*fs));

	if (fs == NULL) {
		return NULL;
	}
	fs->options = (struct fairshare_options){
		.lambda_ms = 100, .job_timeout_sec = 60, .claim_percent = 25, .tbf_spare = true};
	fs_slots_init(&fs->job_slots, 0);
	fs_forest_init(&fs->forest);
	tbf_init(&fs->rules);
	if (fairshare_set_policy(fs, "size-fair", NULL) != 0 || publish(fs, 0) != 0) {
		fairshare_destroy(fs);
		return NULL;
	}
	return fs;
}

void
fairshare_destroy(struct fairshare *fs)
{
	if (fs == NULL) {
		return;
	}
	assert(fs->devices == NULL);
	free_tables(fs_load(&fs->table));
	fs_registry_destroy(fs);
	fs_forest_destroy(&fs->forest);
	tbf_destroy(&fs->rules);
	fs_gift_destroy(&fs->gift);
	free(fs);
}

int
fairshare_tick(struct fairshare *fs, uint64_t now_ns)
{
	fs->now_ns = now_ns;
	for (struct fs_device *device = fs->devices; device != NULL; device = device->next) {
		fs_calibration_tick(&device->calibration, &device->shared, fs->fixed_cost_ns, now_ns);
	}
	fs_registry_age(fs, HASH_COUNT(fs->jobs) / AGE_TICKS + 1, now_ns);
	fs_forest_bound_lag(fs);
	fs_gift_tick(fs, now_ns);
	fs->changed |= fs_floors_are_stale(fs);

	bool published = fs_publish_if_due(fs, now_ns);

	return published + reclaim(fs);
}

int
fairshare_refresh(struct fairshare *fs, uint64_t now_ns)
{
	fs_registry_age(fs, HASH_COUNT(fs->jobs), now_ns);
	return fs->changed ? publish(fs, now_ns) : 0;
}

int
fairshare_set_policy(struct fairshare *fs, const char *policy, struct bb_error *error)
{
	struct fs_policy parsed;
	int rc = fs_policy_parse(policy, &parsed, error);

	if (rc == 0) {
		fs->policy = parsed;
		fs->changed = true;
	}
	return rc;
}

int
fairshare_set_rule(struct fairshare *fs, const char *command, struct bb_error *error)
{
	int rc = tbf_command(&fs->rules, command, error);

	fs->changed |= rc == 0;
	return rc;
}

void
fairshare_set_rule_position(struct fairshare *fs, const char *name, uint64_t position)
{
	for (struct tbf_rule *rule = fs->rules.first; rule != NULL; rule = rule->next) {
		if (strcmp(rule->name, name) == 0) {
			rule->position = position;
		}
	}
}

struct fairshare_options
fairshare_get_options(const struct fairshare *fs)
{
	return fs->options;
}

void
fairshare_set_options(struct fairshare *fs, const struct fairshare_options *options)
{
	fs->options = *options;
	fs->changed = true;
}

/* ---- Devices ---- */

static void
publish_costs(struct fs_device *device, bool anew)
{
	fs_calibration_publish(&device->calibration, &device->shared, device->fs->fixed_cost_ns, anew);
}

/* The lowest bit that no device has. Past 64 devices they share the last. */
static uint64_t
free_bit(const struct fairshare *fs)
{
	uint64_t taken = 0;

	for (const struct fs_device *device = fs->devices; device != NULL; device = device->next) {
		taken |= device->shared.bit;
	}
	return ~taken & (taken + 1) ?: UINT64_C(1) << 63;
}

struct fairshare_device *
fairshare_device_create(struct fairshare *fs, const char *name)
{
	struct fs_device *device = aligned_alloc(FS_CACHE_LINE, sizeof(*device));

	if (device == NULL) {
		return NULL;
	}
	memset(device, 0, sizeof(*device));
	snprintf(device->name, sizeof(device->name), "%s", name);
	device->shared.table = &fs->table;
	device->shared.bit = free_bit(fs);
	device->shared.probed_class = FS_NONE;
	device->fs = fs;
	device->next = fs->devices;
	fs->devices = device;
	fs_calibration_init(&device->calibration, NULL);
	publish_costs(device, true);
	/* Building a table gives the device its clocks. */
	if (publish(fs, fs->now_ns) != 0) {
		fairshare_device_destroy(&device->shared);
		return NULL;
	}
	return &device->shared;
}

void
fairshare_device_destroy(struct fairshare_device *shared)
{
	if (shared == NULL) {
		return;
	}
	struct fs_device *device = own(shared);
	struct fs_device **link = &device->fs->devices;

	assert(atomic_load(&shared->ports_taken) == 0);
	while (*link != device) {
		link = &(*link)->next;
	}
	*link = device->next;
	fs_clocks_destroy(&shared->clocks);
	free(device);
}

void
fairshare_device_set_budget(struct fairshare_device *device, uint64_t budget_us)
{
	own(device)->calibration.fixed_budget_ns = budget_us * BB_NS_PER_US;
	publish_costs(own(device), false);
}

uint64_t
fairshare_device_get_budget(const struct fairshare_device *device)
{
	return fs_load(&device->budget_ns) / BB_NS_PER_US;
}

void
fairshare_device_seed(struct fairshare_device *device, const double cost_ns[FAIRSHARE_COSTS])
{
	fs_calibration_init(&own(device)->calibration, cost_ns);
	publish_costs(own(device), true);
}

void
fairshare_set_costs(struct fairshare *fs, const double cost_ns[FAIRSHARE_COSTS])
{
	memcpy(fs->fixed_cost_ns, cost_ns, sizeof(fs->fixed_cost_ns));
	for (struct fs_device *device = fs->devices; device != NULL; device = device->next) {
		publish_costs(device, true);
	}
}

void
fairshare_get_costs(const struct fairshare *fs, double cost_ns[FAIRSHARE_COSTS])
{
	memcpy(cost_ns, fs->fixed_cost_ns, sizeof(fs->fixed_cost_ns));
}
