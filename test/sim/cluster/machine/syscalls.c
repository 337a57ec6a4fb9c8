/* All that the client core asks of its system (core/sys.h), for the process whose fiber is running. */
#include <netinet/tcp.h>
#include <sys/resource.h>

#include "core/sys.h"
#include "fabric/fabric.h"
#include "sim/cluster/machine/chance.h"
#include "sim/cluster/machine/loop.h"
#include "sim/cluster/machine/stream.h"
#include "sim/cluster/machine/trace.h"

#define USER_ID 1000

/* A process that reads the clock this often with no wait is spinning, and time must pass for it. */
#define SPINS_MAX 200
#define SPIN_NS MICROSECONDS(100)

static unsigned spins;

uint64_t
sys_clock_ns(clockid_t clock)
{
	if (++spins > SPINS_MAX) {
		spins = 0;
		loop_park(g_now_ns + SPIN_NS);
	}
	return node_clock_ns(g_process->node, clock);
}

int
sys_load_fabric(const char *provider, const struct fabric_api **api, struct bb_error *error)
{
	static const struct fabric_api simulated = {
		.version = BB_VERSION,
		.domain_open = fabric_domain_open,
		.domain_close = fabric_domain_close,
		.poll = fabric_poll,
		.prepare_wait = fabric_prepare_wait,
		.register_region = fabric_register,
		.deregister_region = fabric_deregister,
		.connect = fabric_connect,
		.disconnect = fabric_disconnect,
		.send_buffer = fabric_send_buffer,
		.send = fabric_send,
	};

	(void)provider, (void)error;
	*api = &simulated;
	return 0;
}

/* ---- Waiting ---- */

static long
poll_once(struct pollfd *fds, size_t count)
{
	long ready = 0;

	for (struct pollfd *fd = fds; fd < fds + count; fd++) {
		struct descriptor *descriptor = process_get_fd(g_process, fd->fd);

		if (descriptor != NULL) {
			descriptor->waiter = g_loop;
			fd->revents = descriptor->poll(descriptor) & (fd->events | POLLERR | POLLHUP);
		} else {
			fd->revents = fd->fd >= 0 ? POLLNVAL : 0;
		}
		ready += fd->revents != 0;
	}
	return ready;
}

static long
poll_until_ready(struct pollfd *fds, size_t count, const struct timespec *timeout)
{
	uint64_t timeout_ns = SECONDS(timeout->tv_sec) + timeout->tv_nsec;
	const struct node *node = g_process->node;
	uint64_t until_ns = node_true_ns(node, node_clock_ns(node, CLOCK_MONOTONIC) + timeout_ns);
	long ready;

	while ((ready = poll_once(fds, count)) == 0 && timeout_ns > 0 && g_now_ns < until_ns) {
		spins = 0;
		loop_park(until_ns);
	}
	return ready;
}

/* ---- Sockets ---- */

static void
set_option(struct stream *stream, long level, long name, const int *value)
{
	if (level == SOL_SOCKET && name == SO_LINGER) {
		stream->resets_on_close = *value != 0;
	} else if (level == IPPROTO_TCP && name == TCP_USER_TIMEOUT) {
		stream->unacknowledged_max_ns = MILLISECONDS(*value);
	} else if (level == IPPROTO_TCP && name == TCP_MAXSEG) {
		stream->segment_bytes = *value;
	}
}

static long
call_on_socket(long number, struct stream *stream, long b, long c, long d)
{
	if (stream == NULL) {
		return -EBADF;
	}
	switch (number) {
	case SYS_bind:
		stream_bind(stream, 0);
		return 0;
	case SYS_listen:
		stream_listen(stream);
		return 0;
	case SYS_accept4:
		return stream_accept(g_process, stream);
	case SYS_connect:
		stream_connect(stream, (const union bb_address *)b);
		return -EINPROGRESS;
	case SYS_getsockname:
		*(union bb_address *)b = stream->address;
		return 0;
	case SYS_getsockopt:
		assert(c == SO_ERROR);
		*(int *)d = stream_take_error(stream);
		return 0;
	case SYS_setsockopt:
		set_option(stream, b, c, (const int *)d);
		return 0;
	case SYS_sendto:
		return stream_send(stream, (const void *)b, c);
	default:
		return stream_receive(stream, (void *)b, c);
	}
}

/* ---- The table ---- */

long
sys_call6(long number, long a, long b, long c, long d, long e, long f)
{
	switch (number) {
	case SYS_socket:
		return stream_open(g_process);
	case SYS_close:
		return process_close_fd(g_process, (int)a);
	case SYS_bind:
	case SYS_listen:
	case SYS_accept4:
	case SYS_connect:
	case SYS_getsockname:
	case SYS_getsockopt:
	case SYS_setsockopt:
	case SYS_sendto:
	case SYS_recvfrom:
		return call_on_socket(number, stream_get(g_process, (int)a), b, c, d);
	case SYS_poll:
		assert(c == 0);
		return poll_once((struct pollfd *)a, b);
	case SYS_ppoll:
		return poll_until_ready((struct pollfd *)a, b, (const struct timespec *)c);
	case SYS_getrandom:
		chance_fill((void *)a, b);
		return b;
	case SYS_getpid:
		return g_process->pid;
	case SYS_getuid:
	case SYS_geteuid:
	case SYS_getgid:
	case SYS_getegid:
		return USER_ID;
	case SYS_getrlimit:
		*(struct rlimit *)b = (struct rlimit){DESCRIPTORS_MAX, DESCRIPTORS_MAX};
		return 0;
	case SYS_mmap:
		return (long)mmap(NULL, b, (int)c, (int)d, (int)e, f);
	case SYS_munmap:
		return munmap((void *)a, b);
	/* A process has one thread, no further groups and no signals. */
	case SYS_getgroups:
	case SYS_rt_sigprocmask:
	case SYS_rt_sigaction:
	case SYS_sched_yield:
	case SYS_madvise:
		return 0;
	default:
		sim_fail("%s makes the system call %ld, which machine/syscalls.c lacks", g_process->name,
			 number);
	}
}
