#include "reactors/cores.h"

/* By SPDK's number for a core: the thread that it started there, and the CPUs that it gave it. */
static struct {
	pthread_t thread;
	cpu_set_t cpus;
} starts[SPDK_CPUSET_SIZE];

static bool settled;

void
cores_note_start(const struct core *core)
{
	starts[core->lcore].thread = pthread_self();
	sched_getaffinity(0, sizeof(cpu_set_t), &starts[core->lcore].cpus);
}

static int
pin(const struct core *core, uint32_t number, struct bb_error *error)
{
	int rc = pthread_setaffinity_np(starts[core->lcore].thread, sizeof(cpu_set_t), &starts[number].cpus);

	if (rc != 0) {
		return bb_fail(error, -rc,
			       "cannot move a reactor to core %u: %s; check that it is online, and in the "
			       "target's cpuset",
			       number, strerror(rc));
	}
	return 0;
}

int
cores_settle(struct bb_error *error)
{
	int rc = 0;

	for (unsigned i = 0; i < core_count() && rc == 0; i++) {
		const struct core *core = core_at(i);

		rc = core->number != core->lcore ? pin(core, core->number, error) : 0;
	}
	settled = true;
	return rc;
}

int
cores_trade(struct core *one, struct core *other, struct bb_error *error)
{
	uint32_t first = one->number, second = other->number;
	int rc = settled ? pin(one, second, error) : 0;

	if (rc == 0 && settled && (rc = pin(other, first, error)) != 0) {
		pin(one, first, &(struct bb_error){""});
	}
	if (rc == 0) {
		one->number = second;
		other->number = first;
	}
	return rc;
}
