/*
 * One round of GIFT's throttle-and-reward allocation. It touches nothing but its argument, so any thread can
 * run it. Bandwidth is counted in servers, and a coupon is worth one server for one round.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct gift_account {
	double issued;
	double redeemed;
};

struct gift_job {
	uint64_t id;	  /* the caller's */
	uint64_t servers; /* a bit for each that it uses; not 0 */
	struct gift_account account;
	double baseline; /* out: what synchronous progress alone would give it */
	double least;	 /* out: the bound that the linear program had to respect */
	double share;	 /* out: of each of its servers */
};

struct gift_round {
	struct gift_account system;
	bool solved; /* out: false if the solver failed, and every job got its baseline */
	size_t job_count;
	struct gift_job jobs[];
};

void gift_allocate(struct gift_round *round);
