/* A client's settings: their names, their checks and their defaults. */
#include <stdio.h>
#include <stdlib.h>

#include "core/client.h"
#include "core/settings/options.h"
#include "core/sys.h"
#include "util/units.h"

#define JOB_SIZE_MAX 10000000
#define MUNGE_SOCKET "/var/run/munge/munge.socket.2"

static int
copy_text(char *field, size_t size, const char *value, struct bb_error *error)
{
	if (strlen(value) >= size) {
		return bb_fail(error, -EINVAL, "\"%.40s...\" is longer than %zu bytes", value, size - 1);
	}
	memcpy(field, value, strlen(value) + 1);
	return 0;
}

size_t
options_next_word(const char **list)
{
	*list += strspn(*list, LIST_SEPARATORS);
	return strcspn(*list, LIST_SEPARATORS);
}

int
options_next_server(const char **list, struct bb_host_port *server, struct bb_error *error)
{
	size_t length = options_next_word(list);
	const char *start = *list;

	*list += length;
	return length == 0 ? 0 : bb_host_port_parse(start, length, server, error) ?: 1;
}

/* A list is kept as it is, and a cluster file as the list of its first addresses. */
static int
set_servers(struct bbio_options *options, const char *value, struct bb_error *error)
{
	if (strncmp(value, "etcd://", strlen("etcd://")) == 0 ||
	    strncmp(value, "etcds://", strlen("etcds://")) == 0) {
		return bb_fail(error, -EINVAL, "only bbrun resolves \"%s\"; give HOST:PORT or a cluster file",
			       value);
	}
	if (strchr(value, '/') != NULL || (strchr(value, ':') == NULL && SYS(access, value, F_OK) == 0)) {
		return servers_read_file(value, options->servers, error);
	}
	struct bb_host_port server;
	const char *rest = value;
	int count = 0;
	int rc;

	while ((rc = options_next_server(&rest, &server, error)) > 0) {
		count++;
	}
	if (rc == 0 && count == 0) {
		rc = bb_fail(error, -EINVAL, "\"%s\" names no target; give HOST:PORT", value);
	}
	return rc ?: copy_text(options->servers, sizeof(options->servers), value, error);
}

static int
set_mount(struct bbio_options *options, const char *value, struct bb_error *error)
{
	char clean[BBIO_PATH_MAX] = "";
	size_t length = 0;
	bool good = value[0] == '/' && strlen(value) < sizeof(clean);

	for (const char *part = value + strspn(value, "/"); good && *part != '\0';
	     part += strspn(part, "/")) {
		size_t size = strcspn(part, "/");

		good = size > 2 || strspn(part, ".") < size;
		clean[length++] = '/';
		memcpy(clean + length, part, size);
		length += size;
		part += size;
	}
	if (!good || length == 0) {
		return bb_fail(error, -EINVAL, "\"%s\" is not an absolute path below /, such as /bb", value);
	}
	return copy_text(options->mount, sizeof(options->mount), clean, error);
}

static int
set_targets(struct bbio_options *options, const char *value, struct bb_error *error)
{
	char clean[sizeof(options->targets)];
	size_t length = 0;
	int rc = copy_text(clean, sizeof(clean), value, error);
	const char *name = value;

	for (size_t size; rc == 0 && (size = options_next_word(&name)) > 0; name += size) {
		memcpy(clean + length, name, size);
		clean[length + size] = ',';
		length += size + 1;
	}
	if (rc != 0 || length == 0) {
		return rc ?: bb_fail(error, -EINVAL, "\"%s\" names no target", value);
	}
	clean[length - 1] = '\0';
	return copy_text(options->targets, sizeof(options->targets), clean, error);
}

static int
set_fabric(struct bbio_options *options, const char *value, struct bb_error *error)
{
	return copy_text(options->fabric, sizeof(options->fabric), value, error);
}

static int
set_munge_socket(struct bbio_options *options, const char *value, struct bb_error *error)
{
	if (value[0] != '/') {
		return bb_fail(error, -EINVAL, "\"%s\" is not an absolute path, such as " MUNGE_SOCKET,
			       value);
	}
	return copy_text(options->munge_socket, sizeof(options->munge_socket), value, error);
}

static int
set_job_id(struct bbio_options *options, const char *value, struct bb_error *error)
{
	return copy_text(options->job_id, sizeof(options->job_id), value, error);
}

static int
set_account(struct bbio_options *options, const char *value, struct bb_error *error)
{
	return copy_text(options->account, sizeof(options->account), value, error);
}

static int
set_count(uint32_t *field, const char *value, uint64_t max, struct bb_error *error)
{
	uint64_t count;
	int rc = bb_parse_count(value, 1, max, &count, error);

	*field = rc == 0 ? (uint32_t)count : *field;
	return rc;
}

static int
set_job_size(struct bbio_options *options, const char *value, struct bb_error *error)
{
	return set_count(&options->job_size, value, JOB_SIZE_MAX, error);
}

static int
set_reactors(struct bbio_options *options, const char *value, struct bb_error *error)
{
	return set_count(&options->reactors, value, CONNECTIONS_MAX, error);
}

static int
set_stripe_count(struct bbio_options *options, const char *value, struct bb_error *error)
{
	return set_count(&options->stripe_count, value, BB_PATTERN_MAX, error);
}

static int
set_stripe_size(struct bbio_options *options, const char *value, struct bb_error *error)
{
	uint64_t bytes;
	int rc = bb_parse_size(value, &bytes, error);

	if (rc == 0 && (bytes == 0 || bytes % BB_STRIPE_BYTES_UNIT != 0 || bytes > BB_STRIPE_BYTES_MAX)) {
		return bb_fail(error, -EINVAL, "\"%s\" is not a multiple of 64 KiB, of at most 1 GiB", value);
	}
	options->stripe_bytes = rc == 0 ? (uint32_t)bytes : options->stripe_bytes;
	return rc;
}

static int
set_bandwidth(struct bbio_options *options, const char *value, struct bb_error *error)
{
	return bb_parse_size(value, &options->bandwidth_bytes_per_sec, error);
}

static int
set_timeout(struct bbio_options *options, const char *value, struct bb_error *error)
{
	return bb_parse_time(value, BB_NS_PER_SEC, &options->timeout_ns, error);
}

static int
set_spin(struct bbio_options *options, const char *value, struct bb_error *error)
{
	return bb_parse_time(value, BB_NS_PER_US, &options->spin_ns, error);
}

/* The servers come first: cli/flags.c counts on it, and I/O nodes then take their place. */
static const struct {
	struct bbio_setting about;
	int (*set)(struct bbio_options *options, const char *value, struct bb_error *error);
} settings[] = {
	{{"servers", "BBIO_SERVERS", "HOST:PORT",
	  "any targets' addresses, comma-separated, or a cluster file (127.0.0.1:7420)"},
	 set_servers},
	{{"io_nodes", "BBIO_IO_NODES", "HOST:PORT",
	  "I/O nodes, comma-separated, of which each node uses one in place of the servers"},
	 io_nodes_choose},
	{{"mount", "BBIO_MOUNT", "DIR", "where the namespace appears (/bb)"}, set_mount},
	{{"job_id", "BBIO_JOB_ID", "ID", "the job (from the batch system, else one for each user)"},
	 set_job_id},
	{{"job_size", "BBIO_JOB_SIZE", "NODES", "the job's node count (from the batch system, else 1)"},
	 set_job_size},
	{{"account", "BBIO_ACCOUNT", "NAME", "the job's account (from the batch system)"}, set_account},
	{{"bandwidth", "BBIO_BANDWIDTH", "RATE",
	  "the bandwidth that the job asks for: its floor and its cap"},
	 set_bandwidth},
	{{"targets", "BBIO_TARGETS", "NAMES",
	  "the targets that may hold new files' data, comma-separated (all)"},
	 set_targets},
	{{"stripe_count", "BBIO_STRIPE_COUNT", "COUNT",
	  "put new files on this many targets, evenly (by their speed and room)"},
	 set_stripe_count},
	{{"stripe_size", "BBIO_STRIPE_SIZE", "SIZE", "the stripe of new files (1MiB)"}, set_stripe_size},
	{{"fabric", "BBIO_FABRIC", "PROVIDER[:DOMAIN]", "the fabric, on a node with several (the target's)"},
	 set_fabric},
	{{"timeout", "BBIO_TIMEOUT", "SECONDS", "how long a call waits for an unreachable target (60)"},
	 set_timeout},
	{{"spin", "BBIO_SPIN", "MICROSECONDS", "how long a wait polls before it sleeps (30)"}, set_spin},
	{{"reactors", "BBIO_REACTORS", "COUNT",
	  "the most reactors that one thread spreads its data over (4)"},
	 set_reactors},
	{{"munge_socket", "BBIO_MUNGE_SOCKET", "PATH",
	  "munged's socket, for a target that asks for MUNGE (" MUNGE_SOCKET ")"},
	 set_munge_socket},
};

const struct bbio_setting *
bbio_setting(size_t index)
{
	return index < BB_COUNT_OF(settings) ? &settings[index].about : NULL;
}

static int
report(int rc, const struct bb_error *error, struct bbio_message *why)
{
	if (rc != 0 && why != NULL) {
		memcpy(why->text, error->text, sizeof(why->text));
	}
	return rc;
}

int
bbio_options_set(struct bbio_options *options, const char *name, const char *value, struct bbio_message *why)
{
	struct bb_error error;

	for (size_t i = 0; i < BB_COUNT_OF(settings); i++) {
		if (strcmp(name, settings[i].about.name) == 0) {
			return report(settings[i].set(options, value, &error), &error, why);
		}
	}
	return report(bb_fail(&error, -EINVAL, "there is no setting \"%s\"", name), &error, why);
}

/* bbrun sets the variable, and nobody types it. */
static void
read_runs(struct bbio_options *options)
{
	const char *list = getenv(RUNS_VARIABLE);

	for (size_t i = 0, length;
	     list != NULL && i < BBIO_RUNS_MAX && (length = options_next_word(&list)) > 0; i++) {
		options->runs[i] = strtoull(list, NULL, 16);
		list += length;
	}
}

int
bbio_options_init(struct bbio_options *options, struct bbio_message *why)
{
	int status = 0;

	*options = (struct bbio_options){
		.servers = "127.0.0.1:7420",
		.mount = "/bb",
		.munge_socket = MUNGE_SOCKET,
		.reactors = 4,
		.timeout_ns = 60 * BB_NS_PER_SEC,
		.spin_ns = 30 * BB_NS_PER_US,
	};
	batch_identify(options);
	read_runs(options);
	for (size_t i = 0; i < BB_COUNT_OF(settings); i++) {
		const char *value = getenv(settings[i].about.variable);
		struct bb_error error;

		if (value == NULL || value[0] == '\0' || settings[i].set(options, value, &error) == 0) {
			continue;
		}
		/* Whatever listens at the default is not where this job's data belongs. */
		if (settings[i].set == set_servers || settings[i].set == io_nodes_choose) {
			options->servers[0] = '\0';
		}
		if (status == 0) {
			status = report(
				bb_fail(&error, -EINVAL, "%s: %s", settings[i].about.variable, error.text),
				&error, why);
		}
	}
	return status;
}

const char *
bbio_below_mount(const struct bbio_options *options, const char *path)
{
	for (const char *mount = options->mount; *mount != '\0'; mount++, path++) {
		if (*path != *mount) {
			return NULL;
		}
		while (path[0] == '/' && path[1] == '/') {
			path++;
		}
	}
	return *path == '/' ? path : *path == '\0' ? "/" : NULL;
}
