/* Keeping a session with a target: getting one when there is none, testing it, and giving it up. */
#include "core/session/session.h"
#include "core/sys.h"

#define PROBE_EVERY_NS (200 * BB_NS_PER_MS)

void
session_abandon(struct target *target)
{
	if (target->session.fd >= 0) {
		control_abort_on_close(target->session.fd);
		hooks_close_descriptor(target->session.fd);
		target->session.fd = -1;
		target->generation++;
	}
}

bool
session_may_live(struct target *target, uint32_t generation)
{
	bool closed = false;

	/* A thread that has the lock is using the socket, and will find out by itself. */
	if (lock_try(&target->lock)) {
		closed = control_is_closed(target->session.fd);
		control_send_ping(target->session.fd);
		control_unlock(target);
	}
	return !closed && target->generation == generation;
}

int
session_lose(struct target *target, int status)
{
	session_abandon(target);
	return bb_fail(&target->message, -EAGAIN, "lost the target at %s: %s",
		       bb_address_format(&target->session.address).text, sys_describe(status));
}

static void
note_own_ids(const struct target *target)
{
	target->client->user = target->session.user;
	target->client->group = target->session.group;
}

int
session_ensure(struct target *target, uint64_t patience_ns)
{
	struct session session = {.fd = -1};

	if (target->session.fd >= 0 && !target->identity_doubtful) {
		return 0;
	}
	target->identity_doubtful = false;
	if (target->session.fd >= 0 && greeting_identity_hash(target) == target->session.identity_hash) {
		note_own_ids(target);
		return 0;
	}
	/* A session's identity is fixed, so a new identity takes a new session. */
	bool was_lost = target->session.fd < 0 || control_is_closed(target->session.fd);
	int rc = map_greet(target, &(struct greeting){.is_own = true}, patience_ns, &session);

	if (rc != 0) {
		target->identity_doubtful = true;
		return rc;
	}
	target->client->listener.is_in_use = true;
	if (was_lost && target->session.welcome.session.id != 0) {
		listener_drain(target->client);
	}
	session_abandon(target);
	session.fd = hooks_place_descriptor(session.fd);
	session.incarnation = target->session.incarnation;
	target->session = session;
	note_own_ids(target);
	target->answered = true;
	target->probed_ns = sys_now_ns();
	target->generation++;
	if (target->message.text[0] != '\0') {
		target->client->speaker = target;
	}
	if (target->message.text[0] != '\0' && bbio_hooks->tell != NULL) {
		bbio_hooks->tell(target->message.text);
	}
	/*
	 * The same incarnation means that the target has kept the process's locks. They are then not claimed,
	 * since one that a child has unlocked through a shared descriptor would be taken for lost.
	 */
	target->session.incarnation = session.welcome.incarnation;
	if (session.incarnation != session.welcome.incarnation) {
		rc = held_present(target, session.fd, PRESENT_LOCKS, patience_ns);
	} else if (was_lost) {
		rc = held_present(target, session.fd, PRESENT_FILES, patience_ns);
	}
	if (rc != 0) {
		target->session.incarnation = session.incarnation;
		return session_lose(target, rc);
	}
	return 0;
}

int
session_get_pass(struct target *target, uint64_t patience_ns, struct bb_session_key *key)
{
	const struct bb_reply *reply;
	int rc = 0;

	control_lock(target);
	if (target->session.fd >= 0 && target->session.challenge != 0) {
		*control_request_buffer(target) = (struct bb_request){
			.length = sizeof(struct bb_request), .op = BB_OP_PING, .arg.flags = BB_PING_PASS};
		rc = control_exchange(target, target->session.fd, patience_ns, &reply);
		if (rc == 0) {
			key->secret = reply->value;
		} else {
			session_lose(target, rc);
		}
	}
	control_unlock(target);
	return rc;
}

static bool
answers(struct target *target)
{
	if (target->session.fd < 0) {
		return !members_is_down(target->client, target->shard) &&
		       session_ensure(target, PROBE_PATIENCE_NS) == 0;
	}
	int rc = control_ping(target, PROBE_PATIENCE_NS);

	if (rc < 0) {
		session_lose(target, rc);
	}
	return rc > 0;
}

bool
session_probe(struct target *target)
{
	if (target->silent) {
		return false;
	}
	control_lock(target);
	if (control_is_closed(target->session.fd)) {
		session_lose(target, -ECONNRESET);
		target->probed_ns = 0;
	}
	if (sys_now_ns() - target->probed_ns >= PROBE_EVERY_NS) {
		target->answered = answers(target);
		target->probed_ns = sys_now_ns();
	}
	bool answered = target->answered;

	control_unlock(target);
	return answered;
}
