/*
 * Writes labels. The first copy is durable before the second is touched, and nothing relies on a label until
 * both are, so that either copy alone will mount.
 */
#include "bbfs/store.h"

#define QUIET_NS (200 * BB_NS_PER_MS)

uint32_t
bbfs_label_crc(const struct label *label)
{
	size_t skipped = offsetof(struct label, version);

	return bb_crc32c(0, (const char *)label + skipped, sizeof(*label) - skipped);
}

static void
finish(struct bbfs *fs, const struct group *group)
{
	struct labeller *labeller = &fs->labeller;

	if (group->status != 0) {
		bbfs_fail_store(fs, "write its label", group);
	} else if (labeller->block->member == 0) {
		fs->log.tail = labeller->block->tail;
		labeller->durable_sequence = labeller->block->durable_sequence;
	}
	labeller->busy = false;
	if (labeller->then != NULL) {
		labeller->then(fs, group->status);
	}
}

/* Even steps write a copy, and odd ones flush it. */
static void
advance(struct bbfs *fs, struct group *group)
{
	struct labeller *labeller = &fs->labeller;
	uint32_t member = labeller->block->member;
	uint32_t step = labeller->step;

	labeller->step += fs->members[member].device->needs_flush ? 1 : 2;
	if (group->status != 0 || step == 2 * LABEL_COPIES) {
		finish(fs, group);
	} else if (step % 2 == 0) {
		bbfs_submit(fs, group, BBFS_DEVICE_WRITE, labeller->block, address_of(member, step / 2), 1);
	} else {
		bbfs_submit(fs, group, BBFS_DEVICE_FLUSH, NULL, address_of(member, 0), 0);
	}
}

void
bbfs_label_write(struct bbfs *fs, uint32_t member, bool forming, step_fn then)
{
	struct labeller *labeller = &fs->labeller;
	struct label *label = labeller->block;

	memset(label, 0, BLOCK);
	*label = fs->identity;
	label->blocks = fs->members[member].blocks;
	label->ring_blocks = fs->members[member].ring_blocks;
	label->member = member;
	label->forming = forming;
	label->tail = fs->log.durable_tail;
	label->durable_sequence = fs->log.durable_sequence;
	label->member_count = fs->member_count;
	label->crc = bbfs_label_crc(label);

	labeller->busy = true;
	labeller->step = 0;
	labeller->then = then;
	labeller->group = bbfs_own_group(advance);
	advance(fs, &labeller->group);
}

static bool
has_been_quiet(struct bbfs *fs)
{
	struct labeller *labeller = &fs->labeller;

	if (fs->log.committing) {
		return false;
	}
	uint64_t now_ns = fs->env.now_ns(fs->env.context);

	if (labeller->quiet_sequence != fs->log.durable_sequence) {
		labeller->quiet_sequence = fs->log.durable_sequence;
		labeller->quiet_since_ns = now_ns;
	}
	fs->awake = true;
	return now_ns - labeller->quiet_since_ns >= QUIET_NS;
}

int
bbfs_label_poll(struct bbfs *fs, bool hurry)
{
	if (fs->labeller.busy || fs->failure != 0) {
		return 0;
	}
	bool behind = fs->labeller.durable_sequence != fs->log.durable_sequence;

	if (bbfs_log_wants_label(fs) || (behind && (hurry || has_been_quiet(fs)))) {
		bbfs_label_write(fs, 0, false, NULL);
		return 1;
	}
	return 0;
}
