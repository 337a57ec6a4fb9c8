/*
 * Who a client is. With --auth local, whoever the kernel says; with munge, whoever its credential says; with
 * none, whoever it says itself. All of this blocks, on munged or on the user database, so no reactor calls
 * it.
 */
#pragma once

#include <sys/socket.h>

#include "rpc/greeting.h"

/* Before SPDK starts: checks that munged answers, if it will be needed. */
int auth_start(struct bb_error *error);

/* What a credential must answer, or 0 if none is wanted. */
uint64_t auth_challenge(void);

/*
 * On the gate's thread. Settles the user and groups of a greeting, whose data is `payload`'s. `sender` is
 * from local_receive(), or NULL for a greeting that came by TCP. `greeting` has room for BB_GROUPS_MAX
 * groups. Returns 0, -BB_ECHALLENGE, -BB_ELOCAL, or a refusal.
 */
int auth_identify(struct greeting *greeting, const struct bb_payload *payload, const struct ucred *sender,
		  struct bb_error *why);

/* As server_config.look_up_names. On any thread that may block. */
void auth_look_up_names(uint32_t uid, uint32_t gid, char user[FAIRSHARE_NAME_MAX + 1],
			char group[FAIRSHARE_NAME_MAX + 1]);
