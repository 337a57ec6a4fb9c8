#include "sim/cluster/site/gate.h"

#include <stdlib.h>

#include "cluster/join.h"
#include "env/socket.h"
#include "rpc/transport/control.h"
#include "rpc/transport/fabric.h"
#include "sim/cluster/machine/stream.h"
#include "sim/cluster/machine/trace.h"
#include "sim/cluster/site/site.h"

/* A socket whose greeting is not all there. The simulated clients have no groups, so theirs is short. */
struct visitor {
	struct gate *gate;
	struct env_socket socket;
	size_t size;
	_Alignas(BB_RECORD_ALIGN) char bytes[1024];
	LIST_ENTRY(visitor) link;
};

/* ---- Control sockets ---- */

static void
refuse(struct visitor *visitor, uint32_t tag, int status, const char *why)
{
	struct env *env = &visitor->gate->loop->env;
	uint64_t hint = status == -BB_ECHALLENGE ? visitor->gate->target->server->key.challenge : 0;
	struct refusal refusal;

	socket_send(env, &visitor->socket, &refusal, refusal_encode(&refusal, tag, status, hint, why));
	socket_close(env, &visitor->socket, false);
}

static void
admit(struct visitor *visitor, const struct bb_request *hello)
{
	struct greeting *greeting = sim_alloc(sizeof(*greeting));
	struct bb_payload payload;
	struct bb_error why;

	greeting->fd = visitor->socket.fd;
	greeting->reached = node_address(g_process->node, CONTROL_PORT);

	int rc = greeting_read(visitor->gate->target->server, hello, greeting, &payload, &why);

	if (rc == 0) {
		control_welcome(greeting);
	} else {
		refuse(visitor, hello->tag, rc, why.text);
		free(greeting);
	}
}

static void
hand_over(struct visitor *visitor)
{
	const struct bb_request *request = (const struct bb_request *)visitor->bytes;
	struct cluster *cluster = visitor->gate->target->cluster;

	assert(request->offset == BB_PROTO_MAGIC && request->size == BB_PROTO_VERSION);
	socket_watch(&visitor->gate->loop->env, &visitor->socket, 0);
	if (request->op == BB_OP_MEMBERSHIP) {
		if (!cluster_accept_link(cluster, visitor->socket.fd, request)) {
			socket_close(&visitor->gate->loop->env, &visitor->socket, false);
		}
	} else if (!cluster_has_joined(cluster) && !greeting_is_operator(request)) {
		refuse(visitor, request->tag, -EAGAIN, "it is still joining its cluster");
	} else {
		admit(visitor, request);
	}
}

static void
dismiss(struct visitor *visitor, bool has_greeted)
{
	if (has_greeted) {
		hand_over(visitor);
	} else {
		socket_close(&visitor->gate->loop->env, &visitor->socket, false);
	}
	LIST_REMOVE(visitor, link);
	free(visitor);
}

static void
hear(struct env_socket *socket, uint32_t events)
{
	struct visitor *visitor = BB_CONTAINER_OF(socket, struct visitor, socket);
	ssize_t got = socket_receive(&visitor->gate->loop->env, socket, visitor->bytes + visitor->size,
				     sizeof(visitor->bytes) - visitor->size);

	(void)events;
	visitor->size += got > 0 ? got : 0;

	int span = bb_record_frame(visitor->bytes, visitor->size, sizeof(struct bb_request),
				   sizeof(visitor->bytes));

	assert(span >= 0);
	if (got <= 0 || span > 0) {
		dismiss(visitor, span > 0);
	}
}

static void
accept_visitor(struct env_socket *port, uint32_t events)
{
	struct gate *gate = BB_CONTAINER_OF(port, struct gate, port);
	struct visitor *visitor = sim_alloc(sizeof(*visitor));

	(void)events;
	visitor->gate = gate;
	visitor->socket.fd = stream_accept(g_process, stream_get(g_process, port->fd));
	visitor->socket.ready = hear;
	socket_keep_alive(&gate->loop->env, &visitor->socket);
	socket_watch(&gate->loop->env, &visitor->socket, POLLIN);
	LIST_INSERT_HEAD(&gate->visitors, visitor, link);
}

/* ---- Fabric connections ---- */

static int
answer_knock(struct poller *poller)
{
	struct target *target = BB_CONTAINER_OF(poller, struct gate, knocks)->target;
	struct bb_connect greeting;
	struct fabric_knock *knock =
		fabric_listener_next(target->server->listener, 0, &greeting, sizeof(greeting));

	if (knock != NULL && greeting.magic == BB_MEMBERSHIP_MAGIC) {
		cluster_accept_knock(target->cluster, knock, &greeting);
	} else if (knock != NULL) {
		fabric_welcome(target->server, knock, &greeting);
	}
	return knock != NULL;
}

/* A knock wakes the loop. */
static int
has_no_descriptor(struct poller *poller)
{
	(void)poller;
	return -1;
}

/* ---- Opening and closing ---- */

void
gate_bind(struct gate *gate, struct target *target)
{
	*gate = (struct gate){
		.target = target,
		.port = {.fd = stream_open(g_process), .ready = accept_visitor},
		.knocks = {.poll = answer_knock, .prepare_wait = has_no_descriptor},
	};
	stream_bind(stream_get(g_process, gate->port.fd), CONTROL_PORT);
	stream_listen(stream_get(g_process, gate->port.fd));
}

static void
open_here(struct task *task)
{
	struct gate *gate = BB_CONTAINER_OF(task, struct gate, task);

	socket_watch(&gate->loop->env, &gate->port, POLLIN);
	poller_add(&gate->loop->env, &gate->knocks);
	completion_finish(&gate->done, 0);
}

static void
close_here(struct task *task)
{
	struct gate *gate = BB_CONTAINER_OF(task, struct gate, task);

	socket_close(&gate->loop->env, &gate->port, false);
	poller_remove(&gate->loop->env, &gate->knocks);
	for (struct visitor *visitor = LIST_FIRST(&gate->visitors), *next; visitor != NULL; visitor = next) {
		next = LIST_NEXT(visitor, link);
		dismiss(visitor, false);
	}
	completion_finish(&gate->done, 0);
}

static void
run_on_gate(struct gate *gate, void (*run)(struct task *task))
{
	gate->done = (struct completion){.env = gate->target->env};
	env_post(&gate->loop->env, &gate->task, run);
	completion_wait(&gate->done);
}

void
gate_open(struct gate *gate)
{
	gate->loop = loop_create(g_process);
	run_on_gate(gate, open_here);
}

void
gate_close(struct gate *gate)
{
	run_on_gate(gate, close_here);
	loop_end(gate->loop);
}
