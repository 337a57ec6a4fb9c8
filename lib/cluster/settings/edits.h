/*
 * On a lone target, a start value that differs from the last start's is a change, like one made by RPC. So
 * editing the --json file works there even for a field that bbctl has set.
 */
#pragma once

struct membership;

/* On the store's reactor: puts those changes in the ledger. */
void edits_take(struct membership *membership);
