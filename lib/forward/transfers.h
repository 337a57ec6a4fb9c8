/* An I/O node's reads and writes, from the order to io_uring. On the store's reactor. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/error.h"

#define DISPATCHERS_MAX 1024

struct transfer_settings {
	int order;	      /* enum order_kind */
	uint64_t dispatchers; /* the most transfers under way at once */
	uint64_t window_us;
	bool direct; /* files that are opened from now on move whole blocks with O_DIRECT */
};

/* By direction: reads, then writes. */
struct transfer_counters {
	uint64_t requests[2];
	uint64_t backing_calls[2];
	uint64_t under_way;
};

/* They may be changed at any time. */
extern struct transfer_settings g_transfer_settings;
extern struct transfer_counters g_transfer_counters;

void transfers_init(void);

/* Starts what may start. Returns how many. */
int transfers_poll(uint64_t now_ns);

unsigned transfers_waiting(void);

/* ---- For the command line ---- */

int forward_set_order(const char *value, struct bb_error *error);
int forward_set_dispatchers(const char *value, struct bb_error *error);
int forward_set_direct(const char *value, struct bb_error *error);

/* After all options. It opens the backing directory for an I/O node. */
int forward_check_options(struct bb_error *error);
