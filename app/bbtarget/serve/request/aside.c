#include "serve/request/aside.h"

#include "serve/conn.h"
#include "serve/entry/session.h"
#include "util/util.h"

#define LOOK_EVERY_NS (20 * BB_NS_PER_MS)

static struct request_list all = TAILQ_HEAD_INITIALIZER(all);
static uint64_t next_look_ns;

int
aside_wait(struct request_list *queue, struct request *request, uint64_t limit_ns)
{
	request->aside.queue = queue;
	request->aside.timed_out = false;
	request->aside.until_ns = limit_ns != 0 ? reactor_of_store()->now_ns + limit_ns : UINT64_MAX;
	TAILQ_INSERT_TAIL(queue, request, aside.link);
	TAILQ_INSERT_TAIL(&all, request, aside.all_link);
	return -REQUEST_EASIDE;
}

static void
come_back(struct task *task)
{
	struct request *request = BB_CONTAINER_OF(task, struct request, aside.task);

	request_resume(request, request->aside.status);
}

/* The task is its own, and is posted, because the one that releases the request may not have run yet. */
void
aside_wake(struct request *request, int status)
{
	TAILQ_REMOVE(request->aside.queue, request, aside.link);
	TAILQ_REMOVE(&all, request, aside.all_link);
	request->aside.status = status;
	reactor_post(request->conn->reactor, &request->aside.task, come_back);
}

void
aside_wake_all(struct request_list *queue, int status)
{
	while (!TAILQ_EMPTY(queue)) {
		aside_wake(TAILQ_FIRST(queue), status);
	}
}

int
aside_poll(uint64_t now_ns)
{
	struct request *request, *next;
	int count = 0;

	if (TAILQ_EMPTY(&all) || now_ns < next_look_ns) {
		return 0;
	}
	next_look_ns = now_ns + LOOK_EVERY_NS;
	TAILQ_FOREACH_SAFE(request, &all, aside.all_link, next) {
		if (now_ns >= request->aside.until_ns || request->conn->session->ended) {
			request->aside.timed_out = true;
			aside_wake(request, 0);
			count++;
		}
	}
	return count;
}
