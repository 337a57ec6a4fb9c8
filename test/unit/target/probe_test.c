#include <errno.h>
#include <poll.h>

#include "meta/clients/probe.h"
#include "unit/unit.h"
#include "util/util.h"

#define SEGMENT_BYTES 1234
#define TIMEOUT_SEC 3
#define SILENCE_SEC (TIMEOUT_SEC + 5)

/* An env whose clock and network the test drives. */
static struct {
	struct env env;
	struct probes probes;
	uint64_t clock_ns;
	int connect_failure;
	unsigned connects;
	unsigned open_sockets;
	struct socket_status answer;
	unsigned gone;
} world;

static uint64_t
read_clock(struct env *env, clockid_t clock)
{
	(void)env;
	(void)clock;
	return world.clock_ns;
}

static bool
is_current(const struct env *env)
{
	return env == &world.env;
}

static int
open_socket(struct env *env, const struct sockaddr *address, socklen_t length, bool report_icmp)
{
	(void)env;
	(void)address;
	(void)length;
	CU_ASSERT(report_icmp);
	world.connects++;
	world.open_sockets += world.connect_failure == 0;
	return world.connect_failure ?: 7;
}

static void
keep_alive(struct env *env, int fd)
{
	(void)env;
	(void)fd;
}

static struct socket_status
inspect(struct env *env, int fd)
{
	(void)env;
	(void)fd;
	return world.answer;
}

static int
watch(struct env *env, struct env_socket *socket, uint32_t events)
{
	(void)env;
	(void)socket;
	(void)events;
	return 0;
}

static void
close_socket(struct env *env, struct env_socket *socket, bool reset)
{
	(void)env;
	(void)socket;
	CU_ASSERT(reset);
	world.open_sockets--;
}

static void
on_gone(struct probe *probe)
{
	CU_ASSERT(probe->probes == NULL);
	world.gone++;
}

static void
begin(void)
{
	static const struct env_ops ops = {.clock_ns = read_clock,
					   .is_current = is_current,
					   .connect = open_socket,
					   .keep_alive = keep_alive,
					   .inspect = inspect,
					   .watch = watch,
					   .close = close_socket};

	world = (typeof(world)){.clock_ns = 1000 * BB_NS_PER_SEC};
	env_init(&world.env, &ops, -1);
	env_tick(&world.env);
	probes_init(&world.probes, &world.env, on_gone);
}

static void
start(struct probe *probe)
{
	const union bb_address loopback = bb_address_loopback(AF_INET);

	*probe = (struct probe){
		.listener = {.port = 9, .mss_bytes = SEGMENT_BYTES, .timeout_sec = TIMEOUT_SEC}};
	bb_address_get_host(&loopback, probe->listener.host);
	probe_start(&world.probes, probe);
}

static void
answer(struct probe *probe, struct socket_status status)
{
	world.answer = status;
	probe->socket.ready(&probe->socket, POLLOUT);
}

static void
jump_ms(uint64_t ms)
{
	world.clock_ns += ms * BB_NS_PER_MS;
	env_tick(&world.env);
	env_run(&world.env);
}

static void
pass_sec(unsigned sec)
{
	for (unsigned i = 0; i < sec * 100; i++) {
		jump_ms(10);
	}
}

static void
expect_gone(unsigned count)
{
	ASSERT_EQ(world.gone, count);
	ASSERT_EQ(world.probes.running_count, 0);
	ASSERT_EQ(world.open_sockets, 0);
	ASSERT_EQ(env_next_due_ns(&world.env), UINT64_MAX);
}

TEST(a_live_process_needs_no_timer_and_its_end_is_found_at_once)
{
	struct probe probe;

	begin();
	start(&probe);
	CU_ASSERT(probes_expect_local_answer(&world.probes));
	answer(&probe, (struct socket_status){.segment_bytes = SEGMENT_BYTES});
	CU_ASSERT(!probes_expect_local_answer(&world.probes));
	ASSERT_EQ(env_next_due_ns(&world.env), UINT64_MAX);
	pass_sec(2 * SILENCE_SEC);
	ASSERT_EQ(world.connects, 1);

	answer(&probe, (struct socket_status){.error = ECONNRESET});
	ASSERT_EQ(world.connects, 2);
	ASSERT_EQ(world.gone, 0);
	answer(&probe, (struct socket_status){.error = ECONNREFUSED});
	expect_gone(1);
}

TEST(another_program_on_the_port_does_not_keep_a_client_alive)
{
	struct probe probe;

	begin();
	start(&probe);
	answer(&probe, (struct socket_status){.segment_bytes = SEGMENT_BYTES + 1});
	expect_gone(1);
}

TEST(a_refusal_by_a_firewall_counts_as_silence)
{
	struct probe probe;

	begin();
	start(&probe);
	for (int sec = 0; sec < SILENCE_SEC; sec++) {
		answer(&probe, (struct socket_status){.error = ECONNREFUSED, .error_is_icmp = true});
		ASSERT_EQ(world.gone, 0);
		pass_sec(1);
	}
	expect_gone(1);
}

TEST(neither_a_pause_of_the_target_nor_its_lack_of_descriptors_counts_as_silence)
{
	struct probe probe;

	begin();
	start(&probe);
	jump_ms(3600 * 1000UL);
	world.connect_failure = -EMFILE;
	pass_sec(2 * SILENCE_SEC);
	ASSERT_EQ(world.gone, 0);
	world.connect_failure = -ENETUNREACH;
	pass_sec(SILENCE_SEC);
	expect_gone(1);
}

TEST(many_silent_clients_are_retried_in_batches_and_all_given_up)
{
	static struct probe probes[300];

	begin();
	for (size_t i = 0; i < BB_COUNT_OF(probes); i++) {
		start(&probes[i]);
	}
	probe_stop(&probes[0]);
	jump_ms(1000);
	CU_ASSERT(world.connects > BB_COUNT_OF(probes) && world.connects < BB_COUNT_OF(probes) * 3 / 2);
	pass_sec(SILENCE_SEC);
	expect_gone(BB_COUNT_OF(probes) - 1);
}
