/* Runs a round of GIFT twice a second, with each device as a server, and turns the result into weights. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>

#include "fairshare/control/instance.h"

#define ROUND_NS (500 * BB_NS_PER_MS)

static void *
solve_rounds(void *context)
{
	struct fs_gift *gift = context;
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	for (;;) {
		if (sem_wait(&gift->wanted) != 0) {
			continue;
		}
		if (atomic_load(&gift->stopping)) {
			return NULL;
		}
		gift_allocate(gift->round);
		atomic_store(&gift->done, true);
	}
}

int
fairshare_start_solver(struct fairshare *fs)
{
	struct fs_gift *gift = &fs->gift;
	int rc = sem_init(&gift->wanted, 0, 0) != 0 ? errno
						    : pthread_create(&gift->thread, NULL, solve_rounds, gift);

	gift->has_thread = rc == 0;
	if (gift->has_thread) {
		pthread_setname_np(gift->thread, "gift_solver");
	}
	return -rc;
}

void
fs_gift_destroy(struct fs_gift *gift)
{
	if (gift->has_thread) {
		atomic_store(&gift->stopping, true);
		sem_post(&gift->wanted);
		pthread_join(gift->thread, NULL);
		sem_destroy(&gift->wanted);
	}
	free(gift->round);
}

static void
begin_round(struct fairshare *fs)
{
	struct gift_round *round = malloc(sizeof(*round) + HASH_COUNT(fs->jobs) * sizeof(round->jobs[0]));

	if (round == NULL) {
		return;
	}
	*round = (struct gift_round){.system = fs->gift.system};
	FS_EACH(job, fs->jobs) {
		uint64_t servers = fs_total(&job->shared, queued) > 0
					   ? fs_load(&job->shared.devices)
					   : atomic_exchange(&job->shared.devices, 0);

		if (servers != 0 && job->live) {
			round->jobs[round->job_count++] = (struct gift_job){
				.id = job->serial, .servers = servers, .account = job->gift_account};
		}
	}
	fs->gift.round = round;
	if (fs->gift.has_thread) {
		sem_post(&fs->gift.wanted);
	} else {
		gift_allocate(round);
		atomic_store(&fs->gift.done, true);
	}
}

/* The jobs are listed by serial number, as the round has them, but some may have come or gone. */
static void
end_round(struct fairshare *fs)
{
	struct gift_round *round = fs->gift.round;
	double sum = 0;
	size_t at = 0;

	FS_EACH(job, fs->jobs) {
		while (at < round->job_count && round->jobs[at].id < job->serial) {
			at++;
		}
		bool found = at < round->job_count && round->jobs[at].id == job->serial;

		job->gift_share = found ? round->jobs[at].share : 0;
		job->gift_account = found ? round->jobs[at].account : job->gift_account;
	}
	for (size_t i = 0; i < round->job_count; i++) {
		sum += round->jobs[i].share;
	}
	fs->gift.mean_share = round->job_count > 0 ? sum / (double)round->job_count : 0;
	fs->gift.system = round->system;
	fs->gift.round = NULL;
	fs->changed = true;
	free(round);
}

void
fs_gift_tick(struct fairshare *fs, uint64_t now_ns)
{
	if (fs->policy.basis == FS_GIFT && fs->gift.round == NULL && now_ns >= fs->gift.due_ns) {
		fs->gift.due_ns = now_ns + ROUND_NS;
		begin_round(fs);
	}
	if (fs->gift.round != NULL && atomic_exchange(&fs->gift.done, false)) {
		end_round(fs);
	}
}

double
fs_gift_weight(const struct fairshare *fs, const struct fs_job *job)
{
	/*
	 * A newcomer is treated as an average job until the next round, where GIFT itself would have it wait.
	 */
	double share = job->gift_share > 0	 ? job->gift_share
		       : fs->gift.mean_share > 0 ? fs->gift.mean_share
						 : 1;

	return FAIRSHARE_WEIGHT_MIN + 1000 * share;
}
