#include "store/health.h"

#include <string.h>

const char *const health_names[HEALTH_COUNT] = {"ok", "stalled", "failing", "read-only", "hung"};

static enum health
check_drive(const struct drive *drive, struct bb_error *cause)
{
	int of_writes = drive_keeps_failing(drive, BBFS_DEVICE_WRITE);
	int of_reads = drive_keeps_failing(drive, BBFS_DEVICE_READ);

	if (drive->has_hung) {
		bb_error_set(cause, "%s has been timed out", drive->name);
		return HEALTH_HUNG;
	}
	if (of_writes != 0 || of_reads != 0) {
		bb_error_set(cause, "%s keeps failing to %s: %s", drive->name,
			     of_writes != 0 ? "write" : "read", strerror(-(of_writes ?: of_reads)));
		return HEALTH_FAILING;
	}
	if (drive_is_stalled(drive)) {
		bb_error_set(cause, "%s is late in answering", drive->name);
		return HEALTH_STALLED;
	}
	return HEALTH_OK;
}

enum health
store_health(struct store *store, struct bb_error *cause)
{
	const char *failure = store->fs != NULL ? bbfs_failure(store->fs) : NULL;
	enum health worst = failure != NULL ? HEALTH_READ_ONLY : HEALTH_OK;

	bb_error_set(cause, "%s", failure != NULL ? failure : "");
	for (unsigned i = 0; i < store->config.drive_count; i++) {
		if (check_drive(store->config.drives[i], NULL) > worst) {
			worst = check_drive(store->config.drives[i], cause);
		}
	}
	return worst;
}
