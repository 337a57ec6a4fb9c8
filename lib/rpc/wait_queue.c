#include "rpc/wait_queue.h"

#include "rpc/conn.h"
#include "rpc/request.h"
#include "rpc/session.h"

#define LOOK_EVERY_NS (20 * BB_NS_PER_MS)

static void
wake_overdue(struct timer *timer)
{
	struct server *server = BB_CONTAINER_OF(timer, struct server, waiting_timer);

	for (struct request *request = TAILQ_FIRST(&server->waiting), *next; request != NULL;
	     request = next) {
		next = TAILQ_NEXT(request, wait.all_link);
		if (server->env->now_ns >= request->wait.until_ns || request->conn->session->ended) {
			request->wait.timed_out = true;
			wait_queue_wake(request, 0);
		}
	}
	if (!TAILQ_EMPTY(&server->waiting)) {
		timer_set(server->env, timer, server->env->now_ns + LOOK_EVERY_NS, wake_overdue);
	}
}

int
wait_queue_add(struct request_list *queue, struct request *request, uint64_t limit_ns)
{
	struct server *server = request_server(request);
	uint64_t now_ns = server->env->now_ns;

	ASSERT_ON(server->env);
	request->wait.queue = queue;
	request->wait.timed_out = false;
	request->wait.until_ns = limit_ns != 0 ? now_ns + limit_ns : UINT64_MAX;
	TAILQ_INSERT_TAIL(queue, request, wait.link);
	TAILQ_INSERT_TAIL(&server->waiting, request, wait.all_link);
	if (!timer_is_running(&server->waiting_timer)) {
		timer_set(server->env, &server->waiting_timer, now_ns + LOOK_EVERY_NS, wake_overdue);
	}
	return -REQUEST_EWAITING;
}

static void
resume(struct task *task)
{
	struct request *request = BB_CONTAINER_OF(task, struct request, wait.task);

	request_resume(request, request->wait.status);
}

/*
 * A request can be woken just after it was added, while its own task, which request_return() posted to
 * release its buffer, is still in its reactor's mailbox. So the wake-up has a task of its own. That is always
 * posted, even to this reactor, so that it runs after the release and never queues a request that still has a
 * buffer.
 */
void
wait_queue_wake(struct request *request, int status)
{
	TAILQ_REMOVE(request->wait.queue, request, wait.link);
	TAILQ_REMOVE(&request_server(request)->waiting, request, wait.all_link);
	request->wait.status = status;
	env_post(request->conn->reactor->env, &request->wait.task, resume);
}

void
wait_queue_wake_all(struct request_list *queue, int status)
{
	while (!TAILQ_EMPTY(queue)) {
		wait_queue_wake(TAILQ_FIRST(queue), status);
	}
}
