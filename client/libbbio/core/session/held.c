/*
 * The files that a client has open. A target may have restarted before it recorded one, or have given the
 * process up for dead. So a session that follows an outage shows them all first, before an unlink can free
 * them, and claims their locks, so that the target knows which were lost. Threads add and remove with no
 * lock.
 */
#include "core/session/session.h"
#include "core/sys.h"

/* In held_file.locks. */
#define KIND_BITS UINT64_C(0xff)
#define CLOSED_BIT (UINT64_C(1) << 8) /* only a close of it is left, to be repeated */
#define KEPT_LOCKS_BIT (UINT64_C(1) << 9)

void
held_add(struct bbio *client, const struct bbio_file *file, uint64_t locks)
{
	for (uint32_t i = 0; i < HELD_FILES_MAX && file->handle != 0; i++) {
		struct held_file *slot = &client->held[i];
		uint64_t none = 0;

		if (slot->handle == 0 && atomic_compare_exchange_strong(&slot->handle, &none, file->handle)) {
			slot->ino = file->ino;
			slot->ticket = file->ticket;
			slot->locks = locks;
			slot->shard = file->shard;
			for (uint32_t end = client->held_end; end <= i;) {
				atomic_compare_exchange_weak(&client->held_end, &end, i + 1);
			}
			return;
		}
	}
}

static struct held_file *
find(struct bbio *client, const struct bbio_file *file)
{
	for (uint32_t i = client->held_end; i-- > 0;) {
		if (client->held[i].handle == file->handle && client->held[i].ino == file->ino &&
		    !(client->held[i].locks & CLOSED_BIT)) {
			return &client->held[i];
		}
	}
	return NULL;
}

void
held_remove(struct bbio *client, const struct bbio_file *file)
{
	struct held_file *slot = find(client, file);

	if (slot != NULL) {
		slot->handle = 0;
	}
}

void
held_note_doubtful_close(struct bbio *client, const struct bbio_file *file, uint32_t flags)
{
	held_add(client, file, CLOSED_BIT | (flags & BB_CLOSE_KEEP_LOCKS ? KEPT_LOCKS_BIT : 0));
}

/* A process's locks are on the inode, whichever of its open files took them. A map's claim is not noted. */
void
held_note_locks(struct bbio *client, const struct bbio_file *file, enum bbio_lock_kind kind, bool has_any)
{
	const uint64_t bit = UINT64_C(1) << kind;
	struct held_file *slot;

	if (kind == BBIO_LOCK_PROCESS && !has_any) {
		for (uint32_t i = 0; i < client->held_end; i++) {
			if (client->held[i].ino == file->ino) {
				client->held[i].locks &= ~bit;
			}
		}
	} else if (kind == BBIO_LOCK_MAP || (slot = find(client, file)) == NULL) {
		return;
	} else if (kind == BBIO_LOCK_PROCESS) {
		slot->locks = (uint64_t)SYS(getpid, 0) << 32 | (slot->locks & KIND_BITS) | bit;
	} else if (has_any) {
		slot->locks |= bit;
	} else {
		slot->locks &= ~bit;
	}
}

uint64_t
bbio_session_locks_of(struct bbio *client, const struct bbio_file *file)
{
	const struct held_file *slot = client != NULL ? find(client, file) : NULL;

	return slot != NULL ? slot->locks : 0;
}

static bool
is_held_at(const struct held_file *slot, const struct target *target)
{
	return slot->handle != 0 && members_successor(target->client, slot->shard) == target->shard;
}

bool
held_any(const struct target *target)
{
	for (uint32_t i = 0; i < target->client->held_end; i++) {
		if (is_held_at(&target->client->held[i], target)) {
			return true;
		}
	}
	return false;
}

static int
claim_locks(struct target *target, int fd, struct bb_file file, enum bbio_lock_kind kind,
	    uint64_t patience_ns)
{
	struct bb_request *request = control_request_buffer(target);
	struct bb_lock *lock = (struct bb_lock *)(request + 1);
	const struct bb_reply *reply;

	*request = (struct bb_request){.length = sizeof(*request) + sizeof(*lock),
				       .op = BB_OP_SETLK,
				       .file = file,
				       .arg.flags = BB_SETLK_CLAIM};
	*lock = (struct bb_lock){.kind = kind};

	int rc = control_exchange(target, fd, patience_ns, &reply);

	/*
	 * The store has failed, so its restart will forget that the lock was lost. The next session claims it
	 * * again.
	 */
	if (rc == 0 && (reply->value & BB_UNRECORDED) && fd == target->session.fd) {
		target->session.incarnation = 0;
	}
	if (rc == 0 && reply->status == -ENOLCK && bbio_hooks->tell_loss != NULL) {
		bbio_hooks->tell_loss(
			"a lock was lost with the connection to the target; its file gives errors until "
			"it is unlocked or closed");
	}
	return rc;
}

/* Unless the process has been sent the same open file again since. */
static int
repeat_close(struct target *target, int fd, struct held_file *slot, uint64_t patience_ns)
{
	const struct bbio_file file = {.ino = slot->ino, .handle = slot->handle};
	const struct bb_reply *reply;

	*control_request_buffer(target) =
		(struct bb_request){.length = sizeof(struct bb_request),
				    .op = BB_OP_CLOSE,
				    .file = {file.ino, file.handle, slot->ticket},
				    .arg.flags = slot->locks & KEPT_LOCKS_BIT ? BB_CLOSE_KEEP_LOCKS : 0};

	int rc = find(target->client, &file) == NULL ? control_exchange(target, fd, patience_ns, &reply) : 0;

	if (rc == 0) {
		slot->handle = 0;
	}
	return rc;
}

/*
 * A slot that is read while it changes makes a handle whose capability does not fit, which the target
 * ignores.
 */
int
held_present(struct target *target, int fd, enum presentation what, uint64_t patience_ns)
{
	struct bb_request *request = control_request_buffer(target);
	const struct bb_reply *reply;
	int rc = 0;

	for (uint32_t i = 0; i < target->client->held_end && rc == 0; i++) {
		struct held_file *slot = &target->client->held[i];
		const struct bb_file file = {slot->ino, slot->handle, slot->ticket};
		uint64_t locks = slot->locks;

		if (!is_held_at(slot, target)) {
			continue;
		}
		if (locks & CLOSED_BIT) {
			rc = what != PRESENT_FOR_CHILD ? repeat_close(target, fd, slot, patience_ns) : 0;
			continue;
		}
		*request = (struct bb_request){.length = sizeof(*request), .op = BB_OP_STATFS, .file = file};
		rc = control_exchange(target, fd, patience_ns, &reply);
		if (what == PRESENT_FILES) {
			continue;
		}
		if (what == PRESENT_FOR_CHILD || (long)(locks >> 32) != SYS(getpid, 0)) {
			locks &= ~(UINT64_C(1) << BBIO_LOCK_PROCESS);
		}
		for (locks &= KIND_BITS; locks != 0 && rc == 0; locks &= locks - 1) {
			rc = claim_locks(target, fd, file, __builtin_ctzll(locks), patience_ns);
		}
	}
	return rc;
}
