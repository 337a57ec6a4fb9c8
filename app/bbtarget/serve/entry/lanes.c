#include "serve/entry/lanes.h"

#include "serve/conn.h"
#include "serve/entry/session.h"

static bool closed[SPDK_CPUSET_SIZE];
static unsigned closed_count;

unsigned
lanes_count(void)
{
	return reactor_count() - closed_count;
}

struct reactor *
lanes_reactor(uint32_t lane)
{
	unsigned index = 0;

	for (unsigned left = lane % lanes_count(); closed[index] || left > 0; index++) {
		left -= !closed[index];
	}
	return reactor_at(index);
}

bool
lanes_is_open(const struct reactor *reactor)
{
	return !closed[reactor - reactor_at(0)];
}

/* The session stays, so its client connects again and resends. */
static void
move_connections(struct session *session, void *unused)
{
	struct conn *conn;

	(void)unused;
	LIST_FOREACH(conn, &session->conns, session_link) {
		if (!conn->is_control && !lanes_is_open(conn->reactor)) {
			conn_evict(conn);
		}
	}
}

void
lanes_set_open(const struct reactor *reactor, bool open)
{
	if (open == lanes_is_open(reactor)) {
		return;
	}
	closed[reactor - reactor_at(0)] = !open;
	closed_count += open ? -1 : 1;
	if (!open) {
		sessions_each(move_connections, NULL);
	}
}
