/* Clients that are slow to move their data, and must not hold up the others. */
#include "rpc/request/steps.h"
#include "rpc/zero_copy.h"

/*
 * A request that has waited this long on its client stops counting against the budget. A large budget lets
 * many wait behind each other, so then it has longer: clients that are all late would be served alike.
 */
#define LATE_BUDGETS 2
#define LATE_NS (2 * BB_NS_PER_MS)
/*
 * Its connection is closed after this long; sooner if others are short of buffers or blocks. Its client
 * connects again, and resends.
 */
#define EVICT_NS (30 * BB_NS_PER_SEC)
#define EVICT_WHEN_SHORT_NS (250 * BB_NS_PER_MS)

int
requests_mind_clients(struct reactor *reactor)
{
	bool is_short = !has_buffer_for_pick(reactor) || zero_copies_are_wanted_back(reactor->server);
	uint64_t evict_ns = is_short ? EVICT_WHEN_SHORT_NS : EVICT_NS;
	uint64_t budget_ns = fairshare_device_get_budget(reactor->server->device) * BB_NS_PER_US;
	uint64_t late_ns = bb_max(LATE_NS, bb_min(LATE_BUDGETS * budget_ns, EVICT_WHEN_SHORT_NS / 2));
	struct request *request;
	int count = 0;

	while ((request = TAILQ_FIRST(&reactor->awaiting)) != NULL &&
	       reactor->env->now_ns - request->awaiting_since_ns >= late_ns) {
		end_awaiting(request);
		request->state = REQUEST_LATE;
		TAILQ_INSERT_TAIL(&reactor->late, request, link);
		request->conn->late_requests++;
		fairshare_release(reactor->queue, &request->scheduled);
		count++;
	}
	request = TAILQ_FIRST(&reactor->late);
	if (request != NULL && reactor->env->now_ns - request->awaiting_since_ns >= evict_ns) {
		conn_close(request->conn);
	}
	return count;
}

void
request_park(struct request *request)
{
	struct conn *conn = request->conn;

	fairshare_abandon(conn->reactor->queue, &request->scheduled);
	request->state = REQUEST_PARKED;
	TAILQ_INSERT_TAIL(&conn->parked, request, link);
}

void
requests_unpark(struct conn *conn)
{
	if (conn->late_requests > 0 || conn->transfers > FABRIC_TRANSFERS_MAX / 2) {
		return;
	}
	for (struct request *request; (request = TAILQ_FIRST(&conn->parked)) != NULL;) {
		TAILQ_REMOVE(&conn->parked, request, link);
		if (request_enqueue(request) != 0) {
			TAILQ_INSERT_HEAD(&conn->parked, request, link);
			conn_close(conn);
			return;
		}
	}
}
