/*
 * The steps of a mount. A format is a mount of a store with no members yet. New members are labelled as
 * forming, then counted on member 0, then labelled as ready, so a crash leaves them either blank or joined.
 */
#include "bbfs/disk/mount.h"

#include "util/units.h"

/* More than two batches can create, so that a number seen before a crash never names another file. */
#define INOS_SKIPPED 65536

static void
finish(struct bbfs *fs, int status)
{
	struct mount *mount = fs->mount;

	fs->mount = NULL;
	if (mount->window != NULL) {
		fs->env.free_buffer(fs->env.context, mount->window);
	}
	if (status != 0) {
		bbfs_free(fs);
		fs = NULL;
	}
	if (mount->done != NULL) {
		mount->done(mount->argument, fs, status, &mount->error);
	}
	free(mount->salvage.found);
	free(mount);
}

static void
fail_on_device(struct bbfs *fs, const struct group *group)
{
	finish(fs, bb_fail(&fs->mount->error, -EIO,
			   "%s failed while the store was being mounted: %s; check the device",
			   group->failed->name, strerror(-group->status)));
}

static void
io_done(struct bbfs *fs, struct group *group)
{
	if (group->status != 0) {
		fail_on_device(fs, group);
	} else {
		fs->mount->after_io(fs);
	}
}

struct group *
bbfs_mount_io(struct bbfs *fs, void (*then)(struct bbfs *fs))
{
	fs->mount->after_io = then;
	fs->mount->group = bbfs_own_group(io_done);
	return &fs->mount->group;
}

static void
go_on(struct bbfs *fs)
{
	bbfs_mount_next(fs, 0);
}

/* ---- The steps ---- */

static void
survey_unless_erasing(struct bbfs *fs)
{
	(fs->mount->erase ? go_on : bbfs_survey)(fs);
}

static void
refuse_blank_if_read_only(struct bbfs *fs)
{
	struct mount *mount = fs->mount;

	for (uint32_t i = 0; i < mount->device_count && mount->mode != BBFS_READ_WRITE; i++) {
		if (!mount->surveys[i].placed) {
			finish(fs, bb_fail(&mount->error, -ENODATA,
					   "%s is blank, and no part of a store; leave it out",
					   mount->surveys[i].device->name));
			return;
		}
	}
	go_on(fs);
}

static void
replay_if_old(struct bbfs *fs)
{
	if (fs->mount->old_member_count == 0) {
		go_on(fs);
		return;
	}
	bbfs_request_ids_init(fs);
	(fs->mount->mode == BBFS_SALVAGE ? bbfs_salvage : bbfs_replay)(fs);
}

static void
make_root(struct bbfs *fs)
{
	struct inode_record root = {
		.ino = BBFS_ROOT, .mode = S_IFDIR | 01777, .nlink = 2, .next_cookie = FIRST_COOKIE};

	fs->formatted = true;
	fs->next_ino = fs->identity.ino_base + 1;
	bbfs_request_ids_init(fs);
	bbfs_touch(fs, &root, BORN);
	bbfs_emit_inode(fs, &root);
}

static void
open_state(struct bbfs *fs)
{
	if (fs->mount->old_member_count == 0) {
		make_root(fs);
	} else if (fs->mount->mode == BBFS_SALVAGE) {
		go_on(fs);
		return;
	} else if (bbfs_audit(fs)) {
		fs->next_ino += INOS_SKIPPED;
		bbfs_accounts_load(fs);
	} else {
		finish(fs, bb_fail(&fs->mount->error, -EUCLEAN,
				   "%s: the log is damaged (its files do not add up); " DAMAGE_REMEDY,
				   fs->members[0].device->name));
		return;
	}
	fs->loaded = true;
	fs->log.sequence = fs->log.durable_sequence + 1;
	fs->log.tail = fs->log.durable_tail = TAILQ_FIRST(&fs->log.items)->position;
	go_on(fs);
}

static void
end_if_read_only(struct bbfs *fs)
{
	if (fs->mount->mode == BBFS_READ_WRITE) {
		go_on(fs);
		return;
	}
	fs->failure = -EROFS;
	fs->orphans_expire_ns = UINT64_MAX;
	finish(fs, 0);
}

/* After a crash of the process alone, what replay read may still be only in a cache. */
static void
flush_members(struct bbfs *fs)
{
	struct group *group = bbfs_mount_io(fs, go_on);

	for (uint32_t i = 0; i < fs->member_count; i++) {
		if (fs->members[i].device->needs_flush) {
			bbfs_submit(fs, group, BBFS_DEVICE_FLUSH, NULL, address_of(i, 0), 0);
		}
	}
	if (group->pending == 0) {
		go_on(fs);
	}
}

static void
labelled(struct bbfs *fs, int status)
{
	if (status != 0) {
		fail_on_device(fs, &fs->labeller.group);
	} else {
		fs->mount->after_io(fs);
	}
}

/* Labels the members in `which`, one for each call of `step`. */
static void
label_next(struct bbfs *fs, uint64_t which, bool forming, void (*step)(struct bbfs *fs))
{
	struct mount *mount = fs->mount;

	while (mount->cursor < fs->member_count && !(which >> mount->cursor & 1)) {
		mount->cursor++;
	}
	if (mount->cursor == fs->member_count) {
		go_on(fs);
		return;
	}
	mount->after_io = step;
	bbfs_label_write(fs, mount->cursor++, forming, labelled);
}

static void
label_forming(struct bbfs *fs)
{
	label_next(fs, fs->mount->forming_members, true, label_forming);
}

/* Every label is written anew, which mends a damaged copy. Member 0 goes first. */
static void
label_ready(struct bbfs *fs)
{
	label_next(fs, UINT64_MAX, false, label_ready);
}

static void
committed(struct bbfs *fs, int status)
{
	if (status != 0) {
		fail_on_device(fs, &fs->log.group);
	} else {
		go_on(fs);
	}
}

/* A label must not point at a log that is not there yet. */
static void
commit_if_new(struct bbfs *fs)
{
	if (fs->formatted) {
		bbfs_log_commit(fs, committed);
	} else {
		go_on(fs);
	}
}

/* This replaces a batch that replay dropped, before any block that it maps is used again. */
static void
commit_if_old(struct bbfs *fs)
{
	if (fs->formatted) {
		go_on(fs);
	} else {
		bbfs_log_commit(fs, committed);
	}
}

static void
hand_over(struct bbfs *fs)
{
	for (uint32_t i = fs->mount->old_member_count; i < fs->member_count && !fs->formatted; i++) {
		bbfs_say(fs, "%s was blank, and has joined the store", fs->members[i].device->name);
	}
	fs->orphans_expire_ns = fs->env.now_ns(fs->env.context) + fs->orphan_grace_ns;
	finish(fs, 0);
}

void
bbfs_mount_next(struct bbfs *fs, int status)
{
	static void (*const steps[])(struct bbfs *) = {
		survey_unless_erasing,
		refuse_blank_if_read_only,
		replay_if_old,
		bbfs_enrol_blank_devices,
		open_state,
		end_if_read_only,
		flush_members,
		label_forming,
		commit_if_new,
		label_ready,
		commit_if_old,
		hand_over,
	};

	if (status != 0) {
		finish(fs, status);
		return;
	}
	fs->mount->cursor = 0;
	steps[fs->mount->step++](fs);
}

/* ---- The start ---- */

static int
check_devices(const struct bbfs_mount_options *options, struct bb_error *error)
{
	if (options->device_count == 0 || options->device_count > MEMBERS_MAX) {
		return bb_fail(error, -EINVAL, "a store cannot have %u devices; give from 1 to %u",
			       options->device_count, MEMBERS_MAX);
	}
	for (uint32_t i = 0; i < options->device_count; i++) {
		const struct bbfs_device *device = options->devices[i];

		if (device->size_bytes < DEVICE_BLOCKS_MIN * BLOCK) {
			return bb_fail(error, -ENOSPC, "%s is too small, at %s; give a device of at least %s",
				       device->name, bb_format_size(device->size_bytes).text,
				       bb_format_size(DEVICE_BLOCKS_MIN * BLOCK).text);
		}
		for (uint32_t j = 0; j < i; j++) {
			if (options->devices[j] == device) {
				return bb_fail(error, -EINVAL, "%s is given twice; give it once",
					       device->name);
			}
		}
	}
	return 0;
}

int
bbfs_mount(const struct bbfs_mount_options *options, bbfs_mounted_fn done, void *argument,
	   struct bb_error *error)
{
	int status = check_devices(options, error);

	if (status != 0) {
		return status;
	}
	struct bbfs *fs = bbfs_new(&options->env);
	const struct bbfs_env *env = &fs->env;
	struct mount *mount = fs->mount = bbfs_must(calloc(1, sizeof(*mount)));

	mount->window = env->alloc_buffer(env->context, WINDOW_BLOCKS * BLOCK);
	fs->log.open = env->alloc_buffer(env->context, BATCH_BLOCKS_MAX * BLOCK);
	fs->log.sealed = env->alloc_buffer(env->context, BATCH_BLOCKS_MAX * BLOCK);
	fs->labeller.block = env->alloc_buffer(env->context, BLOCK);
	if (mount->window == NULL || fs->log.open == NULL || fs->log.sealed == NULL ||
	    fs->labeller.block == NULL) {
		finish(fs, -ENOMEM);
		return bb_fail(error, -ENOMEM,
			       "there is no device memory for the store's log; give the target more with -s");
	}
	mount->done = done;
	mount->argument = argument;
	mount->erase = options->erase;
	mount->mode = options->mode;
	fs->orphan_grace_ns = options->orphan_grace_ns;
	mount->device_count = options->device_count;
	for (uint32_t i = 0; i < options->device_count; i++) {
		mount->surveys[i].device = options->devices[i];
	}
	go_on(fs);
	return 0;
}
