#include "gate/auth.h"

#include <grp.h>
#include <munge.h>
#include <pwd.h>
#include <sodium.h>

#include "gate/local.h"
#include "options.h"
#include "util/util.h"

#define NOBODY 65534
#define ENTRY_BYTES_MAX (256 * 1024) /* a group's entry lists all its members */

static struct {
	munge_ctx_t munge;
	/* New at each start, so that credentials gathered on the port while the target was away are void. */
	uint64_t challenge;
} auth;

static const char *
explain(munge_err_t status)
{
	return munge_ctx_strerror(auth.munge) ?: munge_strerror(status);
}

int
auth_start(struct bb_error *error)
{
	char *credential = NULL;

	if (g_options.auth != AUTH_MUNGE) {
		return 0;
	}
	auth.munge = munge_ctx_create();
	if (auth.munge == NULL) {
		return bb_fail(error, -ENOMEM, "cannot start libmunge");
	}
	munge_err_t status = g_options.munge_socket != NULL
				     ? munge_ctx_set(auth.munge, MUNGE_OPT_SOCKET, g_options.munge_socket)
				     : EMUNGE_SUCCESS;

	status = status ?: munge_encode(&credential, auth.munge, NULL, 0);
	free(credential);
	if (status != EMUNGE_SUCCESS) {
		return bb_fail(error, -EIO, "--auth munge: %s; start munged, or pass --munge-socket",
			       explain(status));
	}
	randombytes_buf(&auth.challenge, sizeof(auth.challenge));
	auth.challenge |= 1;
	return 0;
}

uint64_t
auth_challenge(void)
{
	return auth.challenge;
}

static int
decode(const struct bb_payload *payload, struct bb_hello *hello, struct bb_error *why)
{
	char credential[BB_CREDENTIAL_MAX + 1] = "";
	struct bb_proof proof = {0};
	void *content = NULL;
	int size = 0;

	memcpy(credential, payload->data, bb_min(payload->data_bytes, BB_CREDENTIAL_MAX));

	munge_err_t status = munge_decode(credential, auth.munge, &content, &size, &hello->uid, &hello->gid);

	if (size == sizeof(proof)) {
		memcpy(&proof, content, sizeof(proof));
	}
	free(content);
	if (status == EMUNGE_SOCKET || status == EMUNGE_TIMEOUT) {
		return bb_fail(why, -EAGAIN, "its munged does not answer: %s", explain(status));
	}
	if (status != EMUNGE_SUCCESS) {
		return bb_fail(why, -EACCES,
			       "MUNGE says \"%s\"; check that both nodes have the same key and time",
			       explain(status));
	}
	if (proof.magic != BB_PROTO_MAGIC) {
		return bb_fail(why, -EACCES, "the MUNGE credential was made for another service");
	}
	return proof.challenge == auth.challenge ? 0 : -BB_ECHALLENGE;
}

static void
squash(uint32_t *id)
{
	if (*id == 0 && !g_options.trust_root) {
		*id = NOBODY;
	}
}

/* MUNGE vouches for one group. The others are those that this node knows the user to be in. */
static void
look_up_groups(struct greeting *greeting, const char *user)
{
	int count = BB_GROUPS_MAX;

	getgrouplist(user, greeting->hello.gid, greeting->groups, &count);
	greeting->group_count = bb_min(count, BB_GROUPS_MAX);
	for (uint32_t i = 0; i < greeting->group_count; i++) {
		squash(&greeting->groups[i]);
	}
}

/* A peer has proved the cluster's key, and is believed. */
static enum auth_mode
mode_for(const struct greeting *greeting)
{
	return greeting->hello.flags & BB_HELLO_PEER ? AUTH_NONE : g_options.auth;
}

void
auth_look_up_names(uint32_t uid, uint32_t gid, char user[FAIRSHARE_NAME_MAX + 1],
		   char group[FAIRSHARE_NAME_MAX + 1])
{
	char room[ENTRY_BYTES_MAX];
	struct passwd user_entry, *user_found = NULL;
	struct group group_entry, *group_found = NULL;

	getpwuid_r(uid, &user_entry, room, sizeof(room), &user_found);
	if (user_found != NULL) {
		snprintf(user, FAIRSHARE_NAME_MAX + 1, "%s", user_found->pw_name);
	}
	getgrgid_r(gid, &group_entry, room, sizeof(room), &group_found);
	if (group_found != NULL) {
		snprintf(group, FAIRSHARE_NAME_MAX + 1, "%s", group_found->gr_name);
	}
}

/* An id with no name stands for itself. */
static void
complete_identity(struct greeting *greeting)
{
	char number[sizeof(greeting->user)];

	snprintf(number, sizeof(number), "%u", greeting->hello.uid);
	memcpy(greeting->user, number, sizeof(number));
	snprintf(greeting->group, sizeof(greeting->group), "%u", greeting->hello.gid);
	auth_look_up_names(greeting->hello.uid, greeting->hello.gid, greeting->user, greeting->group);
	if (mode_for(greeting) == AUTH_MUNGE && strcmp(greeting->user, number) != 0) {
		look_up_groups(greeting, greeting->user);
	}
}

/* MUNGE knows only the effective ids, which therefore stand for the real ones too. */
static int
take_credential(struct bb_hello *hello, const struct bb_payload *payload, struct bb_error *why)
{
	int rc = decode(payload, hello, why);

	squash(&hello->uid);
	squash(&hello->gid);
	hello->real_uid = hello->uid;
	hello->real_gid = hello->gid;
	return rc;
}

int
auth_identify(struct greeting *greeting, const struct bb_payload *payload, const struct ucred *sender,
	      struct bb_error *why)
{
	enum auth_mode mode = mode_for(greeting);
	bool has_credential = greeting->hello.flags & BB_HELLO_MUNGE;
	int rc = 0;

	if (mode == AUTH_LOCAL && sender == NULL) {
		return bb_fail(
			why, -BB_ELOCAL,
			"under --auth local it serves only its own node and network namespace; run the "
			"client there, or start bbtarget with --auth munge");
	}
	if (has_credential != (mode == AUTH_MUNGE)) {
		return bb_fail(why, -BB_ECHALLENGE,
			       has_credential ? "it takes no credentials" : "it asks for a MUNGE credential");
	}
	switch (mode) {
	case AUTH_LOCAL:
		rc = local_identify(greeting, sender, why);
		break;
	case AUTH_MUNGE:
		rc = take_credential(&greeting->hello, payload, why);
		break;
	case AUTH_NONE:
		break;
	}
	if (rc == 0) {
		complete_identity(greeting);
	}
	return rc;
}
