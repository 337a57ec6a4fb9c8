/*
 * Reads without a copy. From a device that is memory, a request borrows its blocks, and they go to the client
 * from where they lie.
 */
#pragma once

#include "bbfs/bbfs.h"
#include "serve/reactor.h"

struct loan {
	struct bbfs_loan lent;
	struct task task;
};

/* On a reactor: registers the devices' memory with its fabric. One that cannot be is copied from. */
void loans_equip(struct reactor *reactor);
void loans_unequip(struct reactor *reactor);

/* On the store's reactor: does the read for `reactor`, as bbfs_borrow() does, or returns NULL. */
struct loan *loan_take(struct bbfs_io *io, const struct reactor *reactor);

/* On the store's reactor, in each poll. */
void loans_poll(void);

/* ---- On the reactor that it was taken for ---- */

struct fabric_region *loan_region(const struct loan *loan, const struct reactor *reactor);
void loan_give_back(struct loan *loan, struct reactor *reactor);

/* Whether writes are waiting for space that loans keep from being used again. */
bool loans_are_wanted_back(void);
