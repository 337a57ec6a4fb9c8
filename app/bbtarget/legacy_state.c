/* Callbacks round two of the cluster's calls, until the drain runs on fibers. */
#include "cluster/relay.h"
#include "legacy.h"

struct legacy_call {
	uint32_t shard;
	int state;
	uint32_t successor;
	void (*set)(void *context, int status);
	void (*counted)(void *context, const struct cluster_census *census);
	void *context;
};

static void
run(void *argument)
{
	struct legacy_call *call = argument;
	struct cluster_census census;

	if (call->set != NULL) {
		call->set(call->context,
			  cluster_set_state(g_target.cluster, call->shard, call->state, call->successor));
	} else {
		int rc = cluster_take_census(g_target.cluster, call->shard, &census, NULL);

		census.suspect_answered |= rc != 0;
		call->counted(call->context, &census);
	}
	free(call);
}

static void
start(struct legacy_call call)
{
	if (fiber_start(g_target.env, run,
			memcpy(env_must_alloc(g_target.env, sizeof(call)), &call, sizeof(call))) != 0) {
		abort();
	}
}

void
legacy_set_state(struct cluster *cluster, uint32_t shard, int state, uint32_t successor,
		 void (*done)(void *context, int status), void *context)
{
	start((struct legacy_call){shard, state, successor, .set = done, .context = context});
}

int
legacy_take_census(struct cluster *cluster, uint32_t suspect,
		   void (*done)(void *context, const struct cluster_census *census), void *context,
		   struct bb_error *error)
{
	start((struct legacy_call){suspect, .counted = done, .context = context});
	return 0;
}
