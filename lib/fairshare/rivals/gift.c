#include "fairshare/rivals/gift.h"

#include <math.h>

#include <lpsolve/lp_lib.h>

#define SERVERS 64
/*
 * How far below its baseline a job may be pushed, and the part of their coupons that must have been redeemed.
 */
#define THROTTLE 0.1
#define TRUSTED_RATIO 0.8
/* Among allocations of equal total, this favours the one that throttles nobody. */
#define BASELINE_BONUS 1e-4
#define SOLVER_TIMEOUT_SEC 2
#define NEGLIGIBLE 1e-9

#define EACH_SERVER(job, server) \
	for (uint64_t rest_ = (job)->servers, server; \
	     rest_ != 0 && ((server) = __builtin_ctzll(rest_), true); rest_ &= rest_ - 1)

static double
least_over(const struct gift_job *job, const double *by_server)
{
	double least = INFINITY;

	EACH_SERVER(job, server) {
		least = fmin(least, by_server[server]);
	}
	return least;
}

static void
take(const struct gift_job *job, double share, double *spare)
{
	EACH_SERVER(job, server) {
		spare[server] = fmax(spare[server] - share, 0);
	}
}

/* Basic synchronous I/O progress: a job moves at the pace of its most crowded server. */
static void
set_baselines(struct gift_round *round, double *spare)
{
	double equal_part[SERVERS] = {0};

	for (size_t i = 0; i < round->job_count; i++) {
		EACH_SERVER(&round->jobs[i], server) {
			equal_part[server]++;
		}
	}
	for (int server = 0; server < SERVERS; server++) {
		equal_part[server] = 1 / fmax(equal_part[server], 1);
		spare[server] = 1;
	}
	for (size_t i = 0; i < round->job_count; i++) {
		round->jobs[i].baseline = least_over(&round->jobs[i], equal_part);
		take(&round->jobs[i], round->jobs[i].baseline, spare);
	}
}

static bool
is_trusted(struct gift_account account)
{
	return account.redeemed >= TRUSTED_RATIO * account.issued;
}

/* Coupons are redeemed from the spare; the other jobs may be throttled while coupons have proved good. */
static void
reward_and_throttle(struct gift_round *round, double *spare)
{
	for (size_t i = 0; i < round->job_count; i++) {
		struct gift_job *job = &round->jobs[i];
		double redeemed = fmin(job->account.issued - job->account.redeemed, least_over(job, spare));

		job->least = job->baseline;
		if (redeemed > NEGLIGIBLE) {
			take(job, redeemed, spare);
			job->least += redeemed;
			job->account.redeemed += redeemed;
			round->system.redeemed += redeemed;
		}
	}
	for (size_t i = 0; i < round->job_count && is_trusted(round->system); i++) {
		struct gift_job *job = &round->jobs[i];

		if (job->least == job->baseline && is_trusted(job->account)) {
			job->least *= 1 - THROTTLE;
			take(job, job->least - job->baseline, spare);
		}
	}
}

/* Two columns for each job: what it gets above its bound as far as its baseline, and what it gets beyond. */
static bool
add_columns(lprec *lp, const struct gift_job *job)
{
	double values[1 + SERVERS] = {__builtin_popcountll(job->servers) * (1 + BASELINE_BONUS)};
	int rows[1 + SERVERS] = {0};
	int count = 1;

	EACH_SERVER(job, server) {
		values[count] = 1;
		rows[count++] = 1 + (int)server;
	}
	if (!add_columnex(lp, count, values, rows) ||
	    !set_upbo(lp, get_Ncolumns(lp), fmax(job->baseline - job->least, 0))) {
		return false;
	}
	values[0] = count - 1;
	return add_columnex(lp, count, values, rows);
}

static bool
maximise_total(lprec *lp, struct gift_round *round, const double *spare)
{
	double *columns;

	set_verbose(lp, NEUTRAL);
	set_timeout(lp, SOLVER_TIMEOUT_SEC);
	for (int server = 0; server < SERVERS; server++) {
		if (!set_constr_type(lp, 1 + server, LE) || !set_rh(lp, 1 + server, spare[server])) {
			return false;
		}
	}
	for (size_t i = 0; i < round->job_count; i++) {
		if (!add_columns(lp, &round->jobs[i])) {
			return false;
		}
	}
	set_maxim(lp);
	if (solve(lp) != OPTIMAL || !get_ptr_variables(lp, &columns)) {
		return false;
	}
	for (size_t i = 0; i < round->job_count; i++) {
		round->jobs[i].share = round->jobs[i].least + columns[2 * i] + columns[2 * i + 1];
	}
	return true;
}

void
gift_allocate(struct gift_round *round)
{
	double spare[SERVERS];

	set_baselines(round, spare);
	reward_and_throttle(round, spare);

	lprec *lp = make_lp(SERVERS, 0);

	round->solved = lp != NULL && maximise_total(lp, round, spare);
	if (lp != NULL) {
		delete_lp(lp);
	}
	for (size_t i = 0; i < round->job_count; i++) {
		struct gift_job *job = &round->jobs[i];

		job->share = round->solved ? job->share : fmax(job->least, job->baseline);
		if (job->baseline - job->share > NEGLIGIBLE) {
			job->account.issued += job->baseline - job->share;
			round->system.issued += job->baseline - job->share;
		}
	}
}
