/* Reads what each device holds, and decides which store they make. Nothing is written here. */
#include "bbfs/disk/mount.h"

#define LARGE_DEVICE_BLOCKS (BB_GIB / BLOCK)
#define RING_KNEE_BLOCKS (16 * BB_GIB / BLOCK)

static bool
is_zero(const char *bytes, size_t size)
{
	return bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0;
}

static uint64_t
blocks_of(const struct bbfs_device *device)
{
	return bb_min(device->size_bytes / BLOCK, (UINT64_C(1) << ADDRESS_BITS) - 1);
}

/* ---- One device ---- */

static bool
is_plausible(const struct label *label)
{
	return label->version == FORMAT_VERSION && label->member < label->member_count &&
	       label->member_count <= MEMBERS_MAX && label->batch_blocks >= BATCH_BLOCKS_MIN &&
	       label->batch_blocks <= BATCH_BLOCKS_MAX && label->request_id_slots > 0 &&
	       label->request_id_slots <= REQUEST_ID_SLOTS_MAX && label->blocks >= DEVICE_BLOCKS_MIN &&
	       label->ring_blocks >= (uint64_t)RING_BATCHES_MIN * label->batch_blocks &&
	       label->ring_blocks <= label->blocks / 2 && label->ino_base > ROWS_DIRECTORY &&
	       label->ino_base >> INO_BITS == 0;
}

/* Returns 0 with no label if the window holds no trace of one. */
static int
find_label(struct mount *mount, struct survey *survey)
{
	const char *name = survey->device->name;
	bool traces = false;

	for (size_t copy = 0; copy < LABEL_COPIES; copy++) {
		const struct label *label = (const struct label *)(mount->window + copy * BLOCK);

		if (memcmp(label->magic, LABEL_MAGIC, sizeof(label->magic)) != 0) {
			continue;
		}
		traces = true;
		if (label->crc != bbfs_label_crc(label)) {
			continue;
		}
		if (label->version > FORMAT_VERSION) {
			return bb_fail(&mount->error, -EPROTONOSUPPORT,
				       "%s holds bbfs format %u, and this version reads up to format %u; use "
				       "a newer one",
				       name, label->version, FORMAT_VERSION);
		}
		if (is_plausible(label)) {
			survey->label = *label;
			survey->labelled = true;
			return 0;
		}
	}
	return !traces ? 0
		       : bb_fail(&mount->error, -EUCLEAN,
				 "%s: both copies of its bbfs label are damaged; pass --format to erase it",
				 name);
}

static void
refuse_foreign(struct bbfs *fs)
{
	struct mount *mount = fs->mount;

	bbfs_mount_next(fs, bb_fail(&mount->error, -EMEDIUMTYPE,
				    "%s holds data that is not bbfs; pass --format to erase it",
				    mount->surveys[mount->cursor].device->name));
}

static void
end_read(struct bbfs *fs)
{
	if (!is_zero(fs->mount->window, BB_MIB)) {
		refuse_foreign(fs);
		return;
	}
	fs->mount->cursor++;
	bbfs_survey(fs);
}

static void
start_read(struct bbfs *fs)
{
	struct mount *mount = fs->mount;
	struct survey *survey = &mount->surveys[mount->cursor];
	int status = find_label(mount, survey);

	if (status != 0) {
		bbfs_mount_next(fs, status);
	} else if (survey->labelled) {
		mount->cursor++;
		bbfs_survey(fs);
	} else if (!is_zero(mount->window, BB_MIB)) {
		refuse_foreign(fs);
	} else {
		bbfs_submit(fs, bbfs_mount_io(fs, end_read), BBFS_DEVICE_READ, mount->window,
			    address_of(mount->cursor, blocks_of(survey->device) - WINDOW_BLOCKS),
			    WINDOW_BLOCKS);
	}
}

/* ---- All of them ---- */

static bool
is_ready(const struct survey *survey)
{
	return survey->labelled && !survey->label.forming;
}

static bool
same_store(const struct label *a, const struct label *b)
{
	return memcmp(a->uuid, b->uuid, sizeof(a->uuid)) == 0;
}

static int
place(struct bbfs *fs, struct survey *survey)
{
	const struct label *label = &survey->label;
	struct member *member = &fs->members[label->member];
	struct bb_error *error = &fs->mount->error;

	if (member->device != NULL) {
		return bb_fail(error, -EINVAL,
			       "%s and %s are the same member of one store; give only one of them",
			       member->device->name, survey->device->name);
	}
	if (blocks_of(survey->device) < label->blocks) {
		return bb_fail(error, -EUCLEAN,
			       "%s has shrunk from %" PRIu64 " to %" PRIu64
			       " bytes; restore it, or pass --format to erase it",
			       survey->device->name, label->blocks * BLOCK, survey->device->size_bytes);
	}
	*member = (struct member){
		.device = survey->device, .blocks = label->blocks, .ring_blocks = label->ring_blocks};
	survey->placed = true;
	fs->mount->forming_members |= (uint64_t)(label->forming != 0) << label->member;
	return 0;
}

/* Sets `chief` to the lowest member that is ready, if any is. */
static int
place_ready_members(struct bbfs *fs, const struct survey **chief)
{
	struct mount *mount = fs->mount;
	int status = 0;

	for (uint32_t i = 0; i < mount->device_count && status == 0; i++) {
		struct survey *survey = &mount->surveys[i];

		if (!is_ready(survey)) {
			continue;
		}
		if (*chief != NULL && !same_store(&(*chief)->label, &survey->label)) {
			return bb_fail(&mount->error, -EINVAL,
				       "%s and %s belong to different stores; give the devices of one, or "
				       "pass --format to erase all",
				       (*chief)->device->name, survey->device->name);
		}
		if (*chief == NULL || survey->label.member < (*chief)->label.member) {
			*chief = survey;
		}
		status = place(fs, survey);
	}
	return status;
}

static int
assemble(struct bbfs *fs)
{
	struct mount *mount = fs->mount;
	const struct survey *chief = NULL;

	memset(fs->members, 0, sizeof(fs->members));

	int status = place_ready_members(fs, &chief);

	if (status != 0 || chief == NULL) {
		return status;
	}
	fs->identity = chief->label;
	fs->member_count = mount->old_member_count = chief->label.member_count;
	for (uint32_t i = 0; i < mount->device_count && status == 0; i++) {
		struct survey *survey = &mount->surveys[i];
		uint32_t member = survey->label.member;

		if (is_ready(survey) && member >= fs->member_count && chief->label.member == 0) {
			return bb_fail(&mount->error, -EUCLEAN,
				       "%s is an old copy, from before %s joined; give the current one",
				       chief->device->name, survey->device->name);
		}
		if (survey->labelled && !survey->placed && same_store(&chief->label, &survey->label) &&
		    member > 0 && member < fs->member_count && fs->members[member].device == NULL) {
			status = place(fs, survey);
		}
	}
	for (uint32_t member = 0; member < fs->member_count && status == 0; member++) {
		if (fs->members[member].device == NULL) {
			return bb_fail(&mount->error, -ENODEV,
				       "%s belongs to a store of %u devices, of which number %u is missing; "
				       "give them all, or pass --format to erase it",
				       chief->device->name, fs->member_count, member + 1);
		}
	}
	return status;
}

/* Until the store is assembled, the members are the devices in the order given. */
void
bbfs_survey(struct bbfs *fs)
{
	struct mount *mount = fs->mount;

	if (mount->cursor == mount->device_count) {
		bbfs_mount_next(fs, assemble(fs));
		return;
	}
	fs->members[mount->cursor].device = mount->surveys[mount->cursor].device;
	bbfs_submit(fs, bbfs_mount_io(fs, start_read), BBFS_DEVICE_READ, mount->window,
		    address_of(mount->cursor, 0), WINDOW_BLOCKS);
}

/* ---- New members ---- */

/* A sixteenth of the first 16 GiB, and a sixty-fourth of the rest. */
static uint64_t
ring_blocks_for(uint64_t blocks, uint64_t batch_blocks)
{
	uint64_t first = bb_min(blocks, RING_KNEE_BLOCKS);

	return bb_max(first / 16 + (blocks - first) / 64, RING_BATCHES_MIN * batch_blocks);
}

static void
draw_identity(struct bbfs *fs)
{
	struct label *identity = &fs->identity;
	uint64_t smallest = UINT64_MAX, total = 0;

	for (uint32_t i = 0; i < fs->mount->device_count; i++) {
		smallest = bb_min(smallest, blocks_of(fs->mount->surveys[i].device));
		total += blocks_of(fs->mount->surveys[i].device);
	}
	*identity = (struct label){
		.magic = LABEL_MAGIC,
		.version = FORMAT_VERSION,
		.batch_blocks = smallest >= LARGE_DEVICE_BLOCKS ? BATCH_BLOCKS_MAX : BATCH_BLOCKS_MIN,
		.request_id_slots = bb_min(bb_max(total / 16, 1024), REQUEST_ID_SLOTS_MAX),
	};
	fs->env.random(fs->env.context, identity->uuid, sizeof(identity->uuid));
	fs->env.random(fs->env.context, identity->secret, sizeof(identity->secret));
	fs->env.random(fs->env.context, &identity->log_id, sizeof(identity->log_id));
	fs->env.random(fs->env.context, &identity->ino_base, sizeof(identity->ino_base));
	/* In the lower half, which leaves the upper half to count through. */
	identity->ino_base = identity->ino_base >> (65 - INO_BITS) | 4;
}

void
bbfs_enrol_blank_devices(struct bbfs *fs)
{
	struct mount *mount = fs->mount;

	if (mount->old_member_count == 0) {
		draw_identity(fs);
	}
	for (uint32_t i = 0; i < mount->device_count; i++) {
		struct bbfs_device *device = mount->surveys[i].device;

		if (!mount->surveys[i].placed) {
			mount->forming_members |= UINT64_C(1) << fs->member_count;
			fs->members[fs->member_count++] = (struct member){
				.device = device,
				.blocks = blocks_of(device),
				.ring_blocks = ring_blocks_for(blocks_of(device), fs->identity.batch_blocks),
			};
		}
		fs->needs_flush |= device->needs_flush;
	}
	bbfs_log_measure(fs);
	bbfs_space_init(fs);
	bbfs_mount_next(fs, 0);
}
