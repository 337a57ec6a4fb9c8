#include "meta/clients/probe.h"

#include "env/socket.h"
#include "legacy.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "bdev/fairshare/service.h"
#include "util/address.h"
#include "util/util.h"

#define MARGIN_SEC 5 /* for a process that gets through just as its time runs out */
#define PROBES_PER_POLL 64
#define TIMESTAMPS_BYTES 12
#define LOCAL_ANSWER_NS (500 * BB_NS_PER_MS) /* the longest that an answer on loopback is expected */

/*
 * A process that is killed may lose its control socket a moment before its listener, so the first connection
 * is reset at once. Its locks should go then, and not a second later.
 */
#define PROMPT_RETRIES 2

static struct {
	int epoll_fd;
	TAILQ_HEAD(probe_list, probe) unanswered; /* by their due times */
} probes = {.epoll_fd = -1, .unanswered = TAILQ_HEAD_INITIALIZER(probes.unanswered)};

static void
hang_up(struct probe *probe)
{
	if (probe->fd >= 0) {
		setsockopt(probe->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
			   sizeof(struct linger));
		close(probe->fd);
		probe->fd = -1;
	}
}

static int
watch(struct probe *probe, int op, uint32_t events)
{
	return epoll_ctl(probes.epoll_fd, op, probe->fd,
			 &(struct epoll_event){.events = events, .data.ptr = probe});
}

static void
wait_a_second(struct probe *probe)
{
	probe->connected = false;
	probe->due_ns = fairshare_service_now_ns() + BB_NS_PER_SEC;
	TAILQ_INSERT_TAIL(&probes.unanswered, probe, link);
}

static void
queue_icmp_errors(int fd, sa_family_t family)
{
	if (family == AF_INET) {
		setsockopt(fd, IPPROTO_IP, IP_RECVERR, &(int){1}, sizeof(int));
	} else {
		setsockopt(fd, IPPROTO_IPV6, IPV6_RECVERR, &(int){1}, sizeof(int));
	}
}

/*
 * Each attempt has a new socket, since TCP's own retries back off to minutes. Silence is counted in attempts,
 * so neither a pause of this target nor its lack of descriptors is held against the client.
 */
static void
attempt(struct probe *probe)
{
	union bb_address address = bb_address_from_host(probe->listener.host, probe->listener.port);

	wait_a_second(probe);
	if (probe->listener.port == 0) {
		probe->silent_sec++;
		return;
	}
	probe->fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (probe->fd < 0) {
		return;
	}
	probe->silent_sec++;
	queue_icmp_errors(probe->fd, address.any.sa_family);
	if ((connect(probe->fd, &address.any, bb_address_length(&address)) != 0 && errno != EINPROGRESS) ||
	    watch(probe, EPOLL_CTL_ADD, EPOLLOUT) != 0) {
		hang_up(probe);
	}
}

void
probe_start(struct probe *probe, void (*gone)(struct probe *probe))
{
	*probe = (struct probe){.listener = probe->listener, .gone = gone, .fd = -1};
	attempt(probe);
}

void
probe_stop(struct probe *probe)
{
	if (probe->gone == NULL) {
		return;
	}
	if (!probe->connected) {
		TAILQ_REMOVE(&probes.unanswered, probe, link);
	}
	hang_up(probe);
	probe->gone = NULL;
}

static void
give_up(struct probe *probe)
{
	void (*gone)(struct probe *) = probe->gone;

	probe_stop(probe);
	gone(probe);
}

/* The process may have ended while this target was down, and another program have been given its port. */
static bool
reached_its_process(const struct probe *probe)
{
	struct tcp_info info = {0};
	socklen_t length = sizeof(info);

	getsockopt(probe->fd, IPPROTO_TCP, TCP_INFO, &info, &length);
	return info.tcpi_snd_mss + (info.tcpi_options & TCPI_OPT_TIMESTAMPS ? TIMESTAMPS_BYTES : 0) ==
	       probe->listener.segment_bytes;
}

/* The process has ended, its node has gone silent, or it has only emptied its backlog. */
static void
on_broken(struct probe *probe)
{
	if (!probe->connected) {
		TAILQ_REMOVE(&probes.unanswered, probe, link);
	}
	hang_up(probe);
	if (probe->resets++ < PROMPT_RETRIES) {
		attempt(probe);
	} else {
		wait_a_second(probe);
	}
}

/*
 * The process's own kernel refuses with a reset. An ICMP error may give ECONNREFUSED too, but comes from a
 * firewall or a router, and so counts as silence.
 */
static void
on_answer(struct probe *probe)
{
	bool is_icmp = recvmsg(probe->fd, &(struct msghdr){0}, MSG_ERRQUEUE) >= 0;
	int failure = 0;

	getsockopt(probe->fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof(failure)});
	if (failure == ECONNRESET || failure == EPIPE) {
		on_broken(probe);
	} else if (is_icmp || (failure != 0 && failure != ECONNREFUSED)) {
		hang_up(probe);
	} else if (failure == ECONNREFUSED || !reached_its_process(probe)) {
		give_up(probe);
	} else {
		TAILQ_REMOVE(&probes.unanswered, probe, link);
		probe->connected = true;
		probe->silent_sec = 0;
		g_target.env->ops->keep_alive(g_target.env, probe->fd);
		watch(probe, EPOLL_CTL_MOD, EPOLLRDHUP);
	}
}

void
probes_receive(void)
{
	struct epoll_event events[PROBES_PER_POLL];
	int count = epoll_wait(probes.epoll_fd, events, PROBES_PER_POLL, 0);

	for (int i = 0; i < count; i++) {
		struct probe *probe = events[i].data.ptr;

		if (probe->connected) {
			on_broken(probe);
		} else {
			on_answer(probe);
		}
	}
}

bool
probes_expect_local_answer(struct clients *context_)
{
	const struct probe *probe;

	TAILQ_FOREACH_REVERSE(probe, &probes.unanswered, probe_list, link) {
		if (probe->due_ns - BB_NS_PER_SEC + LOCAL_ANSWER_NS < fairshare_service_now_ns()) {
			break;
		}
		union bb_address address = bb_address_from_host(probe->listener.host, probe->listener.port);

		if (probe->fd >= 0 && probe->silent_sec <= 1 + PROMPT_RETRIES &&
		    bb_address_is_loopback(&address)) {
			return true;
		}
	}
	return false;
}

int
probes_retry(void)
{
	uint64_t now_ns = fairshare_service_now_ns();
	struct probe *probe;
	int count = 0;

	while (count < PROBES_PER_POLL && (probe = TAILQ_FIRST(&probes.unanswered)) != NULL &&
	       probe->due_ns <= now_ns) {
		count++;
		if (probe->silent_sec >= probe->listener.timeout_sec + MARGIN_SEC) {
			give_up(probe);
			continue;
		}
		TAILQ_REMOVE(&probes.unanswered, probe, link);
		hang_up(probe);
		attempt(probe);
	}
	return count;
}

static void
on_ready(struct env_socket *socket, uint32_t events)
{
	probes_receive();
}

int
probes_open(void)
{
	static struct env_socket socket;

	probes.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	socket = (struct env_socket){.fd = probes.epoll_fd, .ready = on_ready};
	return socket_watch(g_target.env, &socket, POLLIN);
}

void
probes_close(void)
{
	close(probes.epoll_fd);
	probes.epoll_fd = -1;
}
