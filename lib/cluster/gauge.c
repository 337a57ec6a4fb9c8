#include "cluster/gauge.h"

#include <math.h>

#include "util/util.h"

/* Of the time that the device is busy. */
#define MEMORY_NS (60.0 * BB_NS_PER_MS)

/* Less would hold too few requests on a slow device, where each counts whole at its end. */
#define SAMPLE_NS (50.0 * BB_NS_PER_MS)

/* The first guess comes from a few reads with no network, which among fast devices tell nothing apart. */
#define GUESS_MAX_BYTES_PER_SEC (1.0 * BB_GIB)

#define MOSTLY 0.75
#define AGREEMENT 1.3

uint64_t
gauge_read(struct gauge *gauge, struct fairshare_service service)
{
	double calibrated = (double)service.write_bytes_per_sec;
	double busy_ns = (double)(service.busy_ns - gauge->before.busy_ns);
	double full_ns = (double)(service.full_ns - gauge->before.full_ns);
	double served_ns = (double)(service.served_ns - gauge->before.served_ns);
	double written = (double)(service.written_bytes - gauge->before.written_bytes) * BB_NS_PER_SEC;

	if (busy_ns >= SAMPLE_NS) {
		gauge->before = service;
	}
	if (gauge->bytes_per_sec == 0) {
		gauge->bytes_per_sec = fmin(calibrated, GUESS_MAX_BYTES_PER_SEC);
	}
	/*
	 * Any writing shows that it can go as fast; only saturation by large writes, that it can go no *
	 * faster.
	 */
	bool is_at_limit = full_ns >= MOSTLY * busy_ns && written >= MOSTLY * served_ns * calibrated;

	if (written > 0 && busy_ns >= SAMPLE_NS &&
	    (is_at_limit || written > gauge->bytes_per_sec * busy_ns)) {
		gauge->bytes_per_sec +=
			(1 - exp(-busy_ns / MEMORY_NS)) * (written / busy_ns - gauge->bytes_per_sec);
	}
	bool agrees = gauge->bytes_per_sec < calibrated * AGREEMENT &&
		      calibrated < gauge->bytes_per_sec * AGREEMENT;

	return (uint64_t)(agrees ? calibrated : gauge->bytes_per_sec);
}
