/* The commands for caches. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bbstage.h"
#include "util/units.h"

static int
give_order(const char *directory, enum bb_cache_order order, const struct bb_cache_status **status)
{
	const struct bb_step step = {.kind = BB_STEP_ORDER, .side = BB_SIDE_BUFFER, .mode = order};
	const struct bb_outcome *outcome = pool_do(step, directory, "");

	*status = (const struct bb_cache_status *)(outcome + 1);
	return outcome->status;
}

static int
refuse(const char *directory, int status)
{
	report(BB_SIDE_BUFFER, directory,
	       status == -ENODATA ? "It is not in a cache" : bb_stage_strerror(status, BB_SIDE_BUFFER));
	return EXIT_FAILURE;
}

static const char *
after(const char *text)
{
	return text + strlen(text) + 1;
}

static int
report_failures(const struct bb_cache_status *status)
{
	uint64_t told = 0;

	for (const char *path = after(after(status->text)); *path != '\0'; told++) {
		const char *cause = after(path), *own = after(cause);
		char text[2 * BB_PATH_MAX];

		snprintf(text, sizeof(text), "%s; the cache's version is %s%s", cause,
			 g_settings.client.mount, own);
		report(BB_SIDE_BACKING, path, own[0] != '\0' ? text : cause);
		path = after(own);
	}
	if (told < status->failed) {
		fprintf(stderr, "bbstage: and %" PRIu64 " more\n", status->failed - told);
	}
	if (status->conflicts > 0) {
		fputs("bbstage: to settle a conflict, rename, copy or remove the cache's version, if it has "
		      "one, "
		      "and run bbstage refresh\n",
		      stderr);
	}
	return status->failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int
command_cache(const char *backing, const char *directory, bool read_only)
{
	const struct bb_step step = {.kind = BB_STEP_CACHE,
				     .side = BB_SIDE_BACKING,
				     .flags = BB_STEP_FOLLOW | (read_only ? BB_STEP_READ_ONLY : 0),
				     .mode = g_settings.directory_mode};
	const struct bb_outcome *outcome = pool_do(step, backing, directory);

	if (outcome->status == 0) {
		return EXIT_SUCCESS;
	}
	if (outcome->side == BB_SIDE_BACKING) {
		report(BB_SIDE_BACKING, backing, bb_stage_strerror(outcome->status, BB_SIDE_BACKING));
	} else if (outcome->status == -EADDRINUSE) {
		const char *rival = (const char *)(outcome + 1);
		char text[BB_CACHE_RIVAL_MAX + BB_PATH_MAX];

		snprintf(text, sizeof(text),
			 "It overlaps a writable cache%s%s%s; use that one, undo it, or give --read-only",
			 rival[0] != '\0' ? ": " : "", rival[0] != '\0' ? g_settings.client.mount : "",
			 rival);
		report(BB_SIDE_BACKING, backing, text);
	} else if (outcome->status == -EEXIST) {
		report(BB_SIDE_BUFFER, directory,
		       "It is a cache of another directory or of another kind, or lies in a cache");
	} else if (outcome->status == -ENOTEMPTY) {
		report(BB_SIDE_BUFFER, directory, "Only an empty directory can become a cache");
	} else if (outcome->status == -EBUSY) {
		report(BB_SIDE_BUFFER, directory,
		       "Its target is being emptied; use another top-level directory");
	} else if (outcome->status == -EPERM) {
		report(BB_SIDE_BUFFER, directory,
		       "Only a directory of your own, below the mount, can become a cache");
	} else {
		refuse(directory, outcome->status);
	}
	return EXIT_FAILURE;
}

/* Gives the order, and waits until nothing is left but what has failed. */
static int
settle(const char *directory, enum bb_cache_order order, const struct bb_cache_status **status)
{
	int rc = give_order(directory, order, status);

	while (rc == 0 && ((*status)->flags & (BB_CACHE_BUSY | BB_CACHE_CLOSING))) {
		char line[128];

		snprintf(line, sizeof(line), "draining: %s in %" PRIu64 " files and directories to go",
			 bb_format_size((*status)->dirty_bytes).text, (*status)->pending);
		progress_show((*status)->flags & BB_CACHE_CLOSING ? "emptying" : line);
		rc = give_order(directory, BB_CACHE_AWAIT, status);
	}
	progress_erase();
	return rc;
}

/* What has failed may only have come too early, so it gets a second try when all else is done. */
static int
drain(const char *directory, const struct bb_cache_status **status)
{
	int rc = settle(directory, BB_CACHE_RETRY, status);

	return rc == 0 && (*status)->failed > 0 ? settle(directory, BB_CACHE_RETRY, status) : rc;
}

int
command_drain(const char *directory)
{
	const struct bb_cache_status *status;
	int rc = drain(directory, &status);

	return rc != 0 ? refuse(directory, rc) : report_failures(status);
}

/* A restart of the target ends a refresh, so it is then ordered again. */
int
command_refresh(const char *directory)
{
	const struct bb_cache_status *status;
	int rc;

	do {
		rc = give_order(directory, BB_CACHE_REFRESH, &status);
		while (rc == 0 && (status->flags & BB_CACHE_REFRESHING)) {
			progress_show("refreshing");
			rc = give_order(directory, BB_CACHE_AWAIT, &status);
		}
	} while (rc == 0 && status->refresh_status == -ECANCELED);
	progress_erase();
	if (rc != 0) {
		return refuse(directory, rc);
	}
	if (status->refresh_status != 0) {
		report(BB_SIDE_BACKING, after(status->text),
		       bb_stage_strerror(status->refresh_status, BB_SIDE_BACKING));
		return EXIT_FAILURE;
	}
	return EXIT_SUCCESS;
}

int
command_uncache(const char *directory, bool discard)
{
	const struct bb_cache_status *status;
	int rc = give_order(directory, BB_CACHE_LOOK, &status);

	if (rc == 0 && !(status->flags & BB_CACHE_TOP)) {
		report(BB_SIDE_BUFFER, directory, "It lies in a cache; name the cache's own directory");
		return EXIT_FAILURE;
	}
	/* Something may be written between the drain and the order. */
	while (rc == 0 || rc == -EBUSY) {
		rc = discard ? 0 : drain(directory, &status);
		if (rc == 0 && !discard && report_failures(status) != 0) {
			die(EXIT_FAILURE,
			    "the cache is kept; fix the cause, or give its changes up with --discard");
		}
		rc = rc ?: settle(directory, discard ? BB_CACHE_DISCARD : BB_CACHE_UNDO, &status);
	}
	return rc == -ENODATA ? EXIT_SUCCESS : refuse(directory, rc);
}

int
command_status(const char *directory)
{
	const struct bb_cache_status *status;
	int rc = give_order(directory, BB_CACHE_LOOK, &status);

	if (rc != 0) {
		return refuse(directory, rc);
	}
	printf("backing: %s\n", status->text);
	printf("state: %s\n", status->flags & BB_CACHE_CLOSING ? "emptying"
			      : status->failed > 0	       ? "failing"
			      : status->flags & BB_CACHE_BUSY  ? "draining"
							       : "drained");
	printf("owner_uid: %" PRIu32 "\npending: %" PRIu64 "\nfailed: %" PRIu64 "\ndirty_bytes: %" PRIu64
	       "\ndrained_bytes: %" PRIu64 "\nfetched_bytes: %" PRIu64 "\nevicted_bytes: %" PRIu64 "\n",
	       status->uid, status->pending, status->failed, status->dirty_bytes, status->drained_bytes,
	       status->fetched_bytes, status->evicted_bytes);
	printf("conflicts: %" PRIu64 "\nread_only: %s\n", status->conflicts,
	       status->flags & BB_CACHE_READ_ONLY ? "yes" : "no");
	fflush(stdout);
	return report_failures(status);
}
