/* What the benchmark's programs share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "util/util.h"

#define SAMPLES_MAX 100000

static inline uint64_t
now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * BB_NS_PER_SEC + (uint64_t)now.tv_nsec;
}

static inline int
compare_samples(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Samples for `seconds`, which is a word of the command line. Returns 0, for main(). */
static inline int
print_median(double (*sample)(void), const char *seconds)
{
	static double samples[SAMPLES_MAX];
	uint64_t end_ns = now_ns() + strtoull(seconds, NULL, 10) * BB_NS_PER_SEC;
	size_t count = 0;

	do {
		samples[count++] = sample();
	} while (count < SAMPLES_MAX && now_ns() < end_ns);
	qsort(samples, count, sizeof(*samples), compare_samples);
	printf("%.1f\n", samples[count / 2]);
	return 0;
}
