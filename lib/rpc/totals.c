#include "rpc/totals.h"

#include "rpc/call.h"
#include "util/hash.h"

struct run {
	uint64_t id;
	uint64_t since_ns;
	unsigned sessions;
	_Atomic uint64_t read_bytes;
	_Atomic uint64_t write_bytes;
	_Atomic uint64_t ops;
	_Atomic uint64_t wait_ns;
	UT_hash_handle hh;
};

static struct run *
find_or_add(struct server *server, uint64_t id)
{
	struct run *run;

	HASH_FIND(hh, server->runs, &id, sizeof(id), run);
	if (run == NULL && (run = calloc(1, sizeof(*run))) != NULL) {
		run->id = id;
		run->since_ns = server->env->now_ns;
		HASH_ADD(hh, server->runs, id, sizeof(id), run);
	}
	return run;
}

void
runs_join(struct server *server, struct runs *runs, const uint64_t ids[BB_RUNS_MAX])
{
	for (size_t i = 0;
	     i < BB_RUNS_MAX && ids[i] != 0 && (runs->each[i] = find_or_add(server, ids[i])) != NULL; i++) {
		runs->each[i]->sessions++;
	}
}

void
runs_leave(struct server *server, struct runs *runs)
{
	for (size_t i = 0; i < BB_RUNS_MAX && runs->each[i] != NULL; i++) {
		struct run *run = runs->each[i];

		if (--run->sessions == 0) {
			assert(server->runs != NULL);
			HASH_DEL(server->runs, run);
			free(run);
		}
	}
}

void
runs_count(const struct runs *runs, const struct fairshare_request *request, uint64_t bytes)
{
	for (size_t i = 0; i < BB_RUNS_MAX && runs->each[i] != NULL; i++) {
		struct run *run = runs->each[i];

		run->read_bytes += request->kind == FAIRSHARE_READ ? bytes : 0;
		run->write_bytes += request->kind == FAIRSHARE_WRITE ? bytes : 0;
		run->ops += !request->continues;
		run->wait_ns += fairshare_waited_ns(request);
	}
}

int
op_totals(struct call *call)
{
	const struct run *run = call->session->runs.each[0];

	if (run == NULL) {
		return -ENODATA;
	}
	*(struct bb_totals *)call->result = (struct bb_totals){
		.since = run->since_ns,
		.read_bytes = run->read_bytes,
		.write_bytes = run->write_bytes,
		.ops = run->ops,
		.wait_ns = run->wait_ns,
	};
	request_set_result(call->request, sizeof(struct bb_totals));
	return 0;
}
