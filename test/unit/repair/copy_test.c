/* The copy between targets, on a clock that the tests move, against storage targets that are arrays. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "env/posix.h"
#include "repair/copy.h"
#include "unit/unit.h"
#include "util/util.h"

#define FILE_BYTES (32 * BB_MIB)
#define BLOCK 4096
#define SOURCE 1
#define NEVER UINT64_MAX

static struct posix_env posix;
static struct env *const env = &posix.env;

/* Each block of an object is filled with one byte, which is 0 for a hole. */
static struct rig {
	uint64_t clock_ns;
	uint8_t blocks[4][FILE_BYTES / BLOCK]; /* by shard */
	uint64_t source_bytes;
	uint64_t call_ns;
	uint64_t failing_offset; /* the write there fails, and takes ten times as long to do so */
	int failure;
	unsigned in_flight;
	unsigned most_in_flight;
	bool is_done;
	int status;
} rig;

static int
seek(struct peer_call *call)
{
	uint64_t block = call->request.offset / BLOCK;

	while (block < FILE_BYTES / BLOCK &&
	       (rig.blocks[SOURCE][block] != 0) != (call->request.arg.flags == SEEK_DATA)) {
		block++;
	}
	call->reply.value = block * BLOCK;
	return block == FILE_BYTES / BLOCK && call->request.arg.flags == SEEK_DATA ? -ENXIO : 0;
}

int
cluster_call(struct cluster *cluster, struct peer_caller *caller, uint32_t shard, uint64_t timeout_ns,
	     struct peer_call *call)
{
	uint64_t offset = call->request.offset;
	bool fails = call->request.op == BB_OP_WRITE && offset == rig.failing_offset;
	uint8_t *blocks = &rig.blocks[shard][offset / BLOCK];

	(void)cluster;
	(void)caller;
	(void)timeout_ns;
	if (call->request.op == BB_OP_SEEK) {
		return seek(call);
	}
	CU_ASSERT(call->result.iov_len + call->data.iov_len <= PEER_TRANSFER_MAX);
	rig.in_flight++;
	rig.most_in_flight = bb_max(rig.most_in_flight, rig.in_flight);
	fiber_sleep(env, fails ? 10 * rig.call_ns : rig.call_ns);
	rig.in_flight--;
	if (fails) {
		return rig.failure;
	}
	call->reply.value = bb_min(call->result.iov_len, rig.source_bytes - bb_min(offset, rig.source_bytes));
	for (size_t at = 0; at < call->reply.value; at += BLOCK) {
		memset((char *)call->result.iov_base + at, blocks[at / BLOCK], BLOCK);
	}
	for (size_t at = 0; at < call->data.iov_len; at += BLOCK) {
		blocks[at / BLOCK] = ((const uint8_t *)call->data.iov_base)[at];
		CU_ASSERT(blocks[at / BLOCK] != 0);
	}
	return 0;
}

static uint64_t
read_clock(struct env *unused, clockid_t clock)
{
	(void)unused;
	(void)clock;
	return rig.clock_ns;
}

/* The source is full, and all of it is to go to shard 2. */
static struct copy
begin(uint64_t call_ns)
{
	rig = (struct rig){.source_bytes = FILE_BYTES, .call_ns = call_ns, .failing_offset = NEVER};
	for (size_t block = 0; block < FILE_BYTES / BLOCK; block++) {
		rig.blocks[SOURCE][block] = block % 251 + 1;
	}
	return (struct copy){.from.shard = SOURCE,
			     .to[0].shard = 2,
			     .width = 1,
			     .stripe_bytes = BB_MIB,
			     .end = FILE_BYTES,
			     .deadline_ns = NEVER};
}

static void
copy_on_fiber(void *copy)
{
	rig.status = copy_stripes(env, NULL, NULL, copy);
	CU_ASSERT(rig.in_flight == 0);
	rig.is_done = true;
}

static int
run(struct copy *copy)
{
	struct env_ops ops = posix_env_ops;

	ops.clock_ns = read_clock;
	ASSERT_EQ(posix_env_open(&posix, &ops), 0);
	ASSERT_EQ(fiber_start(env, copy_on_fiber, copy), 0);
	while (!rig.is_done) {
		if (env_poll(env) == 0 && env->mailbox.newest == NULL) {
			rig.clock_ns = env_next_due_ns(env);
			CU_ASSERT_FATAL(rig.clock_ns != NEVER);
		}
	}
	posix_env_close(&posix);
	return rig.status;
}

static bool
has_copied_below(uint64_t offset)
{
	return memcmp(rig.blocks[2], rig.blocks[SOURCE], offset / BLOCK) == 0;
}

TEST(each_stripe_goes_to_its_slots_target_and_holes_stay_holes)
{
	struct copy copy = begin(BB_NS_PER_MS);
	const uint64_t stripe_blocks = 192;
	uint64_t expected_bytes = 0;

	memset(&rig.blocks[SOURCE][500], 0, 700);
	memset(&rig.blocks[SOURCE][8000], 0, FILE_BYTES / BLOCK - 8000);
	copy.stripe_bytes = stripe_blocks * BLOCK;
	copy.offset = copy.pattern_start = 2 * stripe_blocks * BLOCK;
	copy.width = 3;
	copy.to[2].shard = 3;
	ASSERT_EQ(run(&copy), 0);
	ASSERT_EQ(copy.offset, FILE_BYTES);
	for (uint64_t block = 0; block < FILE_BYTES / BLOCK; block++) {
		uint64_t stripe = block / stripe_blocks;
		uint32_t shard = stripe >= 2 ? copy.to[(stripe - 2) % 3].shard : 0;

		ASSERT_EQ(rig.blocks[2][block], shard == 2 ? rig.blocks[SOURCE][block] : 0);
		ASSERT_EQ(rig.blocks[3][block], shard == 3 ? rig.blocks[SOURCE][block] : 0);
		expected_bytes += shard != 0 && rig.blocks[SOURCE][block] != 0 ? BLOCK : 0;
	}
	ASSERT_EQ(copy.copied_bytes, expected_bytes);
}

TEST(a_quick_copy_has_4_mib_in_flight)
{
	struct copy copy = begin(BB_NS_PER_MS);

	ASSERT_EQ(run(&copy), 0);
	CU_ASSERT_TRUE(has_copied_below(FILE_BYTES));
	ASSERT_EQ(rig.most_in_flight, 4 * BB_MIB / PEER_TRANSFER_MAX);
}

TEST(a_slow_copy_keeps_little_in_flight_and_stops_between_stripes_soon_after_its_deadline)
{
	struct copy copy = begin(200 * BB_NS_PER_MS);

	copy.deadline_ns = BB_NS_PER_SEC;
	ASSERT_EQ(run(&copy), 0);
	ASSERT_EQ(rig.most_in_flight, 2);
	ASSERT_EQ(copy.offset, 3 * BB_MIB);
	ASSERT_EQ(copy.copied_bytes, copy.offset);
	CU_ASSERT_TRUE(has_copied_below(copy.offset));
}

TEST(a_failed_piece_bounds_the_progress_though_later_ones_have_landed)
{
	struct copy copy = begin(BB_NS_PER_MS);

	rig.failing_offset = 5 * BB_MIB;
	rig.failure = -ENOSPC;
	ASSERT_EQ(run(&copy), -ENOSPC);
	ASSERT_EQ(copy.offset, 5 * BB_MIB);
	CU_ASSERT_TRUE(has_copied_below(copy.offset));
	CU_ASSERT(rig.blocks[2][6 * BB_MIB / BLOCK] != 0);
}

TEST(a_target_that_goes_down_under_the_copy_counts_as_failed)
{
	struct copy copy = begin(BB_NS_PER_MS);

	rig.failing_offset = 2 * BB_MIB;
	rig.failure = -EHOSTDOWN;
	ASSERT_EQ(run(&copy), -EIO);
	ASSERT_EQ(copy.offset, 2 * BB_MIB);
}

TEST(a_source_that_is_truncated_under_the_copy_fails_it)
{
	struct copy copy = begin(BB_NS_PER_MS);

	rig.source_bytes = 3 * BB_MIB + BLOCK;
	ASSERT_EQ(run(&copy), -EIO);
	ASSERT_EQ(copy.offset, 3 * BB_MIB);
	ASSERT_EQ(rig.blocks[2][3 * BB_MIB / BLOCK], 0);
}
