#include "repair/repair.h"

#include <stdlib.h>

#include "repair/drain/drain.h"
#include "repair/gc/gc.h"
#include "store/private.h"

struct repair *
repair_create(struct meta *meta, struct data *data,
	      int (*check_movable)(void *context, struct bb_error *error), void *context)
{
	struct repair *repair = calloc(1, sizeof(*repair));

	if (repair == NULL) {
		return NULL;
	}
	repair->meta = meta;
	repair->drain = calloc(1, sizeof(*repair->drain));
	repair->gc = calloc(1, sizeof(*repair->gc));
	if (repair->drain == NULL || repair->gc == NULL) {
		repair_destroy(repair);
		return NULL;
	}
	repair->drain->meta = meta;
	repair->drain->check_movable = check_movable;
	repair->drain->hook_context = context;
	repair->gc->meta = meta;
	repair->gc->data = data;
	return repair;
}

void
repair_destroy(struct repair *repair)
{
	if (repair != NULL) {
		assert(repair->write_off_count == 0);
		free(repair->gc);
		free(repair->drain);
		free(repair);
	}
}

int
repair_load(struct repair *repair, struct bb_error *error)
{
	if (cluster_self(repair->meta->cluster) == 0) {
		return 0;
	}
	/* Without these records it is not known which trees are this target's to serve. */
	int rc = handover_load(repair->drain) ?: takeover_load(repair->drain);

	return rc != 0 ? private_refuse_store(repair->meta->store, error) : 0;
}

int
repair_start(struct repair *repair, struct bb_error *error)
{
	ASSERT_ON(repair->meta->env);
	if (cluster_self(repair->meta->cluster) == 0) {
		return 0;
	}
	repair->meta->garbage.collector = &repair->gc->job.worker;
	return drain_start(repair->drain, error) ?: gc_start(repair->gc, error);
}

void
repair_stop(struct repair *repair)
{
	repair->is_stopping = true;
	background_job_stop(&repair->drain->job);
	background_job_stop(&repair->gc->job);
	repair->meta->garbage.collector = NULL;
	drops_free(&repair->gc->drops);
	while (repair->write_off_count > 0) {
		condition_wait(repair->meta->env, &repair->write_off_ended, UINT64_MAX);
	}
}
