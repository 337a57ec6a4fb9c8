/*
 * A client's session with a target, which lasts as long as its control socket. "The lock" is the target's.
 *
 *     session.c   keeps a session, and gets a new one when it is lost
 *     held.c      the open files that a new session must take up again
 *     map.c       reads the cluster's map, and finds a target by it
 *     greeting.c  opens a session at one address
 *     munge.c     the credential for a greeting
 *     listener.c  the socket by which a target tells that the process lives while it has no session
 *     control.c   exchanges on the control socket
 *     members.c   the table that the map is read into
 *
 * Each file calls only those after it.
 */
#pragma once

#include "core/client.h"

/* How long a target is waited for when another might do instead. */
#define PROBE_PATIENCE_NS BB_NS_PER_SEC

/* Which process a new session is for. All zero for one that only asks for the map. */
struct greeting {
	bool is_own; /* for the client's own process, and greeting_send() fills in the rest */
	uint64_t key;
	uint64_t parent_key;
	uint64_t previous_session;
	union bb_address listener; /* where it is bound; of family 0 if there is none */
};

/* ---- control.c ---- */

static inline void
control_lock(struct target *target)
{
	lock_take(&target->lock);
}

static inline void
control_unlock(struct target *target)
{
	lock_drop(&target->lock);
}

static inline struct bb_request *
control_request_buffer(struct target *target)
{
	return &target->request.header;
}

/* These need the lock. They return a negative errno if the socket is no longer of use. */
int control_connect(struct target *target, const union bb_address *address, uint64_t patience_ns);
int control_connect_local(uint64_t number);
int control_exchange(struct target *target, int fd, uint64_t patience_ns, const struct bb_reply **reply);

/*
 * Gives up a control socket by resetting it. An orderly close would tell the target that the process has
 * ended, and so end its locks. control_abort_on_close() leaves the closing to its caller, or to exec.
 */
void control_abort(int fd);
void control_abort_on_close(int fd);

/* Sends a PING and does not wait. The socket then soon fails if the target's node has lost it, or is gone. */
void control_send_ping(int fd);

/* Whether the socket has failed, or the target has closed it. */
bool control_is_closed(int fd);

/* 1 if the session's socket answers in time. After 0 it is still of use. */
int control_ping(struct target *target, uint64_t patience_ns);

/* ---- greeting.c ---- */

/* Needs the lock. Opens a session at one address. */
int greeting_send(struct target *target, const union bb_address *address, const struct greeting *greeting,
		  uint64_t patience_ns, struct session *session);

/*
 * Needs the lock. A hash of the ids and the job that a greeting would give now. It uses the request buffer.
 */
uint32_t greeting_identity_hash(struct target *target);

/* ---- map.c ---- */

/* Reads the map again before it says no. */
bool map_has_shard(struct bbio *client, uint32_t shard);

/*
 * Needs the lock. Finds the target's address, and sends the greeting there. Fails as session_ensure() does.
 */
int map_greet(struct target *target, const struct greeting *greeting, uint64_t patience_ns,
	      struct session *session);

/*
 * For a target that has said BB_EUNSURE: asks the other members whether it has been written off, unless that
 * has just been done. Returns 0 if none that answers says so, -BB_EREFERRED if one does, or -EMFILE or
 * -ENFILE.
 */
int map_vouch(struct target *target);

/* The flag for a request to the target: BB_FLAG_VOUCHED or 0. */
uint16_t map_vouch_flag(const struct target *target);

/* ---- session.c ---- */

/*
 * Needs the lock. Makes one attempt to have a current session. -EAGAIN means that the target may yet come,
 * and -BB_EREFERRED that it has a successor; any other failure is final. A failure leaves its reason in
 * `message`.
 */
int session_ensure(struct target *target, uint64_t patience_ns);

/* Needs the lock. `status` says what happened to its socket. Returns -EAGAIN. */
int session_lose(struct target *target, int status);

/* Gives up the session, and not what the target holds for the process. */
void session_abandon(struct target *target);

/*
 * For a thread that hears nothing over the fabric: tests the control socket, without waiting. False once the
 * session of that generation is known to be lost.
 */
bool session_may_live(struct target *target, uint32_t generation);

/* Takes the lock. Makes the key of the target's session into one that admits a fabric connection. */
int session_get_pass(struct target *target, uint64_t patience_ns, struct bb_session_key *key);

/* Takes the lock. Whether the target answers without much delay. */
bool session_probe(struct target *target);

/* ---- listener.c ---- */

/* A socket that a target at this address can reach, or -1. */
int listener_open(uint64_t key, const union bb_address *target_address);
union bb_address listener_bound_address(int fd);

/* Whether a target at that address can reach a listener that is bound to, or was made for, the first. */
bool listener_suits(const union bb_address *bound, const union bb_address *target_address);

/* Opens the client's own, unless it has one that suits or is in use, and returns where it is bound. */
union bb_address listener_ensure(struct bbio *client, const union bb_address *target_address);

/* For the greeting on a control socket. Leaves `listener` as it is if the target could not reach it. */
void listener_describe(const struct greeting *greeting, int control_fd, struct bb_listener *listener);

/* Closes the connections that targets have made to it. */
void listener_drain(struct bbio *client);

/* ---- held.c ---- */

void held_add(struct bbio *client, const struct bbio_file *file, uint64_t locks);
void held_remove(struct bbio *client, const struct bbio_file *file);

/* The target may not have taken this close, so the next session repeats it. */
void held_note_doubtful_close(struct bbio *client, const struct bbio_file *file, uint32_t flags);
bool held_any(const struct target *target);

/* Whether the file now has locks of this kind, which a new session must claim. */
void held_note_locks(struct bbio *client, const struct bbio_file *file, enum bbio_lock_kind kind,
		     bool has_any);

enum presentation {
	PRESENT_FILES,	   /* the target has kept the process's locks */
	PRESENT_LOCKS,	   /* it may not have */
	PRESENT_FOR_CHILD, /* the same, for a child, which has only the locks of the open files */
};

/* Needs the lock. Fails as control_exchange() does. */
int held_present(struct target *target, int fd, enum presentation what, uint64_t patience_ns);

/* ---- munge.c ---- */

/* Needs the lock. Returns the credential's size, or fails as session_ensure() does. */
int munge_credential(struct target *target, uint64_t challenge, char credential[BB_CREDENTIAL_MAX]);
