#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "rpc/call.h"
#include "rpc/peer/exchange.h"

/* ---- The peer thread ---- */

static int
start_thread(struct server *server)
{
	return server->peers.thread != NULL
		       ? 0
		       : server->env->ops->start_thread(server->env, "bbtarget_peers", &server->peers.thread);
}

/* A job for that thread, which a fiber waits for. */
struct job {
	struct task task;
	struct server *server;
	struct completion done;
};

static void
run_on_thread(struct server *server, struct job *job, void (*run)(struct task *task))
{
	*job = (struct job){.server = server, .done.env = server->env};
	env_post(server->peers.thread, &job->task, run);
	completion_wait(&job->done);
}

static void
close_all(struct task *task)
{
	struct job *job = BB_CONTAINER_OF(task, struct job, task);

	remote_close(job->server, NULL);
	completion_finish(&job->done, 0);
}

void
peers_stop(struct server *server)
{
	server->peers.is_stopped = true;
	if (server->peers.thread != NULL) {
		struct env *thread = server->peers.thread;

		run_on_thread(server, &(struct job){0}, close_all);
		server->peers.thread = NULL;
		thread->ops->end_thread(thread);
	}
}

/* ---- Callers ---- */

struct peer_caller *
peer_caller_create(struct server *server, const struct peer_identity *who)
{
	uint32_t group_count = bb_min(who->group_count, BB_GROUPS_MAX);
	struct peer_caller *caller = calloc(1, sizeof(*caller) + group_count * sizeof(uint32_t));

	if (caller == NULL) {
		return NULL;
	}
	caller->server = server;
	caller->hello = (struct bb_hello){.flags = BB_HELLO_PEER | (who->is_operator ? BB_HELLO_OPERATOR : 0),
					  .uid = who->uid,
					  .gid = who->gid,
					  .real_uid = who->uid,
					  .real_gid = who->gid,
					  .job_size = who->job_size};
	snprintf(caller->hello.job_id, sizeof(caller->hello.job_id), "%s", who->job_id ?: "");
	snprintf(caller->hello.account, sizeof(caller->hello.account), "%s", who->account ?: "");
	snprintf(caller->names.user, sizeof(caller->names.user), "%u", who->uid);
	snprintf(caller->names.group, sizeof(caller->names.group), "%u", who->gid);
	for (; caller->group_count < group_count; caller->group_count++) {
		caller->groups[caller->group_count] = who->groups[caller->group_count];
	}
	caller->holds_files = who->holds_files;
	caller->has_names = who->is_operator;
	/* Ids that count up from here never come round to 0. */
	caller->next_id = env_random64(server->env) >> 1 | 1;
	return caller;
}

static void
close_remotes(struct task *task)
{
	struct peer_caller *caller = BB_CONTAINER_OF(task, struct peer_caller, cancellation);

	remote_close(caller->server, caller);
}

void
peer_caller_cancel(struct peer_caller *caller)
{
	if (caller == NULL || atomic_exchange(&caller->is_cancelled, true)) {
		return;
	}
	ASSERT_ON(caller->server->env);
	condition_signal(&caller->changed);
	local_close(caller);
	if (caller->server->peers.thread != NULL && !caller->server->peers.is_stopped) {
		env_post(caller->server->peers.thread, &caller->cancellation, close_remotes);
	}
}

static void
free_caller(struct task *task)
{
	free(BB_CONTAINER_OF(task, struct peer_caller, destruction));
}

/* The thread frees it, after it has closed the sessions that point to it. */
void
peer_caller_destroy(struct peer_caller *caller)
{
	if (caller == NULL) {
		return;
	}
	assert(caller->payload_bytes == 0 && LIST_EMPTY(&caller->changed.waits));
	peer_caller_cancel(caller);
	if (caller->server->peers.thread != NULL) {
		env_post(caller->server->peers.thread, &caller->destruction, free_caller);
	} else {
		free(caller);
	}
}

int
peer_caller_pause(struct peer_caller *caller, uint64_t duration_ns)
{
	struct env *env = caller->server->env;

	for (uint64_t until_ns = env->now_ns + duration_ns;
	     !caller->is_cancelled && env->now_ns < until_ns;) {
		condition_wait(env, &caller->changed, until_ns - env->now_ns);
	}
	return caller->is_cancelled ? -ESHUTDOWN : 0;
}

/* ---- Calls ---- */

/* Returns a tag, or -ESHUTDOWN. */
static int
take_credit(struct peer_caller *caller, size_t payload_bytes)
{
	while (!caller->is_cancelled && !caller->server->peers.is_stopped) {
		for (size_t word = 0; word < BB_COUNT_OF(caller->busy_tags); word++) {
			uint64_t free_tags = ~caller->busy_tags[word];

			if (free_tags != 0 &&
			    caller->payload_bytes + payload_bytes <= BB_CREDIT_PAYLOAD_BYTES) {
				caller->busy_tags[word] |= free_tags & -free_tags;
				caller->payload_bytes += payload_bytes;
				return (int)word * 64 + __builtin_ctzll(free_tags);
			}
		}
		condition_wait(caller->server->env, &caller->changed, UINT64_MAX);
	}
	return -ESHUTDOWN;
}

static void
return_credit(struct peer_caller *caller, uint32_t tag, size_t payload_bytes)
{
	caller->busy_tags[tag / 64] &= ~(UINT64_C(1) << tag % 64);
	caller->payload_bytes -= payload_bytes;
	condition_signal(&caller->changed);
}

/* Each fiber has its own, since one may be reading the caller's names while another's lookup is running. */
struct lookup {
	struct job job;
	const struct bb_hello *hello;
	struct peer_names names;
};

static void
look_up_names(struct task *task)
{
	struct lookup *lookup = BB_CONTAINER_OF(task, struct lookup, job.task);

	lookup->job.server->config.look_up_names(lookup->hello->uid, lookup->hello->gid, lookup->names.user,
						 lookup->names.group);
	completion_finish(&lookup->job.done, 0);
}

/* Jobs are grouped by their user's name. Another target looks that up as it reads the greeting. */
static void
learn_names(struct peer_caller *caller)
{
	struct server *server = caller->server;

	if (!caller->has_names && server->config.look_up_names != NULL && !server->peers.is_stopped &&
	    start_thread(server) == 0) {
		struct lookup lookup = {.hello = &caller->hello, .names = caller->names};

		run_on_thread(server, &lookup.job, look_up_names);
		caller->names = lookup.names;
	}
	caller->has_names = true;
}

static int
exchange_once(struct peer_caller *caller, uint32_t shard, const union bb_address *address,
	      uint64_t patience_ns, struct peer_call *call)
{
	struct server *server = caller->server;
	struct exchange exchange = {caller, call, 0, shard, *address, patience_ns, .done.env = server->env};
	size_t payload_bytes = peer_call_payload_bytes(call);

	call->reply = (struct bb_reply){0};
	call->cause = 0;
	if (payload_bytes > BB_REQUEST_MAX - sizeof(call->request)) {
		return -E2BIG;
	}
	if (shard == server->shard) {
		learn_names(caller);
	}
	int tag = take_credit(caller, payload_bytes);

	if (tag < 0) {
		return tag;
	}
	exchange.tag = (uint32_t)tag;
	if (shard == server->shard) {
		local_send(&exchange);
	} else if (start_thread(server) == 0) {
		env_post(server->peers.thread, &exchange.task, remote_send);
	} else {
		exchange_fail(&exchange, EAGAIN, "no thread can be started; raise the limit on processes");
	}
	int rc = completion_wait(&exchange.done);

	return_credit(caller, exchange.tag, payload_bytes);
	return rc;
}
/*
 * A large read or write as several that each fit in a message, one after another. They share its id, as the
 * pieces of a client's write do.
 */
static int
transfer_inline(struct peer_caller *caller, uint32_t shard, const union bb_address *address,
		uint64_t patience_ns, struct peer_call *call)
{
	const struct iovec whole = peer_call_rma(call);
	const struct peer_call asked = *call;
	bool reads = asked.request.op == BB_OP_READ;
	uint64_t value = 0;
	int rc = 0;

	for (size_t at = 0, size; at < whole.iov_len && rc == 0 && (!reads || value == at); at += size) {
		size = bb_min(whole.iov_len - at, reads ? BB_INLINE_READ_MAX : BB_INLINE_WRITE_MAX);
		call->request.offset = asked.request.offset + at;
		*(reads ? &call->result : &call->data) = (struct iovec){(char *)whole.iov_base + at, size};
		rc = exchange_once(caller, shard, address, patience_ns, call);

		/*
		 * The bytes read and the blocks that a stripe has gained add up. A file's size before does
		 * not.
		 */
		value += reads || is_for_stripe(&asked.request) || at == 0 ? call->reply.value : 0;
	}
	call->reply.value = rc == 0 ? value : call->reply.value;
	call->request = asked.request;
	call->data = asked.data;
	call->result = asked.result;
	return rc;
}

int
peer_call(struct peer_caller *caller, uint32_t shard, const union bb_address *address, uint64_t patience_ns,
	  struct peer_call *call)
{
	ASSERT_ON(caller->server->env);
	assert(peer_call_rma(call).iov_len <= PEER_TRANSFER_MAX);
	call->request.flags |= call->request.request_id != 0 ? BB_FLAG_RESENT : 0;
	call->request.request_id = call->request.request_id ?: caller->next_id++;

	bool needs_fabric = shard != caller->server->shard && peer_call_rma(call).iov_len > 0;

	if (needs_fabric && caller->lacks_fabric) {
		return transfer_inline(caller, shard, address, patience_ns, call);
	}

	int rc = exchange_once(caller, shard, address, patience_ns, call);

	if (rc == -ENOTCONN && call->cause == EPROTONOSUPPORT && !caller->lacks_fabric) {
		caller->lacks_fabric = true;
		env_log(caller->server->env,
			"data for the target at %s goes by its control port, which is slow: %s; check "
			"fi_info, "
			"--fabric and FI_PROVIDER",
			bb_address_format(address).text, call->why.text);
	}
	return rc;
}
