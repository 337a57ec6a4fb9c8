#include "storage/loan.h"

#include "storage/devices.h"
#include "storage/store.h"
#include "util/util.h"

#define CACHE_LINE_BYTES 64
#define PREFETCHED_LINES 4

static struct bb_pool pool;
static _Atomic bool wanted_back;

void
loans_equip(struct reactor *reactor)
{
	if (reactor == reactor_of_store()) {
		bb_pool_init(&pool, sizeof(struct loan));
	}
	reactor->borrows = g_options.device_count > 0;
	for (unsigned i = 0; i < g_options.device_count && reactor->borrows; i++) {
		reactor->borrows =
			g_devices[i].memory != NULL &&
			fabric_register(reactor->domain, g_devices[i].memory, g_devices[i].size_bytes,
					FABRIC_LOCAL, &reactor->device_regions[i], NULL) == 0;
	}
}

void
loans_unequip(struct reactor *reactor)
{
	for (unsigned i = 0; i < g_options.device_count; i++) {
		fabric_deregister(reactor->device_regions[i]);
	}
	if (reactor == reactor_of_store()) {
		bb_pool_destroy(&pool);
	}
}

struct loan *
loan_take(struct bbfs_io *io, const struct reactor *reactor)
{
	struct loan *loan = reactor->borrows ? bb_pool_get(&pool) : NULL;

	if (loan == NULL) {
		return NULL;
	}
	if (!bbfs_borrow(store_fs(), io, &loan->lent)) {
		bb_pool_put(&pool, loan);
		return NULL;
	}
	/* The small reads of a batch then wait for memory together, not each in its turn. */
	for (size_t i = 0; i < PREFETCHED_LINES; i++) {
		__builtin_prefetch(loan->lent.blocks + i * CACHE_LINE_BYTES);
	}
	return loan;
}

void
loans_poll(void)
{
	bool wanted = store_fs() != NULL && bbfs_wants_loans_back(store_fs());

	if (wanted != loans_are_wanted_back()) {
		wanted_back = wanted;
	}
}

struct fabric_region *
loan_region(const struct loan *loan, const struct reactor *reactor)
{
	return reactor->device_regions[store_device_index(loan->lent.device)];
}

static void
end_loan(struct task *task)
{
	struct loan *loan = BB_CONTAINER_OF(task, struct loan, task);

	bbfs_give_back(store_fs(), &loan->lent);
	bb_pool_put(&pool, loan);
}

void
loan_give_back(struct loan *loan, struct reactor *reactor)
{
	reactor_hand_over(reactor, reactor_of_store(), &loan->task, end_loan);
}

bool
loans_are_wanted_back(void)
{
	return atomic_load_explicit(&wanted_back, memory_order_relaxed);
}
