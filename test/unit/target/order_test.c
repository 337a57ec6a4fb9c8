#include "forward/order.h"
#include "unit/unit.h"
#include "util/random.h"

#define PIECE (32 * BB_KIB)
#define CLIENTS 16
#define STEP_NS (10 * BB_NS_PER_US)

static const char first_job, second_job;

static struct order order;
static struct order_item items[256];
static struct order_item *run[ORDER_RUN_ITEMS_MAX];
static unsigned item_count;

static void
begin(enum order_kind kind, uint64_t window_ns)
{
	order_init(&order);
	order.kind = kind;
	order.window_ns = window_ns;
	item_count = 0;
}

static struct order_item *
add_as(struct order_key key, uint64_t offset, uint32_t size, uint64_t now_ns)
{
	struct order_item *item = &items[item_count++];

	*item = (struct order_item){.offset = offset, .size = size};
	ASSERT_EQ(order_add(&order, item, &key, now_ns), 0);
	return item;
}

static struct order_item *
add(uint64_t file, uint64_t piece)
{
	return add_as((struct order_key){&first_job, file, 0, 1}, piece * PIECE, PIECE, 0);
}

static void
expect_run(const struct order_item *first, unsigned count, uint64_t now_ns)
{
	ASSERT_EQ(order_take(&order, run, now_ns), count);
	CU_ASSERT(count == 0 || run[0] == first);
	for (unsigned i = 1; i < count; i++) {
		ASSERT_EQ(run[i]->offset, run[i - 1]->offset + run[i - 1]->size);
	}
}

TEST(arrival_order_merges_nothing)
{
	begin(ORDER_ARRIVAL, BB_NS_PER_MS);

	const struct order_item *added[] = {add(1, 1), add(2, 0), add(1, 0), add(1, 2)};

	for (size_t i = 0; i < BB_COUNT_OF(added); i++) {
		expect_run(added[i], 1, 0);
	}
	expect_run(NULL, 0, 0);
	order_fini(&order);
}

TEST(aggregation_takes_the_oldest_with_its_neighbours_on_both_sides)
{
	begin(ORDER_AGGREGATE, 0);

	const struct order_item *added[] = {add(1, 5), add(1, 9), add(1, 6), add(1, 4), add(1, 10)};

	expect_run(added[3], 3, 0);
	expect_run(added[1], 2, 0);
	expect_run(NULL, 0, 0);
	order_fini(&order);
}

TEST(nothing_merges_across_jobs_files_users_directions_gaps_or_overlaps)
{
	const struct order_key keys[] = {{&first_job, 1, 0, 1},
					 {&second_job, 1, 0, 1},
					 {&first_job, 2, 0, 1},
					 {&first_job, 1, 7, 1},
					 {&first_job, 1, 0, 0}};

	begin(ORDER_AGGREGATE, 0);
	for (size_t i = 0; i < BB_COUNT_OF(keys); i++) {
		add_as(keys[i], i * PIECE, PIECE, 0);
	}
	add_as(keys[0], PIECE + 1, PIECE, 0);
	add_as(keys[0], 2 * PIECE, PIECE, 0);
	for (unsigned i = 0; i < item_count; i++) {
		expect_run(&items[i], 1, 0);
	}
	order_fini(&order);
}

TEST(a_run_is_bounded_in_bytes_and_in_items)
{
	begin(ORDER_AGGREGATE, 0);
	for (unsigned i = 0; i < 5; i++) {
		add_as((struct order_key){&first_job, 1, 0, 1}, i * BB_MIB, BB_MIB, 0);
	}
	for (unsigned i = 0; i < ORDER_RUN_ITEMS_MAX + 2; i++) {
		add_as((struct order_key){&first_job, 2, 0, 1}, i, 1, 0);
	}
	expect_run(&items[0], ORDER_RUN_BYTES_MAX / BB_MIB, 0);
	expect_run(&items[4], 1, 0);
	expect_run(&items[5], ORDER_RUN_ITEMS_MAX, 0);
	expect_run(&items[item_count - 2], 2, 0);
	order_fini(&order);
}

TEST(shortest_first_chooses_among_the_files_of_the_job_whose_turn_it_is)
{
	begin(ORDER_SHORTEST, 0);

	const struct order_item *added[] = {add(1, 0), add(1, 2), add(1, 4),
					    add_as((struct order_key){&second_job, 9, 0, 1}, 0, 1, 0),
					    add(2, 0)};

	expect_run(added[4], 1, 0);
	for (size_t i = 0; i < 4; i++) {
		expect_run(added[i], 1, 0);
	}
	order_fini(&order);
}

TEST(shortest_first_starves_no_file)
{
	begin(ORDER_SHORTEST, 0);
	add(1, 0);
	add(1, 2);
	add(2, 0);
	add(3, 0);
	expect_run(&items[2], 1, ORDER_PATIENCE_NS - 1);
	expect_run(&items[0], 1, ORDER_PATIENCE_NS);
	order_fini(&order);
}

TEST(a_client_that_has_gone_is_waited_for_once)
{
	begin(ORDER_AGGREGATE, BB_NS_PER_MS);
	add(1, 0);
	add(1, 1);
	expect_run(&items[0], 2, 0);
	order_done(&order, &items[0], 0);
	order_done(&order, &items[1], 0);
	add(1, 2);
	expect_run(NULL, 0, BB_NS_PER_MS - 1);
	expect_run(&items[2], 1, BB_NS_PER_MS);
	order_done(&order, &items[2], BB_NS_PER_MS);
	add_as((struct order_key){&first_job, 1, 0, 1}, 4 * PIECE, PIECE, BB_NS_PER_MS);
	expect_run(&items[3], 1, BB_NS_PER_MS);
	order_fini(&order);
}

TEST(a_request_that_hangs_holds_the_others_for_a_bounded_time)
{
	begin(ORDER_AGGREGATE, BB_NS_PER_MS);
	add(1, 0);
	expect_run(&items[0], 1, 0);
	add(1, 5);
	expect_run(NULL, 0, ORDER_PATIENCE_NS - 1);
	expect_run(&items[1], 1, ORDER_PATIENCE_NS);
	order_fini(&order);
}

TEST(a_small_request_does_not_wait_for_large_ones)
{
	begin(ORDER_AGGREGATE, BB_NS_PER_MS);
	add_as((struct order_key){&first_job, 1, 0, 1}, BB_MIB, BB_MIB, 0);
	expect_run(&items[0], 1, 0);
	add(1, 0);
	expect_run(&items[1], 1, 0);
	order_fini(&order);
}

/* ---- Clients with one request each, on a backing store that takes a fixed time for any call ---- */

enum layout {
	STRIDED,
	CONTIGUOUS,
	RANDOM,
};

struct outcome {
	uint64_t calls;
	uint64_t elapsed_ns;
};

static uint64_t
piece_of(enum layout layout, unsigned rank, unsigned clients, uint64_t made, uint64_t each, uint64_t *seed)
{
	return layout == STRIDED      ? made * clients + rank
	       : layout == CONTIGUOUS ? rank * each + made
				      : 2 * bb_random_below(seed, 512);
}

/* Each client starts up to 2 ms late, and thinks for up to 100 us between requests. */
static struct outcome
simulate(enum order_kind kind, enum layout layout, unsigned clients, uint64_t each, uint64_t call_ns)
{
	const struct order_key key = {&first_job, 1, 0, 1};
	struct {
		uint64_t made, due_ns;
		bool asking;
	} all[CLIENTS] = {0};
	struct outcome outcome = {0};
	uint64_t seed = 1;

	begin(kind, BB_NS_PER_MS);
	for (unsigned rank = 0; rank < clients; rank++) {
		all[rank].due_ns = bb_random_below(&seed, 2 * BB_NS_PER_MS);
	}
	for (uint64_t left = clients * each; left > 0; outcome.elapsed_ns += STEP_NS) {
		uint64_t now_ns = outcome.elapsed_ns;

		CU_ASSERT_FATAL(now_ns < 60 * BB_NS_PER_SEC);
		for (unsigned rank = 0; rank < clients; rank++) {
			if (all[rank].due_ns > now_ns) {
				continue;
			}
			if (all[rank].asking) {
				order_done(&order, &items[rank], now_ns);
				left--;
				all[rank].due_ns =
					++all[rank].made == each
						? UINT64_MAX
						: now_ns + bb_random_below(&seed, 100 * BB_NS_PER_US);
			} else {
				items[rank] = (struct order_item){
					.offset = PIECE * piece_of(layout, rank, clients, all[rank].made,
								   each, &seed),
					.size = PIECE};
				ASSERT_EQ(order_add(&order, &items[rank], &key, now_ns), 0);
				all[rank].due_ns = UINT64_MAX;
			}
			all[rank].asking ^= true;
		}
		for (unsigned count; (count = order_take(&order, run, now_ns)) > 0; outcome.calls++) {
			while (count-- > 0) {
				all[run[count] - items].due_ns = now_ns + call_ns;
			}
		}
	}
	order_fini(&order);
	return outcome;
}

TEST(strided_clients_that_start_apart_fall_into_step)
{
	const uint64_t call_ns[] = {50 * BB_NS_PER_US, 500 * BB_NS_PER_US, 5 * BB_NS_PER_MS};

	for (size_t i = 0; i < BB_COUNT_OF(call_ns); i++) {
		struct outcome outcome = simulate(ORDER_AGGREGATE, STRIDED, CLIENTS, 1000, call_ns[i]);

		/* One for each row is the least there can be. */
		CU_ASSERT(outcome.calls >= 1000 && outcome.calls < 1300);
	}
}

TEST(a_lone_client_never_waits)
{
	ASSERT_EQ(simulate(ORDER_AGGREGATE, CONTIGUOUS, 1, 1000, BB_NS_PER_MS).elapsed_ns,
		  simulate(ORDER_ARRIVAL, CONTIGUOUS, 1, 1000, BB_NS_PER_MS).elapsed_ns);
}

TEST(clients_with_no_neighbours_lose_little)
{
	for (enum layout layout = CONTIGUOUS; layout <= RANDOM; layout++) {
		uint64_t plain_ns =
			simulate(ORDER_ARRIVAL, layout, CLIENTS, 10000, 200 * BB_NS_PER_US).elapsed_ns;

		CU_ASSERT(simulate(ORDER_AGGREGATE, layout, CLIENTS, 10000, 200 * BB_NS_PER_US).elapsed_ns <
			  plain_ns / 100 * 120);
	}
}
