/*
 * Dropping the entries that are no longer needed: old deletions, and the quotas of directories that are gone.
 */
#pragma once

struct membership;

/* On the membership thread, in each tick. */
void expiry_tick(struct membership *membership);
