#include "fairshare/control/calibration.h"

#include <math.h>

#define PIECE_BYTES (128.0 * BB_KIB)
#define SMALL_BYTES (4.0 * BB_KIB)

#define SETTLE_NS (5 * BB_NS_PER_MS)
#define SAMPLE_NS (45 * BB_NS_PER_MS)
/* On a slow device a sample goes on until it has this many requests, within reason. */
#define SAMPLE_OPS 48
#define SAMPLE_MAX_NS (2 * BB_NS_PER_SEC)

/* Relative standard deviations, for each sample. */
#define DRIFT_TOGETHER 0.004
#define DRIFT_APART 0.002
#define NOISE_MIN 0.002

/* A job alone has nobody to keep waiting, so its budget never goes below this. */
#define BUDGET_ALONE_NS (2.0 * BB_NS_PER_MS)
#define BUDGET_MAX_NS (32.0 * BB_NS_PER_MS)
#define BUDGET_STEP 1.5

#define EACH_COST(i) for (int(i) = 0; (i) < FAIRSHARE_COSTS; (i)++)

/* A guess at a fast device, so that nothing is throttled before the first sample. */
static const double prior_ns[FAIRSHARE_COSTS] = {3000, 3000, 3000, 0.3, 0.3};
static const double least_ns[FAIRSHARE_COSTS] = {50, 50, 200, 0.002, 0.002};

static bool
is_per_byte(int cost)
{
	return cost >= FAIRSHARE_READ_BYTE;
}

/* Of a read or a write. A kind that is not in use does not count, since its costs are only a guess. */
static double
slower_cost(const struct fs_calibration *calibration, const double *cost_ns, double bytes)
{
	double read_ns = cost_ns[FAIRSHARE_READ_OP] + bytes * cost_ns[FAIRSHARE_READ_BYTE];
	double write_ns = cost_ns[FAIRSHARE_WRITE_OP] + bytes * cost_ns[FAIRSHARE_WRITE_BYTE];

	return fmax(calibration->only_writes ? 0 : read_ns, calibration->only_reads ? 0 : write_ns);
}

/* ---- Costs ---- */

/* Admits that the costs may have moved: all in proportion, like with like, and each by itself. */
static void
doubt(struct fs_filter *filter, double together, double alike, double apart)
{
	const double *cost_ns = filter->cost_ns;
	double scale[FAIRSHARE_COSTS];

	/* A cost near zero must still be able to grow, so each is doubted on the scale of a request. */
	EACH_COST(i) {
		scale[i] = is_per_byte(i) ? cost_ns[i] + cost_ns[i - FAIRSHARE_READ_BYTE] / PIECE_BYTES
					  : cost_ns[i] + SMALL_BYTES * cost_ns[FAIRSHARE_READ_BYTE + i % 2];
	}
	EACH_COST(i) {
		EACH_COST(j) {
			double own =
				(is_per_byte(i) == is_per_byte(j)) * alike * alike + (i == j) * apart * apart;

			filter->covariance[i][j] +=
				together * together * cost_ns[i] * cost_ns[j] + own * scale[i] * scale[j];
		}
	}
}

static void
keep_positive(struct fs_filter *filter)
{
	EACH_COST(i) {
		double shortfall = least_ns[i] - filter->cost_ns[i];

		/*
		 * The others give way along the covariance, so that the sums which were measured still hold.
		 */
		for (int j = 0; shortfall > 0 && j < FAIRSHARE_COSTS; j++) {
			filter->cost_ns[j] += shortfall * filter->covariance[j][i] / filter->covariance[i][i];
		}
	}
	EACH_COST(i) {
		filter->cost_ns[i] = fmax(filter->cost_ns[i], least_ns[i]);
	}
}

/* The part of the sample's time that the costs account for. */
static double
explained(const struct fs_filter *filter, const struct fs_sample *sample)
{
	double sum_ns = 0;

	EACH_COST(i) {
		sum_ns += (double)sample->units[i] * filter->cost_ns[i];
	}
	return sum_ns / (double)sample->busy_ns;
}

/* Returns the variance of the sample's error, and fills in how the error varies with each cost. */
static double
project(const struct fs_filter *filter, const struct fs_sample *sample, double *spread)
{
	double variance = filter->noise;

	EACH_COST(i) {
		spread[i] = 0;
		EACH_COST(j) {
			spread[i] +=
				filter->covariance[i][j] * (double)sample->units[j] / (double)sample->busy_ns;
		}
		variance += spread[i] * (double)sample->units[i] / (double)sample->busy_ns;
	}
	return variance;
}

/* The device has changed. The simplest guess is that all of it has, but each cost is in doubt again. */
static void
rescale(struct fs_filter *filter, double factor)
{
	double change = fmin(fabs(log(factor)), 1);

	EACH_COST(i) {
		filter->cost_ns[i] = fmax(filter->cost_ns[i] * factor, least_ns[i]);
		EACH_COST(j) {
			filter->covariance[i][j] *= factor * factor;
		}
	}
	doubt(filter, 4 * change, change, change);
	filter->surprise = 0;
}

static void
learn_costs(struct fs_filter *filter, const struct fs_sample *sample)
{
	double spread[FAIRSHARE_COSTS];
	double fit = explained(filter, sample);
	double error = 1 - fit;

	/*
	 * What looks like noise may be costs that are wrong, so it must not slow the learning without limit.
	 */
	doubt(filter, fmax(DRIFT_TOGETHER, 0.3 * sqrt(filter->noise)), 0,
	      fmax(DRIFT_APART, 0.15 * sqrt(filter->noise)));

	double variance = project(filter, sample, spread);
	bool surprising = error * error > 9 * variance;
	bool again = error * filter->surprise > 0;

	filter->noise += (fmin(error * error, 9 * filter->noise) - filter->noise) / 16;
	filter->noise = fmax(filter->noise, NOISE_MIN * NOISE_MIN);
	filter->surprise = surprising ? error : 0;
	/* One odd sample is a hiccup. Two alike are a device that has changed. */
	if (surprising && !again) {
		return;
	}
	if (surprising) {
		rescale(filter, 1 / fit);
		return;
	}
	EACH_COST(i) {
		filter->cost_ns[i] += spread[i] * error / variance;
		EACH_COST(j) {
			filter->covariance[i][j] -= spread[i] * spread[j] / variance;
		}
	}
	keep_positive(filter);
}

/* In every other sample, one of the classes that compete is made dearer. */
static unsigned
class_to_probe(struct fs_calibration *calibration, const struct fs_sample *sample)
{
	unsigned rivals[FS_CLASSES];
	unsigned count = 0;
	uint64_t total_ns = 0;

	for (unsigned i = 0; i < FS_CLASSES; i++) {
		total_ns += sample->class_ns[i];
	}
	for (unsigned i = 0; i < FS_CLASSES; i++) {
		if (sample->class_ns[i] > total_ns / 50) {
			rivals[count++] = i;
		}
	}
	unsigned turn = calibration->probe_turn++;

	return calibration->shared && count > 1 && turn % 2 == 0 ? rivals[turn / 2 % count] : FS_NONE;
}

/* ---- The budget ---- */

static double
least_budget(const struct fs_calibration *calibration)
{
	double piece_ns = slower_cost(calibration, calibration->filter.cost_ns, PIECE_BYTES);
	/*
	 * Four pieces ride out a client's hiccups. On a slow device two do, and more would keep light jobs
	 * waiting.
	 */
	double pieces_ns = fmax(1.9 * piece_ns, fmin(4 * piece_ns, BUDGET_ALONE_NS));

	return calibration->shared ? pieces_ns : fmax(pieces_ns, BUDGET_ALONE_NS);
}

static double
settled_budget(const struct fs_calibration *calibration)
{
	return fmax(fmin(calibration->search.budget_ns, BUDGET_MAX_NS), least_budget(calibration));
}

/*
 * A block runs settled, trial, trial, settled, so that neither a trend nor the probing of costs favours one.
 */
static bool
is_trial(unsigned position)
{
	return position == 1 || position == 2;
}

static double
current_budget(const struct fs_calibration *calibration)
{
	const struct fs_search *search = &calibration->search;
	double step = !is_trial(search->filled) ? 1 : search->upward ? BUDGET_STEP : 1 / BUDGET_STEP;

	return fmax(settled_budget(calibration) * step, least_budget(calibration));
}

static void
end_trial(struct fs_calibration *calibration, double step, unsigned rest)
{
	struct fs_search *search = &calibration->search;

	if (step != 1) {
		search->budget_ns = settled_budget(calibration) * step;
	}
	search->upward ^= step == 1;
	search->blocks = 0;
	search->gain = 0;
	search->rest = rest;
}

/*
 * A large gain or loss decides at once, and a small one only after a few blocks, because samples are noisy.
 */
static void
assess_block(struct fs_calibration *calibration)
{
	struct fs_search *search = &calibration->search;
	bool trial_was_held = search->block[1].refusals + search->block[2].refusals > 0;
	bool settled_was_held = search->block[0].refusals + search->block[3].refusals > 0;

	for (unsigned i = 0; i < FS_BLOCK_SAMPLES; i++) {
		search->gain +=
			(is_trial(i) ? 0.5 : -0.5) * log(explained(&calibration->filter, &search->block[i]));
	}
	double gain = search->gain / ++search->blocks;
	double margin = 0.06 / search->blocks;

	if (search->upward) {
		if (settled_was_held && gain > 0.01 + margin) {
			end_trial(calibration, gain > 0.2 ? BUDGET_STEP * BUDGET_STEP : BUDGET_STEP, 0);
		} else if (!settled_was_held || search->blocks == 4 || gain < 0.025 - margin / 3) {
			end_trial(calibration, 1, 0);
		}
	} else if (settled_budget(calibration) <= least_budget(calibration)) {
		end_trial(calibration, 1, 2 * FS_BLOCK_SAMPLES);
	} else if (!trial_was_held) {
		end_trial(calibration, 1 / (BUDGET_STEP * BUDGET_STEP), 0);
	} else if (gain < -margin / 2 || (search->blocks == 3 && gain < -0.005)) {
		/* The trial cost throughput, so the next is put off. */
		end_trial(calibration, 1,
			  search->block[0].refusals > 0 && gain < -0.1 ? 0 : 5 * FS_BLOCK_SAMPLES);
	} else if (search->blocks == 3) {
		end_trial(calibration, 1 / BUDGET_STEP, 0);
	}
}

static void
search_budget(struct fs_calibration *calibration, const struct fs_sample *sample)
{
	struct fs_search *search = &calibration->search;

	if (search->rest > 0) {
		search->rest--;
		return;
	}
	search->block[search->filled++] = *sample;
	if (search->filled == FS_BLOCK_SAMPLES) {
		search->filled = 0;
		assess_block(calibration);
	}
}

/* ---- Samples ---- */

/* What has happened since `start`, or with `from_start` false, ever. */
static struct fs_sample
read_usage(const struct fs_calibration *calibration, const struct fairshare_device *device, bool from_start)
{
	static const struct fs_sample zero;
	const struct fs_sample *start = from_start ? &calibration->start : &zero;
	struct fs_sample sum = {
		.refusals = -start->refusals,
		.arrivals = -start->arrivals,
		.company = -start->company,
		.switches = -start->switches,
	};

	for (unsigned port = 0; port < FAIRSHARE_QUEUES_MAX; port++) {
		const struct fs_usage *usage = &device->ports[port].usage;

		EACH_COST(i) {
			sum.units[i] += fs_load(&usage->units[i]) - (port == 0 ? start->units[i] : 0);
		}
		for (unsigned i = 0; i < FS_CLASSES; i++) {
			sum.class_ns[i] +=
				fs_load(&usage->class_ns[i]) - (port == 0 ? start->class_ns[i] : 0);
		}
		sum.busy_ns =
			bb_max(sum.busy_ns, fs_load(&usage->busy_ns) - calibration->start_busy_ns[port]);
		sum.completed_ns = bb_max(sum.completed_ns, fs_load(&usage->completed_ns));
		sum.refusals += fs_load(&usage->refusals);
		sum.arrivals += fs_load(&usage->arrivals);
		sum.company += fs_load(&usage->company);
		sum.switches += fs_load(&usage->switches);
	}
	return sum;
}

static void
begin_sample(struct fs_calibration *calibration, const struct fairshare_device *device, uint64_t now_ns)
{
	calibration->start = read_usage(calibration, device, false);
	calibration->start.at_ns = now_ns;
	for (unsigned port = 0; port < FAIRSHARE_QUEUES_MAX; port++) {
		calibration->start_busy_ns[port] = fs_load(&device->ports[port].usage.busy_ns);
	}
	calibration->measuring = true;
	calibration->due_ns = now_ns + bb_max(SAMPLE_NS, 8 * fs_load(&device->budget_ns));
}

/*
 * From completion to completion, which leaves out the request that the device was halfway through at each
 * end.
 */
static uint64_t
working_time(const struct fs_sample *start, const struct fs_sample *sample, uint64_t length_ns)
{
	uint64_t idle_ns = length_ns - bb_min(sample->busy_ns, length_ns);
	uint64_t between_ns = sample->completed_ns - start->completed_ns;
	bool steady = between_ns > length_ns / 10 * 9 && between_ns < length_ns / 10 * 11;

	return (steady ? between_ns : length_ns) - idle_ns;
}

static void
note_kinds(struct fs_calibration *calibration, const struct fs_sample *sample)
{
	uint64_t read_bytes = sample->units[FAIRSHARE_READ_BYTE];
	uint64_t write_bytes = sample->units[FAIRSHARE_WRITE_BYTE];

	if (read_bytes + write_bytes > 0) {
		calibration->only_reads = write_bytes < read_bytes / 20;
		calibration->only_writes = read_bytes < write_bytes / 20;
	}
}

static void
end_sample(struct fs_calibration *calibration, struct fairshare_device *device, const double *fixed_ns,
	   uint64_t now_ns)
{
	struct fs_sample sample = read_usage(calibration, device, true);
	uint64_t length_ns = now_ns - calibration->start.at_ns;
	uint64_t ops = sample.units[FAIRSHARE_READ_OP] + sample.units[FAIRSHARE_WRITE_OP] +
		       sample.units[FAIRSHARE_META_OP];
	/* A few requests at a time measure the device's latency, not its throughput. */
	bool saturated = sample.busy_ns >= length_ns / 10 * 9 &&
			 (sample.refusals > 0 || sample.company >= 4 * sample.arrivals);

	if (saturated && ops < SAMPLE_OPS && length_ns < SAMPLE_MAX_NS) {
		calibration->due_ns = now_ns + SETTLE_NS;
		return;
	}
	unsigned probed = FS_NONE;

	if (calibration->shared != (sample.switches > 1) || !saturated) {
		calibration->search.filled = 0;
	}
	calibration->shared = sample.switches > 1;
	if (saturated && ops > 0) {
		sample.busy_ns = working_time(&calibration->start, &sample, length_ns);
		if (calibration->samples++ == 0) {
			rescale(&calibration->filter, 1 / explained(&calibration->filter, &sample));
			doubt(&calibration->filter, 1, 1, 1);
		}
		learn_costs(&calibration->filter, &sample);
		note_kinds(calibration, &sample);
		if (calibration->fixed_budget_ns == 0) {
			search_budget(calibration, &sample);
		}
		probed = class_to_probe(calibration, &sample);
	}
	/* Costs that the operator has fixed need no probing. */
	fs_store(&device->probed_class,
		 fixed_ns[FAIRSHARE_READ_OP] * fixed_ns[FAIRSHARE_WRITE_OP] > 0 ? FS_NONE : probed);
	fs_calibration_publish(calibration, device, fixed_ns, saturated && sample.refusals > 0);
	calibration->measuring = false;
	calibration->due_ns = now_ns + bb_max(SETTLE_NS, 2 * fs_load(&device->budget_ns));
}

void
fs_calibration_init(struct fs_calibration *calibration, const double *seed_ns)
{
	*calibration = (struct fs_calibration){
		.filter.noise = 0.02 * 0.02,
		.search = {.budget_ns = BUDGET_ALONE_NS, .upward = true},
		.fixed_budget_ns = calibration->fixed_budget_ns,
	};
	EACH_COST(i) {
		calibration->filter.cost_ns[i] = fmax((seed_ns ?: prior_ns)[i], least_ns[i]);
	}
}

void
fs_calibration_tick(struct fs_calibration *calibration, struct fairshare_device *device,
		    const double *fixed_ns, uint64_t now_ns)
{
	if (now_ns < calibration->due_ns) {
		return;
	}
	if (calibration->measuring) {
		end_sample(calibration, device, fixed_ns, now_ns);
	} else {
		begin_sample(calibration, device, now_ns);
	}
}

void
fs_calibration_publish(struct fs_calibration *calibration, struct fairshare_device *device,
		       const double *fixed_ns, bool at_capacity)
{
	double cost_ns[FAIRSHARE_COSTS];

	EACH_COST(i) {
		cost_ns[i] = fixed_ns[i] > 0 ? fixed_ns[i] : calibration->filter.cost_ns[i];
		fs_store(&device->cost_ns[i], cost_ns[i]);
	}
	fs_store(&device->budget_ns, calibration->fixed_budget_ns ?: (uint64_t)current_budget(calibration));

	/*
	 * A device that the budget never held back may have more to give, so that can only raise its
	 * capacity.
	 */
	calibration->capacity_bytes_per_sec =
		fmax(at_capacity ? 0 : calibration->capacity_bytes_per_sec,
		     PIECE_BYTES * BB_NS_PER_SEC / slower_cost(calibration, cost_ns, PIECE_BYTES));
	calibration->capacity_ios_per_sec =
		fmax(at_capacity ? 0 : calibration->capacity_ios_per_sec,
		     BB_NS_PER_SEC / slower_cost(calibration, cost_ns, SMALL_BYTES));
}
