#include "cluster/gauge.h"

#include <math.h>

#include "util/util.h"

/* The estimate's time constant, counted only while the device is busy. */
#define MEMORY_NS (60.0 * BB_NS_PER_MS)

/* A request counts whole when it ends, so on a slow device a shorter sample would be too coarse. */
#define SAMPLE_NS (50.0 * BB_NS_PER_MS)

/* The first estimate comes from a few local reads, which cannot tell one fast device from another. */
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
	 * Any sample can raise the estimate. Only one in which large writes kept the device saturated can
	 * lower it, since a device that is given little work is not slow.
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
