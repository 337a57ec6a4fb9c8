#include "meta/clients/probe.h"

#include <errno.h>

#include "env/socket.h"
#include "util/util.h"

#define MARGIN_SEC 5			     /* for a process that gets through just as its time runs out */
#define LOCAL_ANSWER_NS (500 * BB_NS_PER_MS) /* the longest that an answer on loopback is expected */

/* Each retry costs several system calls, so a great many that are due are spread out. */
#define RETRIES_PER_BATCH 64
#define BATCH_PAUSE_NS (10 * BB_NS_PER_MS)

/*
 * A process that is killed may lose its control socket a moment before its listener, so the first connection
 * is reset at once. Its locks should go then, and not a second later.
 */
#define PROMPT_RETRIES 2

static void on_retry_due(struct timer *timer);

void
probes_init(struct probes *probes, struct env *env, void (*gone)(struct probe *probe))
{
	*probes = (struct probes){.env = env, .gone = gone};
	TAILQ_INIT(&probes->unanswered);
}

static union bb_address
address_of(const struct probe *probe)
{
	return bb_address_from_host(probe->listener.host, probe->listener.port);
}

static void
hang_up(struct probe *probe)
{
	socket_close(probe->probes->env, &probe->socket, true);
}

static void
schedule_retry(struct probe *probe)
{
	struct probes *probes = probe->probes;

	probe->connected = false;
	probe->due_ns = probes->env->now_ns + BB_NS_PER_SEC;
	if (TAILQ_EMPTY(&probes->unanswered)) {
		timer_set(probes->env, &probes->retry_timer, probe->due_ns, on_retry_due);
	}
	TAILQ_INSERT_TAIL(&probes->unanswered, probe, link);
}

static void
cancel_retry(struct probe *probe)
{
	struct probes *probes = probe->probes;

	if (!probe->connected) {
		TAILQ_REMOVE(&probes->unanswered, probe, link);
	}
	if (TAILQ_EMPTY(&probes->unanswered)) {
		timer_cancel(probes->env, &probes->retry_timer);
	}
}

static bool
is_own_shortage(int status)
{
	return status == -EMFILE || status == -ENFILE || status == -ENOMEM || status == -ENOBUFS;
}

/*
 * Each attempt has a new socket, since TCP's own retries back off to minutes. Silence is counted in attempts,
 * so neither a pause of this target nor its lack of descriptors is held against the client.
 */
static void
attempt(struct probe *probe)
{
	struct env *env = probe->probes->env;
	union bb_address address = address_of(probe);

	schedule_retry(probe);
	if (probe->listener.port == 0) {
		probe->silent_sec++;
		return;
	}
	int rc = socket_connect(env, &probe->socket, &address.any, bb_address_length(&address), true);

	probe->silent_sec += !is_own_shortage(rc);
	if (rc == 0 && socket_watch(env, &probe->socket, POLLOUT) != 0) {
		hang_up(probe);
	}
}

void
probe_stop(struct probe *probe)
{
	if (probe->probes == NULL) {
		return;
	}
	cancel_retry(probe);
	hang_up(probe);
	probe->probes->running_count--;
	probe->probes = NULL;
}

static void
give_up(struct probe *probe)
{
	const struct probes *probes = probe->probes;

	probe_stop(probe);
	probes->gone(probe);
}

/* The process has ended, its node has gone silent, or it has only emptied its backlog. */
static void
on_broken(struct probe *probe)
{
	cancel_retry(probe);
	hang_up(probe);
	if (probe->resets++ < PROMPT_RETRIES) {
		attempt(probe);
	} else {
		schedule_retry(probe);
	}
}

/*
 * The process's own kernel refuses with a reset. An ICMP error may give ECONNREFUSED too, but comes from a
 * firewall or a router, and so counts as silence.
 *
 * The process may also have ended while this target was down, and another program have been given its port.
 * That program's socket advertises another segment size than the one that the process chose.
 */
static void
on_answer(struct probe *probe)
{
	struct env *env = probe->probes->env;
	const struct socket_status status = socket_inspect(env, &probe->socket);

	if (status.error == ECONNRESET || status.error == EPIPE) {
		on_broken(probe);
	} else if (status.error_is_icmp || (status.error != 0 && status.error != ECONNREFUSED)) {
		hang_up(probe);
	} else if (status.error == ECONNREFUSED || status.segment_bytes != probe->listener.mss_bytes) {
		give_up(probe);
	} else {
		cancel_retry(probe);
		probe->connected = true;
		probe->silent_sec = 0;
		socket_keep_alive(env, &probe->socket);
		socket_watch(env, &probe->socket, POLLRDHUP);
	}
}

static void
on_ready(struct env_socket *socket, uint32_t events)
{
	struct probe *probe = BB_CONTAINER_OF(socket, struct probe, socket);

	(void)events;
	if (probe->connected) {
		on_broken(probe);
	} else {
		on_answer(probe);
	}
}

void
probe_start(struct probes *probes, struct probe *probe)
{
	if (probe->probes != NULL) {
		return;
	}
	probe->probes = probes;
	probe->socket = (struct env_socket){.fd = -1, .ready = on_ready};
	probe->resets = 0;
	probe->silent_sec = 0;
	probes->running_count++;
	attempt(probe);
}

static void
on_retry_due(struct timer *timer)
{
	struct probes *probes = BB_CONTAINER_OF(timer, struct probes, retry_timer);
	uint64_t now_ns = probes->env->now_ns;
	struct probe *probe;

	for (int count = 0; (probe = TAILQ_FIRST(&probes->unanswered)) != NULL; count++) {
		assert(probe->probes == probes && !probe->connected);
		if (probe->due_ns > now_ns || count == RETRIES_PER_BATCH) {
			timer_set(probes->env, timer, bb_max(probe->due_ns, now_ns + BATCH_PAUSE_NS),
				  on_retry_due);
			return;
		}
		if (probe->silent_sec >= probe->listener.timeout_sec + MARGIN_SEC) {
			give_up(probe);
		} else {
			cancel_retry(probe);
			hang_up(probe);
			attempt(probe);
		}
	}
}

bool
probes_expect_local_answer(const struct probes *probes)
{
	const struct probe *probe;

	TAILQ_FOREACH_REVERSE(probe, &probes->unanswered, probe_list, link) {
		union bb_address address = address_of(probe);

		if (probe->due_ns - BB_NS_PER_SEC + LOCAL_ANSWER_NS < probes->env->now_ns) {
			break;
		}
		if (probe->socket.fd >= 0 && probe->silent_sec <= 1 + PROMPT_RETRIES &&
		    bb_address_is_loopback(&address)) {
			return true;
		}
	}
	return false;
}
