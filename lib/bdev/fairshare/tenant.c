#include "bdev/fairshare/tenant.h"

#include <stdatomic.h>

#include "spdk/string.h"
#include "spdk/thread.h"

#include "bdev/fairshare/rpc_params.h"
#include "bdev/fairshare/service.h"
#include "fairshare/control.h"
#include "util/util.h"

static LIST_HEAD(, tenant) tenants;

static struct tenant *
tenant_of(struct tenant_io *io)
{
	return spdk_bdev_io_from_ctx(io)->bdev->ctxt;
}

/* ---- An I/O's way ---- */

static void
start(struct tenant_io *io, bool picked)
{
	io->picked = picked;
	io->channel->started++;
	tenant_of(io)->backend->start(io);
}

void
tenant_io_start(struct fairshare_request *picked)
{
	struct tenant_io *io = picked->context;

	TAILQ_REMOVE(&io->channel->waiting, io, link);
	start(io, true);
}

void
tenant_io_end(struct tenant_io *io, bool success)
{
	struct tenant_channel *channel = io->channel;

	if (io->picked) {
		fairshare_complete(channel->queue, &io->scheduled, success ? io->scheduled.bytes : 0,
				   fairshare_service_poll_ns());
	}
	if (--channel->started == 0 && channel->reset != NULL) {
		spdk_for_each_channel_continue(channel->reset, 0);
		channel->reset = NULL;
	}
}

static enum fairshare_kind
kind_of(enum spdk_bdev_io_type type)
{
	if (type == SPDK_BDEV_IO_TYPE_WRITE || type == SPDK_BDEV_IO_TYPE_WRITE_ZEROES) {
		return FAIRSHARE_WRITE;
	}
	return type == SPDK_BDEV_IO_TYPE_READ ? FAIRSHARE_READ : FAIRSHARE_META;
}

static void
wait_for_turn(const struct tenant *tenant, struct tenant_io *io)
{
	struct fairshare_queue *queue = io->channel->queue;
	uint64_t now_ns = fairshare_service_poll_ns();

	if (tenant->backend->picks_on_arrival && fairshare_pass(queue, &io->scheduled, now_ns)) {
		start(io, true);
		return;
	}
	if (fairshare_enqueue(queue, &io->scheduled, now_ns) != 0) {
		spdk_bdev_io_complete(spdk_bdev_io_from_ctx(io), SPDK_BDEV_IO_STATUS_NOMEM);
		return;
	}
	TAILQ_INSERT_TAIL(&io->channel->waiting, io, link);
}

static void
admit(struct spdk_io_channel *channel, struct spdk_bdev_io *bdev_io, bool has_buffer)
{
	struct tenant_io *io = (struct tenant_io *)bdev_io->driver_ctx;
	struct tenant *tenant = bdev_io->bdev->ctxt;

	io->channel = spdk_io_channel_get_ctx(channel);
	io->scheduled.context = io;
	io->scheduled.job = tenant->job;
	io->scheduled.continues = false;
	io->scheduled.kind = kind_of(bdev_io->type);
	io->scheduled.bytes =
		io->scheduled.kind != FAIRSHARE_META ? bdev_io->u.bdev.num_blocks * tenant->bdev.blocklen : 0;
	if (!has_buffer) {
		spdk_bdev_io_complete(bdev_io, SPDK_BDEV_IO_STATUS_FAILED);
	} else if (atomic_load_explicit(&tenant->hurried, memory_order_relaxed) ||
		   atomic_load_explicit(&tenant->exempt, memory_order_relaxed)) {
		start(io, false);
	} else {
		wait_for_turn(tenant, io);
	}
}

static struct tenant_io *
withdraw(struct tenant_io *io)
{
	TAILQ_REMOVE(&io->channel->waiting, io, link);
	fairshare_cancel(io->channel->queue, &io->scheduled);
	return io;
}

static void
abort_waiting(struct tenant_io *io)
{
	spdk_bdev_io_complete(spdk_bdev_io_from_ctx(withdraw(io)), SPDK_BDEV_IO_STATUS_ABORTED);
}

/* An I/O that has started is about to end by itself. */
static void
abort_one(struct tenant_channel *channel, struct spdk_bdev_io *abort)
{
	struct tenant_io *io;

	TAILQ_FOREACH(io, &channel->waiting, link) {
		if (spdk_bdev_io_from_ctx(io) == abort->u.abort.bio_to_abort) {
			abort_waiting(io);
			spdk_bdev_io_complete(abort, SPDK_BDEV_IO_STATUS_SUCCESS);
			return;
		}
	}
	spdk_bdev_io_complete(abort, SPDK_BDEV_IO_STATUS_FAILED);
}

/* A reset never reaches the device, where it would abort the I/O of other jobs. */
static void
reset_channel(struct spdk_io_channel_iter *walk)
{
	struct tenant_channel *channel = spdk_io_channel_get_ctx(spdk_io_channel_iter_get_channel(walk));

	while (!TAILQ_EMPTY(&channel->waiting)) {
		abort_waiting(TAILQ_FIRST(&channel->waiting));
	}
	if (channel->started > 0) {
		channel->reset = walk;
	} else {
		spdk_for_each_channel_continue(walk, 0);
	}
}

static void
end_reset(struct spdk_io_channel_iter *walk, int status)
{
	spdk_bdev_io_complete(spdk_io_channel_iter_get_ctx(walk),
			      status == 0 ? SPDK_BDEV_IO_STATUS_SUCCESS : SPDK_BDEV_IO_STATUS_FAILED);
}

void
tenant_submit(struct spdk_io_channel *channel, struct spdk_bdev_io *bdev_io)
{
	switch (bdev_io->type) {
	case SPDK_BDEV_IO_TYPE_READ:
	case SPDK_BDEV_IO_TYPE_WRITE:
		spdk_bdev_io_get_buf(bdev_io, admit, bdev_io->u.bdev.num_blocks * bdev_io->bdev->blocklen);
		break;
	case SPDK_BDEV_IO_TYPE_ABORT:
		abort_one(spdk_io_channel_get_ctx(channel), bdev_io);
		break;
	case SPDK_BDEV_IO_TYPE_RESET:
		spdk_for_each_channel(bdev_io->bdev->ctxt, reset_channel, bdev_io, end_reset);
		break;
	default:
		admit(channel, bdev_io, true);
	}
}

/* ---- For an application that has its own I/O wait in a tenant ---- */

struct tenant *
tenant_find(const char *name)
{
	const struct spdk_bdev *bdev = spdk_bdev_get_by_name(name);
	struct tenant *tenant;

	LIST_FOREACH(tenant, &tenants, link) {
		if (&tenant->bdev == bdev) {
			return tenant;
		}
	}
	return NULL;
}

void
tenant_exempt(struct tenant *tenant, bool exempt)
{
	tenant->exempt = exempt;
}

struct held_check {
	bool any_waits;
	bool any_has_started;
	void (*held)(void *context);
	void *context;
};

static void
check_channel(struct spdk_io_channel_iter *walk)
{
	struct tenant_channel *channel = spdk_io_channel_get_ctx(spdk_io_channel_iter_get_channel(walk));
	struct held_check *check = spdk_io_channel_iter_get_ctx(walk);

	check->any_waits |= !TAILQ_EMPTY(&channel->waiting);
	check->any_has_started |= channel->started > 0;
	spdk_for_each_channel_continue(walk, 0);
}

static void
end_check(struct spdk_io_channel_iter *walk, int status)
{
	struct held_check *check = spdk_io_channel_iter_get_ctx(walk);

	if (status == 0 && check->any_waits && !check->any_has_started) {
		check->held(check->context);
	}
	free(check);
}

void
tenant_check_held(struct tenant *tenant, void (*held)(void *context), void *context)
{
	struct held_check *check = malloc(sizeof(*check));

	if (check != NULL) {
		*check = (struct held_check){.held = held, .context = context};
		spdk_for_each_channel(tenant, check_channel, check, end_check);
	}
}

/* ---- Removal. Its users close it only once their I/O has ended, so that must not wait for a cap. ---- */

static void
hurry_channel(struct spdk_io_channel_iter *walk)
{
	struct tenant_channel *channel = spdk_io_channel_get_ctx(spdk_io_channel_iter_get_channel(walk));

	while (!TAILQ_EMPTY(&channel->waiting)) {
		start(withdraw(TAILQ_FIRST(&channel->waiting)), false);
	}
	spdk_for_each_channel_continue(walk, 0);
}

static void
end_hurry(struct spdk_io_channel_iter *walk, int status)
{
	(void)walk;
	(void)status;
}

static void
hurry(struct tenant *tenant)
{
	if (!atomic_exchange(&tenant->hurried, true)) {
		spdk_for_each_channel(tenant, hurry_channel, NULL, end_hurry);
	}
}

void
tenants_hurry(void)
{
	struct tenant *tenant;

	LIST_FOREACH(tenant, &tenants, link) {
		hurry(tenant);
	}
}

void
tenant_remove(struct tenant *tenant, spdk_bdev_unregister_cb done, void *context)
{
	hurry(tenant);
	spdk_bdev_unregister(&tenant->bdev, done, context);
}

void
tenants_remove(const struct tenant_backend *backend)
{
	struct tenant *tenant;

	LIST_FOREACH(tenant, &tenants, link) {
		if (tenant->backend == backend) {
			tenant_remove(tenant, NULL, NULL);
		}
	}
}

static void
release(void *context)
{
	struct tenant *tenant = context;

	if (tenant->job != NULL) {
		fairshare_job_leave(fairshare_service(), tenant->job, fairshare_service_now_ns());
	}
	tenant->backend->release(tenant);
}

static void
close_channels(void *context)
{
	struct tenant *tenant = context;

	tenant->hurried = true;
	spdk_io_device_unregister(tenant, release);
}

int
tenant_destruct(void *tenant)
{
	spdk_thread_send_msg(spdk_thread_get_app_thread(), close_channels, tenant);
	return 1;
}

void
tenant_released(struct tenant *tenant)
{
	if (tenant->registered) {
		LIST_REMOVE(tenant, link);
		spdk_bdev_destruct_done(&tenant->bdev, 0);
	}
}

/* ---- Registration ---- */

static int
open_channel(void *context, void *channel)
{
	struct tenant *tenant = context;

	TAILQ_INIT(&((struct tenant_channel *)channel)->waiting);
	return tenant->backend->open_channel(tenant, channel);
}

struct spdk_io_channel *
tenant_get_channel(void *tenant)
{
	return spdk_get_io_channel(tenant);
}

/*
 * The operator makes a tenant, so it may join any job. It is a user and a group of its own until told
 * otherwise.
 */
static int
join_job(struct tenant *tenant, struct bb_error *error)
{
	struct fairshare_job_settings settings;

	fairshare_get_job(fairshare_service(), tenant->job_id, &settings);

	const struct fairshare_claim claim = {
		.id = tenant->job_id,
		.user = tenant->job_id,
		.group = tenant->job_id,
		.account = "",
		.uid = (uint32_t)settings.owner_uid,
		.gid = FAIRSHARE_NO_UID,
		.size = 1,
	};

	return fairshare_job_join(fairshare_service(), &claim, fairshare_service_now_ns(), &tenant->job,
				  error);
}

int
tenant_check_name(const char *name, struct bb_error *error)
{
	return spdk_bdev_get_by_name(name) != NULL
		       ? bb_fail(error, -EEXIST, "there is a bdev \"%s\" already; choose another name", name)
		       : 0;
}

static int
register_bdev(struct tenant *tenant, struct bb_error *error)
{
	int rc = tenant_check_name(tenant->name, error) ?: join_job(tenant, error);

	if (rc == 0 && (rc = spdk_bdev_register(&tenant->bdev)) != 0) {
		bb_error_set(error, "cannot register the bdev \"%s\": %s", tenant->name, spdk_strerror(-rc));
	}
	return rc;
}

int
tenant_register(struct tenant *tenant, struct bb_error *error)
{
	const struct tenant_backend *backend = tenant->backend;
	struct spdk_bdev *bdev = &tenant->bdev;

	bdev->name = tenant->name;
	bdev->product_name = (char *)backend->product_name;
	bdev->ctxt = tenant;
	bdev->module = backend->module;
	bdev->fn_table = backend->functions;
	bdev->max_rw_size = bdev->max_write_zeroes = bb_max(TENANT_PIECE_BYTES / bdev->blocklen, 1);
	spdk_io_device_register(tenant, open_channel, backend->close_channel, backend->channel_bytes,
				tenant->name);

	int rc = register_bdev(tenant, error);

	if (rc != 0) {
		close_channels(tenant);
		return rc;
	}
	tenant->registered = true;
	LIST_INSERT_HEAD(&tenants, tenant, link);
	return 0;
}

/* ---- RPC ---- */

void
tenant_rpc_created(struct spdk_jsonrpc_request *request, const char *name, int rc,
		   const struct bb_error *error)
{
	if (rc != 0) {
		rpc_reply(request, rc, error);
		return;
	}
	struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(request);

	spdk_json_write_string(json, name);
	spdk_jsonrpc_end_result(request, json);
}

static void
on_deleted(void *request, int rc)
{
	struct bb_error error;

	rpc_reply(request, bb_fail(&error, rc, "cannot delete the bdev: %s", spdk_strerror(-rc)), &error);
}

void
tenant_rpc_delete(const struct tenant_backend *backend, struct spdk_jsonrpc_request *request,
		  const struct spdk_json_val *params)
{
	struct deletion {
		char name[FAIRSHARE_NAME_MAX + 1];
	} deletion;
	static const struct rpc_param table[] = {{RPC_TEXT(struct deletion, name, 1), .required = true}};
	struct bb_error error;

	if (!rpc_params_read(request, params, table, BB_COUNT_OF(table), &deletion, NULL)) {
		return;
	}
	struct spdk_bdev *bdev = spdk_bdev_get_by_name(deletion.name);

	if (bdev != NULL && bdev->module == backend->module) {
		tenant_remove(bdev->ctxt, on_deleted, request);
		return;
	}
	bb_error_set(&error, "there is no %s bdev \"%s\"; bdev_get_bdevs lists them", backend->product_name,
		     deletion.name);
	rpc_reply(request, -ENODEV, &error);
}
