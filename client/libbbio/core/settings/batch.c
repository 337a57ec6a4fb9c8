/*
 * The job's identity, from the batch system that started the process. A value that is no use is passed over.
 */
#include <stdlib.h>

#include "core/settings/options.h"
#include "core/sys.h"
#include "util/crc32c.h"

#define BLANKS " \t\r\n"

static const char *
variable(const char *name)
{
	const char *value = name != NULL ? getenv(name) : NULL;

	return value != NULL && value[0] != '\0' ? value : NULL;
}

struct host {
	const char *name;
	size_t length;
};

/* Adds a host to an open-addressed table that has room. Returns whether it is new. */
static bool
add_host(struct host *table, size_t slots, struct host host)
{
	size_t slot = bb_crc32c(0, host.name, host.length) % slots;

	for (; table[slot].name != NULL; slot = (slot + 1) % slots) {
		if (table[slot].length == host.length &&
		    memcmp(table[slot].name, host.name, host.length) == 0) {
			return false;
		}
	}
	table[slot] = host;
	return true;
}

/* Counts the distinct words among every `stride`th word of `text`. */
static uint32_t
count_hosts(const char *text, unsigned stride)
{
	size_t slots = strlen(text) / 2 + 2;
	struct host *table = sys_alloc(slots * sizeof(*table));
	uint32_t count = 0;

	for (unsigned index = 0; table != NULL && *(text += strspn(text, BLANKS)) != '\0'; index++) {
		struct host host = {text, strcspn(text, BLANKS)};

		count += index % stride == 0 && add_host(table, slots, host);
		text += host.length;
	}
	SYS(munmap, table, table != NULL ? slots * sizeof(*table) : 0);
	return count;
}

static uint32_t
pbs_size(void)
{
	const char *path = variable("PBS_NODEFILE");
	long fd = path != NULL ? SYS(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
	long size = fd >= 0 ? SYS(lseek, fd, 0, SEEK_END) : 0;
	char *text = size > 0 ? sys_alloc((size_t)size + 1) : NULL;
	uint32_t count = 0;

	if (text != NULL) {
		SYS(pread64, fd, text, size, 0);
		count = count_hosts(text + (strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0), 1);
		SYS(munmap, text, size + 1);
	}
	if (fd >= 0) {
		SYS(close, fd);
	}
	return count;
}

/* LSF leaves LSB_HOSTS unset when it would be long. LSB_MCPU_HOSTS is "host n host n". */
static uint32_t
lsf_size(void)
{
	const char *hosts = variable("LSB_HOSTS");

	return hosts != NULL ? count_hosts(hosts, 1) : count_hosts(variable("LSB_MCPU_HOSTS") ?: "", 2);
}

/* Flux comes first, because it is often started inside another system's allocation. */
static const struct batch_system {
	const char *id;
	const char *size;
	uint32_t (*count_nodes)(void);
	const char *account;
} systems[] = {
	{"FLUX_JOB_ID", "FLUX_JOB_NNODES", NULL, "SLURM_JOB_ACCOUNT"},
	{"SLURM_JOB_ID", "SLURM_JOB_NUM_NODES", NULL, "SLURM_JOB_ACCOUNT"},
	{"SLURM_JOBID", "SLURM_JOB_NUM_NODES", NULL, "SLURM_JOB_ACCOUNT"},
	{"PBS_JOBID", NULL, pbs_size, "PBS_ACCOUNT"},
	{"LSB_JOBID", NULL, lsf_size, NULL},
};

void
batch_identify(struct bbio_options *options)
{
	for (size_t i = 0; i < BB_COUNT_OF(systems); i++) {
		const struct batch_system *system = &systems[i];
		const char *id = variable(system->id);

		if (id == NULL) {
			continue;
		}
		bbio_options_set(options, "job_id", id, NULL);
		bbio_options_set(options, "account", variable(system->account) ?: "", NULL);
		if (system->count_nodes != NULL) {
			options->job_size = system->count_nodes();
		} else if (variable(system->size) != NULL) {
			bbio_options_set(options, "job_size", variable(system->size), NULL);
		}
		return;
	}
}
