/* The bbtarget_* methods of JSON-RPC, and their part of save_config. */
#include "spdk/bdev_module.h"
#include "spdk/rpc.h"

#include "bdev/fairshare/rpc_params.h"
#include "devices/devices.h"
#include "gate/gate.h"
#include "meta/clients/client.h"
#include "methods/forward.h"
#include "reactors/cores.h"
#include "reactors/reactors.h"
#include "rpc/session.h"
#include "store/health.h"
#include "store/store.h"
#include "util/util.h"

#define BUDGET_US_MAX 10000000
#define ALL_CORES UINT64_MAX

struct reactor_settings {
	uint64_t core;
	uint64_t batch;
	uint64_t budget_us;
	int idle;
	bool takes_connections;
};

struct speed_setting {
	char speed[256];
};

/* What RPC has set, as against what the command line or the defaults gave. Only that is saved. */
static struct {
	bool batch[SPDK_CPUSET_SIZE]; /* by a reactor's index */
	bool idle[SPDK_CPUSET_SIZE];  /* by core */
	uint64_t budget_us;
	struct speed_setting speed;
} changed;

static void
write_store(struct spdk_json_write_ctx *json)
{
	struct bbfs_info info = {0};
	struct bb_error cause;

	spdk_json_write_named_array_begin(json, "devices");
	for (unsigned i = 0; i < g_options.device_count; i++) {
		spdk_json_write_object_begin(json);
		spdk_json_write_named_string(json, "name", g_devices[i].drive.name);
		spdk_json_write_named_uint64(json, "size_bytes", g_devices[i].drive.size_bytes);
		spdk_json_write_object_end(json);
	}
	spdk_json_write_array_end(json);
	spdk_json_write_named_string(json, "health", health_names[store_health(g_target.store, &cause)]);
	rpc_mend_utf8(cause.text);
	spdk_json_write_named_string(json, "health_cause", cause.text);
	spdk_json_write_named_bool(json, "forwarding", g_target.forward != NULL);
	if (g_lifecycle.ready && g_target.store->fs != NULL) {
		bbfs_get_info(g_target.store->fs, &info);
	}
	spdk_json_write_named_uint64(json, "total_bytes", info.total_bytes);
	spdk_json_write_named_uint64(json, "free_bytes", info.free_bytes);
	spdk_json_write_named_uint64(json, "files", info.inodes);
}

static void
rpc_bbtarget_get_status(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	if (!rpc_params_read(request, params, NULL, 0, NULL, NULL)) {
		return;
	}
	struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(request);
	uint64_t control_bytes =
		core_at(0)->reactor.counters.control_bytes; /* this thread's own, so it cannot move */
	uint64_t all_bytes = 0;

	for (unsigned i = 0; i < core_count(); i++) {
		all_bytes +=
			core_at(i)->reactor.counters.read_bytes + core_at(i)->reactor.counters.write_bytes;
	}
	spdk_json_write_object_begin(json);
	spdk_json_write_named_bool(json, "ready", g_lifecycle.ready);
	spdk_json_write_named_string(json, "listen", gate_address());
	spdk_json_write_named_string(json, "version", BB_VERSION);
	spdk_json_write_named_string(json, "fabric", gate_fabric_name());
	spdk_json_write_named_string(json, "endpoint", gate_endpoint_name());
	spdk_json_write_named_uint64(json, "fabric_bytes", all_bytes - control_bytes);
	spdk_json_write_named_uint64(json, "control_bytes", control_bytes);
	write_store(json);
	spdk_json_write_named_uint32(json, "clients", session_count(g_target.server));
	spdk_json_write_named_uint32(json, "absent_clients", g_target.clients->probes.running_count);
	spdk_json_write_named_uint32(json, "open_files", files_open_count(g_target.clients));
	spdk_json_write_object_end(json);
	spdk_jsonrpc_end_result(request, json);
}
SPDK_RPC_REGISTER("bbtarget_get_status", rpc_bbtarget_get_status, SPDK_RPC_STARTUP | SPDK_RPC_RUNTIME)

static const struct rpc_param reactor_params[] = {
	{RPC_COUNT(struct reactor_settings, core, 0, SPDK_CPUSET_SIZE)},
	{RPC_COUNT(struct reactor_settings, batch, 1, BATCH_MAX)},
	{RPC_COUNT(struct reactor_settings, budget_us, 0, BUDGET_US_MAX)},
	{RPC_CHOICE(struct reactor_settings, idle, idle_mode_names)},
	{RPC_BOOL(struct reactor_settings, takes_connections)},
};
#define GIVEN_TAKES_CONNECTIONS (1U << 4)

static bool
is_chosen(const struct core *core, const struct reactor_settings *settings)
{
	return settings->core == ALL_CORES || settings->core == core->number;
}

/* Answers the request and returns NULL if there is none. */
static struct core *
find_reactor(struct spdk_jsonrpc_request *request, uint64_t number)
{
	struct bb_error error;

	for (unsigned i = 0; i < core_count(); i++) {
		if (core_at(i)->number == number) {
			return core_at(i);
		}
	}
	rpc_reply(request,
		  bb_fail(&error, -EINVAL, "core %" PRIu64 " has no reactor; bbctl reactors lists them",
			  number),
		  &error);
	return NULL;
}

/* Reads the first `count` of reactor_params. Answers the request and returns false if they are bad. */
static bool
read_reactor_settings(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params, size_t count,
		      struct reactor_settings *settings, uint32_t *given)
{
	struct bb_error error;

	*settings = (struct reactor_settings){.core = ALL_CORES, .budget_us = UINT64_MAX, .idle = -1};
	if (!rpc_params_read(request, params, reactor_params, count, settings, given)) {
		return false;
	}
	if (reactors_device() == NULL) {
		int rc = g_lifecycle.phase == UNDOING
				 ? bb_fail(&error, -ESHUTDOWN, "the target is stopping")
				 : bb_fail(&error, -ENOMEM, "the target is short of memory");

		rpc_reply(request, rc, &error);
		return false;
	}
	return settings->core == ALL_CORES || find_reactor(request, settings->core) != NULL;
}

static void
write_reactor(struct spdk_json_write_ctx *json, const struct core *core)
{
	const struct {
		const char *name;
		uint64_t value;
	} numbers[] = {
		{"core", core->number},
		{"lcore", core->lcore},
		{"batch", core->reactor.batch},
		{"budget_us", fairshare_device_get_budget(reactors_device())},
		{"connections", core->reactor.counters.connections},
		{"queued", core->reactor.counters.queued},
		{"in_flight", core->reactor.counters.in_flight},
		{"requests", core->reactor.counters.requests},
		{"read_bytes", core->reactor.counters.read_bytes},
		{"write_bytes", core->reactor.counters.write_bytes},
		{"busy_us", core->reactor.counters.busy_ns / BB_NS_PER_US},
		{"idle_us", core->reactor.counters.idle_ns / BB_NS_PER_US},
	};

	spdk_json_write_object_begin(json);
	for (size_t i = 0; i < BB_COUNT_OF(numbers); i++) {
		spdk_json_write_named_uint64(json, numbers[i].name, numbers[i].value);
	}
	spdk_json_write_named_string(json, "idle", idle_mode_names[core->idle]);
	spdk_json_write_named_bool(json, "owns_store", core == core_at(0));
	spdk_json_write_named_bool(json, "takes_connections", core->reactor.is_accepting);
	spdk_json_write_object_end(json);
}

static void
rpc_bbtarget_get_reactors(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct reactor_settings settings;

	if (!read_reactor_settings(request, params, 1, &settings, NULL)) {
		return;
	}
	struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(request);

	spdk_json_write_array_begin(json);
	for (unsigned i = 0; i < core_count(); i++) {
		if (is_chosen(core_at(i), &settings)) {
			write_reactor(json, core_at(i));
		}
	}
	spdk_json_write_array_end(json);
	spdk_jsonrpc_end_result(request, json);
}
SPDK_RPC_REGISTER("bbtarget_get_reactors", rpc_bbtarget_get_reactors, SPDK_RPC_RUNTIME)

static bool
leaves_one_open(const struct reactor_settings *settings)
{
	for (unsigned i = 0; i < core_count(); i++) {
		if (is_chosen(core_at(i), settings) ? settings->takes_connections
						    : core_at(i)->reactor.is_accepting) {
			return true;
		}
	}
	return false;
}

static void
rpc_bbtarget_set_reactor(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct reactor_settings settings;
	uint32_t given;

	if (!read_reactor_settings(request, params, BB_COUNT_OF(reactor_params), &settings, &given)) {
		return;
	}
	if ((given & GIVEN_TAKES_CONNECTIONS) && !leaves_one_open(&settings)) {
		rpc_reply(request, -EINVAL,
			  &(struct bb_error){"no reactor would take connections; turn another on first"});
		return;
	}
	for (unsigned i = 0; i < core_count(); i++) {
		struct core *core = core_at(i);

		if (is_chosen(core, &settings) && settings.batch != 0) {
			core->reactor.batch = (uint32_t)settings.batch;
			changed.batch[i] = true;
		}
		if (is_chosen(core, &settings) && settings.idle >= 0) {
			core->idle = settings.idle;
			changed.idle[core->number] = true;
		}
		if (is_chosen(core, &settings) && (given & GIVEN_TAKES_CONNECTIONS)) {
			server_set_accepting(&core->reactor, settings.takes_connections);
		}
	}
	/* The budget is the devices', so all reactors have the same. */
	if (settings.budget_us != UINT64_MAX) {
		fairshare_device_set_budget(reactors_device(), settings.budget_us);
		changed.budget_us = settings.budget_us;
	}
	rpc_reply(request, 0, NULL);
}
SPDK_RPC_REGISTER("bbtarget_set_reactor", rpc_bbtarget_set_reactor, SPDK_RPC_RUNTIME)

/* How to idle depends on who else uses a core, so that setting stays with the core. */
static void
rpc_bbtarget_move_store(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {
		{RPC_COUNT(struct reactor_settings, core, 0, SPDK_CPUSET_SIZE), .required = true}};
	struct reactor_settings settings;
	struct core *owner = core_at(0), *other;
	struct bb_error error;

	if (!rpc_params_read(request, params, table, BB_COUNT_OF(table), &settings, NULL) ||
	    (other = find_reactor(request, settings.core)) == NULL) {
		return;
	}
	int rc = other != owner ? cores_trade(owner, other, &error) : 0;

	if (rc == 0) {
		owner->idle = atomic_exchange(&other->idle, owner->idle);
	}
	rpc_reply(request, rc, &error);
}
SPDK_RPC_REGISTER("bbtarget_move_store", rpc_bbtarget_move_store, SPDK_RPC_RUNTIME)

static void
rpc_bbtarget_set_device_speed(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {
		{RPC_TEXT(struct speed_setting, speed, 1), .required = true}};
	struct speed_setting setting;
	struct bdev_slow_speed speed;
	struct bb_error error;

	if (!rpc_params_read(request, params, table, BB_COUNT_OF(table), &setting, NULL)) {
		return;
	}
	int rc = g_options.slowed
			 ? bdev_slow_parse_speed(setting.speed, &speed, &error)
			 : bb_fail(&error, -EINVAL, "this target was started without --device-speed");

	if (rc == 0) {
		devices_set_speed(&speed);
		changed.speed = setting;
	}
	rpc_reply(request, rc, &error);
}
SPDK_RPC_REGISTER("bbtarget_set_device_speed", rpc_bbtarget_set_device_speed, SPDK_RPC_RUNTIME)

static void
write_reactor_config(struct spdk_json_write_ctx *json, unsigned index)
{
	const struct core *core = core_at(index);

	if (!changed.batch[index] && !changed.idle[core->number] && core->reactor.is_accepting) {
		return;
	}
	rpc_config_begin(json, "bbtarget_set_reactor");
	spdk_json_write_named_uint32(json, "core", core->number);
	if (changed.batch[index]) {
		spdk_json_write_named_uint32(json, "batch", core->reactor.batch);
	}
	if (changed.idle[core->number]) {
		spdk_json_write_named_string(json, "idle", idle_mode_names[core->idle]);
	}
	if (!core->reactor.is_accepting) {
		spdk_json_write_named_bool(json, "takes_connections", false);
	}
	rpc_config_end(json);
}

static int
write_config(struct spdk_json_write_ctx *json)
{
	forward_write_config(json);
	/* First, since the other settings name reactors by their cores. */
	if (core_at(0)->number != core_at(0)->lcore) {
		rpc_config_begin(json, "bbtarget_move_store");
		spdk_json_write_named_uint32(json, "core", core_at(0)->number);
		rpc_config_end(json);
	}
	for (unsigned i = 0; i < core_count(); i++) {
		write_reactor_config(json, i);
	}
	if (changed.budget_us != 0) {
		rpc_config_begin(json, "bbtarget_set_reactor");
		spdk_json_write_named_uint64(json, "budget_us", changed.budget_us);
		rpc_config_end(json);
	}
	if (changed.speed.speed[0] != '\0') {
		rpc_config_begin(json, "bbtarget_set_device_speed");
		spdk_json_write_named_string(json, "speed", changed.speed.speed);
		rpc_config_end(json);
	}
	return 0;
}

static int
init_module(void)
{
	return 0;
}

/* A bdev module is the public way into save_config. */
static struct spdk_bdev_module config_module = {
	.name = "bbtarget", .module_init = init_module, .config_json = write_config};
SPDK_BDEV_MODULE_REGISTER(bbtarget, &config_module)
