/* Passing a client's sessions through fork and exec. Only those that hold files are passed. */
#include "core/request/outage.h"
#include "core/session/session.h"
#include "core/sys.h"
#include "util/crc32c.h"

_Static_assert(sizeof(struct session) <= sizeof(((struct bbio_sessions *)NULL)->each[0].words),
	       "a lease must fit");

static uint32_t
hash_servers(const struct bbio *client)
{
	return bb_crc32c(0, client->options.servers, strlen(client->options.servers));
}

/*
 * The C library holds malloc's locks while it forks, so a fork that has to find its target again cannot look
 * up names. Their addresses therefore go wherever sessions go.
 */
static void
pack_servers(struct bbio *client, struct bbio_sessions *sessions)
{
	sessions->servers_hash = hash_servers(client);
	lock_take(&client->members.lock);
	sessions->servers = client->members.servers;
	lock_drop(&client->members.lock);
}

static void
pack(const struct session *session, struct bbio_sessions *sessions)
{
	sessions->each[sessions->count].fd = session->fd;
	sessions->each[sessions->count].is_listener = false;
	memcpy(sessions->each[sessions->count++].words, session, sizeof(*session));
}

/* It goes first. */
static void
pack_listener(int fd, struct bbio_sessions *sessions)
{
	sessions->each[0].fd = fd;
	sessions->each[0].is_listener = true;
	sessions->count = fd >= 0;
}

static struct session
unpack(const struct bbio_sessions *sessions, unsigned index)
{
	struct session session;

	memcpy(&session, sessions->each[index].words, sizeof(session));
	session.fd = sessions->each[index].fd;
	return session;
}

/* Needs the lock. Whether it has a session under which the process may hold files. */
static bool
has_session_to_pass(struct target *target)
{
	return target->session.fd >= 0 && target->session.welcome.shard == target->shard &&
	       (target->shard == 0 || target->inherited || held_any(target));
}

/* ---- fork ---- */

/* Needs the lock. One attempt, which fails as session_ensure() does. */
static int
greet_for_child(struct target *target, struct greeting *greeting, const struct outage *outage,
		struct bbio_sessions *sessions)
{
	uint64_t patience_ns = outage_patience_ns(target, outage);
	struct session session = {.fd = -1};

	/* The first attempt goes straight to where the parent's session is. */
	int rc = outage->since_ns == 0 && target->session.fd >= 0
			 ? greeting_send(target, &target->session.address, greeting, patience_ns, &session)
			 : map_greet(target, greeting, patience_ns, &session);

	if (rc != 0) {
		return rc;
	}
	if (session.welcome.shard != target->shard) {
		control_abort(session.fd);
		return 0;
	}
	/* The target may have lost the parent's files, and the parent not have called it since. */
	if (session.welcome.parent_incarnation != target->session.incarnation &&
	    held_present(target, session.fd, PRESENT_FOR_CHILD, patience_ns) != 0) {
		control_abort(session.fd);
		return -EAGAIN;
	}
	session.incarnation = session.welcome.incarnation;
	pack(&session, sessions);
	return 0;
}

/*
 * It waits out an outage. Otherwise the parent could close a file, and so end its lock or free its data,
 * before the child had told the target that it has the file too.
 */
static int
clone_session(struct target *target, struct greeting *greeting, struct bbio_sessions *sessions)
{
	bool holds_files = held_any(target);
	struct outage outage = {0};

	if (!holds_files && target->shard != 0 && !target->inherited) {
		return 0;
	}
	for (;;) {
		uint64_t began_ns = sys_now_ns();

		control_lock(target);

		int rc = holds_files || has_session_to_pass(target)
				 ? greet_for_child(target, greeting, &outage, sessions)
				 : 0;

		control_unlock(target);
		if (rc == 0 || !holds_files || (rc = outage_note(target, &outage, rc, began_ns)) != 0) {
			return rc;
		}
		sys_sleep_until(outage.retry_ns);
	}
}

/* Returns -BB_EREFERRED if a target has turned out to be drained. */
static int
clone_all(struct bbio *client, struct greeting *greeting, struct bbio_sessions *sessions)
{
	struct target *target;

	for (unsigned cursor = 0; (target = members_next_target(client, &cursor)) != NULL;) {
		members_target(client, target->shard); /* makes its successor's, if it has one */
	}
	for (unsigned cursor = 0;
	     sessions->count < BBIO_SOCKETS_MAX && (target = members_next_target(client, &cursor)) != NULL;) {
		if (members_successor(client, target->shard) == target->shard &&
		    clone_session(target, greeting, sessions) == -BB_EREFERRED) {
			return -BB_EREFERRED;
		}
	}
	return 0;
}

void
bbio_sessions_clone(struct bbio *client, struct bbio_sessions *sessions)
{
	struct greeting greeting = {.key = client_draw_number(), .parent_key = client->key};

	sessions->count = 0;
	pack_servers(client, sessions);
	/* The process has reached no target with these options, so none holds files for it. */
	if (sessions->servers.count == 0) {
		return;
	}
	lock_take(&client->listener.lock);

	union bb_address like = client->listener.address;

	lock_drop(&client->listener.lock);
	sessions->key = greeting.key;
	pack_listener(like.any.sa_family != 0 ? listener_open(greeting.key, &like) : -1, sessions);
	greeting.listener = listener_bound_address(sessions->each[0].fd);

	/* The successor may have been greeted before the drained target's files came to it. */
	for (unsigned kept = sessions->count; clone_all(client, &greeting, sessions) == -BB_EREFERRED;) {
		while (sessions->count > kept) {
			control_abort(sessions->each[--sessions->count].fd);
		}
	}
}

/* ---- exec ---- */

void
bbio_sessions_update(struct bbio *client)
{
	struct target *target;

	for (unsigned cursor = 0; (target = members_next_target(client, &cursor)) != NULL;) {
		control_lock(target);
		if (target->session.fd >= 0 &&
		    session_ensure(target, outage_patience_ns(target, &(struct outage){0})) != 0) {
			session_abandon(target);
		}
		control_unlock(target);
	}
}

void
bbio_sessions_suspend(struct bbio *client, struct bbio_sessions *sessions)
{
	struct target *target;

	pack_servers(client, sessions);
	sessions->key = client->key;
	pack_listener(client->listener.fd, sessions);
	for (unsigned cursor = 0; (target = members_next_target(client, &cursor)) != NULL;) {
		control_lock(target);
		if (sessions->count == BBIO_SOCKETS_MAX || !has_session_to_pass(target)) {
			/* A drain may have brought it files that the process has not heard of. */
			control_abort_on_close(target->session.fd);
			control_unlock(target);
			continue;
		}
		pack(&target->session, sessions);
		/* The new program inherits the signal mask. */
		SYS(rt_sigprocmask, SIG_SETMASK, &target->lock.unlocked_signal_mask, NULL, sizeof(uint64_t));
	}
}

static struct target *
find_by_descriptor(struct bbio *client, int fd)
{
	struct target *target;

	for (unsigned cursor = 0; (target = members_next_target(client, &cursor)) != NULL;) {
		if (target->session.fd == fd) {
			break;
		}
	}
	return target;
}

void
bbio_sessions_resume(struct bbio *client, const struct bbio_sessions *sessions)
{
	for (unsigned i = 0; i < sessions->count; i++) {
		if (!sessions->each[i].is_listener) {
			control_unlock(find_by_descriptor(client, sessions->each[i].fd));
		}
	}
}

static void
forget(struct target *target)
{
	target->lock.state = 0;
	target->session = (struct session){.fd = -1};
	target->generation++;
	target->channel_count = 0;
	target->inherited = false;
	target->probed_ns = 0;
	target->silent = false;
}

void
bbio_sessions_adopt(struct bbio *client, const struct bbio_sessions *sessions)
{
	bool is_taken = sessions->count > 0 && sessions->servers_hash == hash_servers(client);
	struct target *target;

	client->key = is_taken ? sessions->key : client_draw_number();
	client->listener = (struct listener){.fd = -1};
	client->members.lock.state = 0;
	if (is_taken) {
		client->members.servers = sessions->servers;
	}
	client->control_calls = 0;
	client->channel_count = 0;
	memset(client->shared, 0, sizeof(client->shared));
	client->next_request_id = client_draw_number();
	for (unsigned cursor = 0; (target = members_next_target(client, &cursor)) != NULL;) {
		forget(target);
	}
	for (unsigned i = 0; i < sessions->count; i++) {
		if (is_taken && sessions->each[i].is_listener) {
			client->listener.fd = sessions->each[i].fd;
			client->listener.address = listener_bound_address(client->listener.fd);
			client->listener.is_in_use = true;
			continue;
		}
		struct session session = unpack(sessions, i);

		target = is_taken ? members_adopt(client, &session) : NULL;
		if (target == NULL) {
			hooks_close_descriptor(session.fd);
			continue;
		}
		target->session = session;
		target->inherited = true;
		target->keeps_files = true;
		target->identity_doubtful = true;
	}
}

void
bbio_session_note_file(struct bbio *client, const struct bbio_file *file, uint64_t locks)
{
	held_add(client, file, locks);
	members_target(client, file->shard); /* so that a fork finds it, if its session had been lost */
}

void
bbio_session_move(struct bbio *client, int fd, int moved)
{
	struct target *target = find_by_descriptor(client, fd);

	lock_take(&client->listener.lock);
	client->listener.fd = client->listener.fd == fd ? moved : client->listener.fd;
	lock_drop(&client->listener.lock);
	if (target != NULL) {
		control_lock(target);
		target->session.fd = target->session.fd == fd ? moved : target->session.fd;
		control_unlock(target);
	}
}

void
bbio_identity_changed(struct bbio *client)
{
	struct target *target;

	for (unsigned cursor = 0; (target = members_next_target(client, &cursor)) != NULL;) {
		target->identity_doubtful = true;
	}
}
