#include "options.h"

#include <pwd.h>

#include "cluster/file.h"
#include "fairshare/fairshare.h"
#include "util/units.h"
#include "util/util.h"

#define FIRST_OPTION 0x1000 /* above the codes of SPDK's own */
#define EXIT_USAGE 2

struct options g_options = {.forward = FORWARD_DEFAULT_SETTINGS};
const char *const idle_mode_names[] = {"spin", "sleep", NULL};

/* Returns the place of `value` in a list that ends with NULL, or -1. */
static int
find_name(const char *const *names, const char *value)
{
	for (int i = 0; names[i] != NULL; i++) {
		if (strcmp(value, names[i]) == 0) {
			return i;
		}
	}
	return -1;
}

static int
add_device(const char *value, struct bb_error *error)
{
	if (g_options.device_count == DEVICES_MAX) {
		return bb_fail(error, -E2BIG, "a target has at most %d devices", DEVICES_MAX);
	}
	g_options.devices[g_options.device_count++] = value;
	return value[0] != '\0' ? 0 : bb_fail(error, -EINVAL, "\"\" names no device");
}

static int
set_size(const char *value, struct bb_error *error)
{
	return bb_parse_size(value, &g_options.size_bytes, error);
}

static int
set_speed(const char *value, struct bb_error *error)
{
	g_options.slowed = true;
	return bdev_slow_parse_speed(value, &g_options.speed, error);
}

static int
set_device_timeout(const char *value, struct bb_error *error)
{
	int rc = bb_parse_time(value, BB_NS_PER_SEC, &g_options.device_timeout_ns, error);

	if (rc == 0 && (g_options.device_timeout_ns < BB_NS_PER_SEC ||
			g_options.device_timeout_ns > 86400 * BB_NS_PER_SEC)) {
		return bb_fail(error, -EINVAL, "\"%s\" is not from 1 to 86400 seconds", value);
	}
	return rc;
}

static int
set_listen(const char *value, struct bb_error *error)
{
	struct bb_host_port parts;

	g_options.listen_given = true;
	return bb_host_port_parse(value, strlen(value), &parts, error)
		       ?: bb_address_resolve(&parts, &g_options.listen, error);
}

static int
set_cluster(const char *value, struct bb_error *error)
{
	g_options.cluster = value;
	return value[0] != '\0' ? 0 : bb_fail(error, -EINVAL, "\"\" names no cluster");
}

static int
set_name(const char *value, struct bb_error *error)
{
	g_options.name = value;
	return cluster_check_name(value, strlen(value), error);
}

static int
set_fabric(const char *value, struct bb_error *error)
{
	g_options.fabric = value;
	return value[0] != '\0' && value[0] != ':'
		       ? 0
		       : bb_fail(error, -EINVAL, "\"%s\" names no provider", value);
}

static int
set_endpoint(const char *value, struct bb_error *error)
{
	int found = find_name(fabric_endpoint_names, value);

	g_options.endpoint = found;
	return found >= 0 ? 0 : bb_fail(error, -EINVAL, "\"%s\" is neither msg nor rdm", value);
}

static int
set_policy(const char *value, struct bb_error *error)
{
	g_options.policy = value;
	return fairshare_check_policy(value, error);
}

static int
set_idle(const char *value, struct bb_error *error)
{
	int found = find_name(idle_mode_names, value);

	g_options.idle = found;
	return found >= 0 ? 0 : bb_fail(error, -EINVAL, "\"%s\" is neither spin nor sleep", value);
}

static int
set_auth(const char *value, struct bb_error *error)
{
	static const char *const names[] = {
		[AUTH_LOCAL] = "local", [AUTH_MUNGE] = "munge", [AUTH_NONE] = "none", NULL};
	int found = find_name(names, value);

	g_options.auth_given = true;
	g_options.auth = found;
	return found >= 0 ? 0 : bb_fail(error, -EINVAL, "\"%s\" is not local, munge or none", value);
}

static int
set_scrub_interval(const char *value, struct bb_error *error)
{
	return bb_parse_time(value, BB_NS_PER_SEC, &g_options.scrub_interval_ns, error);
}

static int
set_backing(const char *value, struct bb_error *error)
{
	return g_options.backing == NULL
		       ? backing_create(value, &g_options.backing, error)
		       : bb_fail(error, -EINVAL, "a target has one; pass a directory that holds both");
}

static int
set_forward_order(const char *value, struct bb_error *error)
{
	int found = find_name(order_names, value);

	g_options.forward_given = true;
	g_options.forward.order = found;
	return found >= 0 ? 0
			  : bb_fail(error, -EINVAL, "\"%s\" is not arrival, aggregate or shortest", value);
}

static int
set_forward_dispatchers(const char *value, struct bb_error *error)
{
	g_options.forward_given = true;
	return bb_parse_count(value, 1, FORWARD_DISPATCHERS_MAX, &g_options.forward.dispatchers, error);
}

static int
set_stager(const char *value, struct bb_error *error)
{
	const struct passwd *user = getpwnam(value);
	uint64_t uid = user != NULL ? user->pw_uid : 0;

	if (user == NULL && bb_parse_count(value, 0, UINT32_MAX - 1, &uid, NULL) != 0) {
		return bb_fail(error, -EINVAL, "there is no user \"%s\"", value);
	}
	g_options.stager_uid = (uint32_t)uid;
	return 0;
}

static const struct own_option {
	const char *name;
	const char *argument;
	const char *help;
	/* Each has one of these: a parser, a place for its argument as it is, or a flag to turn on. */
	int (*set)(const char *value, struct bb_error *error);
	const char **text;
	bool *flag;
} table[] = {
	{"device", "SPEC", "ram:SIZE, a file, a block device, a PCI address or bdev:NAME; repeatable",
	 .set = add_device},
	{"size", "SIZE", "create a device's file of this size if it is missing", .set = set_size},
	{"format", NULL, "erase the devices", .flag = &g_options.format},
	{"device-speed", "SPEED", "imitate slower devices: RATE[,write=RATE][,op=TIME][,flush=TIME]",
	 .set = set_speed},
	{"device-timeout", "SECONDS", "give up a device that leaves a command unanswered (default: 45)",
	 .set = set_device_timeout},
	{"listen", "HOST:PORT", "the control port; 0 picks a free one (default: 127.0.0.1:7420)",
	 .set = set_listen},
	{"cluster", "FILE|URL", "a file of lines NAME HOST:PORT, or etcd://HOST:PORT/NAME (default: alone)",
	 .set = set_cluster},
	{"name", "NAME", "this target's name in the cluster (default: the host's, up to a dot)",
	 .set = set_name},
	{"cluster-key", "FILE", "the secret that the targets share; needed with --auth munge",
	 .text = &g_options.cluster_key},
	{"etcd-ca", "FILE", "reach etcd by TLS, and trust this authority's certificate",
	 .text = &g_options.etcd_tls.ca},
	{"etcd-cert", "FILE", "the certificate to show to etcd", .text = &g_options.etcd_tls.cert},
	{"etcd-key", "FILE", "its private key, if that is not in the same file",
	 .text = &g_options.etcd_tls.key},
	{"fabric", "PROVIDER[:DOMAIN]", "the libfabric provider (default: the best for that address)",
	 .set = set_fabric},
	{"endpoint", "msg|rdm", "the libfabric endpoint type (default: msg, if the provider has it)",
	 .set = set_endpoint},
	{"policy", "NAME", "how jobs share, as in fifo or user-then-size-fair (default: size-fair)",
	 .set = set_policy},
	{"idle", "spin|sleep", "what a reactor does when it has no work (default: spin)", .set = set_idle},
	{"scrub-interval", "SECONDS", "the rest between checks of all data; 0 for none (default: 86400)",
	 .set = set_scrub_interval},
	{"backing", "DIR", "the parallel file system that staging and forwarding may touch",
	 .set = set_backing},
	{"forward-order", "ORDER", "with no device: arrival, aggregate or shortest (default: aggregate)",
	 .set = set_forward_order},
	{"forward-dispatchers", "N", "with no device: reads and writes under way at once (default: 16)",
	 .set = set_forward_dispatchers},
	{"forward-direct", NULL, "with no device: move whole blocks with O_DIRECT",
	 .flag = &g_options.forward.direct},
	{"stager", "USER", "a user besides root who may stage for others, such as SlurmUser",
	 .set = set_stager},
	{"accounting", "FILE", "append a line of JSON for each job that ends (default: a line in the log)",
	 .text = &g_options.accounting},
	{"auth", "local|munge|none",
	 "who names a client: the kernel, MUNGE or itself (default on loopback: local)", .set = set_auth},
	{"munge-socket", "PATH", "munged's socket (default: libmunge's)", .text = &g_options.munge_socket},
	{"no-root-squash", NULL, "under MUNGE, let root on a client be root here, not nobody",
	 .flag = &g_options.trust_root},
};

static void
print_usage(void)
{
	printf("Example: bbtarget --device ram:4G --policy size-fair\n");
	for (size_t i = 0; i < BB_COUNT_OF(table); i++) {
		char left[64];

		snprintf(left, sizeof(left), "--%s %s", table[i].name, table[i].argument ?: "");
		printf(" %-27s %s\n", left, table[i].help);
	}
}

/* SPDK would answer a refusal with a line of its own and the whole usage, so this exits. */
static int
take_option(int code, char *value)
{
	const struct own_option *option = &table[code - FIRST_OPTION];
	struct bb_error error;

	if (option->text != NULL) {
		*option->text = value;
	} else if (option->flag != NULL) {
		*option->flag = true;
	} else if (option->set(value, &error) != 0) {
		fprintf(stderr, "bbtarget: --%s: %s\n", option->name, error.text);
		exit(EXIT_USAGE);
	}
	return 0;
}

/*
 * SPDK prints its usage after any mistake, which buries the line that names it. So its output is held back.
 */
static enum spdk_app_parse_args_rvals
parse_quietly(int argc, char **argv, struct spdk_app_opts *spdk)
{
	struct option names[BB_COUNT_OF(table) + 1] = {0};
	FILE *real_stdout = stdout;
	char *text = NULL;
	size_t size = 0;
	FILE *held = open_memstream(&text, &size);

	for (size_t i = 0; i < BB_COUNT_OF(table); i++) {
		names[i] = (struct option){table[i].name, table[i].argument != NULL, NULL,
					   FIRST_OPTION + (int)i};
	}
	stdout = held ?: real_stdout;

	enum spdk_app_parse_args_rvals result =
		spdk_app_parse_args(argc, argv, spdk, "", names, take_option, print_usage);

	stdout = real_stdout;
	if (held != NULL && fclose(held) == 0 && result == SPDK_APP_PARSE_ARGS_HELP) {
		printf("bbtarget " BB_VERSION "\n%s", text);
	}
	free(text);
	return result;
}

static int
check_forwarding(struct bb_error *error)
{
	if (g_options.device_count > 0) {
		return g_options.forward_given || g_options.forward.direct
			       ? bb_fail(error, -EINVAL, "the --forward options need --backing and no device")
			       : 0;
	}
	if (g_options.backing == NULL) {
		return bb_fail(
			error, -EINVAL,
			"no device; pass --device, as in --device ram:4G, or only --backing to forward");
	}
	if (g_options.size_bytes != 0 || g_options.format || g_options.slowed || g_options.cluster != NULL) {
		return bb_fail(
			error, -EINVAL,
			"--size, --format, --device-speed and --cluster need --device; without one this is "
			"an I/O node, which stands alone");
	}
	return 0;
}

static int
check_cluster(struct bb_error *error)
{
	static char host[256];

	if (g_options.cluster == NULL) {
		return g_options.name == NULL && g_options.cluster_key == NULL
			       ? 0
			       : bb_fail(error, -EINVAL, "--name and --cluster-key need --cluster");
	}
	if (g_options.auth == AUTH_MUNGE && g_options.cluster_key == NULL) {
		return bb_fail(error, -EINVAL,
			       "under --auth munge the targets must know each other; give them all one "
			       "--cluster-key");
	}
	gethostname(host, sizeof(host) - 1);
	host[strcspn(host, ".")] = '\0';
	return g_options.name != NULL ? 0 : set_name(host, error);
}

static int
check_whole(int argc, char **argv, struct bb_error *error)
{
	if (optind < argc) {
		return bb_fail(error, -EINVAL, "unexpected argument \"%s\"; a device is given with --device",
			       argv[optind]);
	}
	if (check_forwarding(error) != 0) {
		return -EINVAL;
	}
	if (g_options.auth != AUTH_MUNGE && (g_options.munge_socket != NULL || g_options.trust_root)) {
		return bb_fail(error, -EINVAL, "--munge-socket and --no-root-squash need --auth munge");
	}
	return check_cluster(error);
}

int
options_check_listen(struct bb_error *error)
{
	if (!g_options.auth_given && !bb_address_is_loopback(&g_options.listen)) {
		return bb_fail(error, -EINVAL,
			       "%s is beyond loopback; pass --auth munge, or --auth none to trust every "
			       "client that reaches it",
			       bb_address_format(&g_options.listen).text);
	}
	return 0;
}

void
options_parse(int argc, char **argv, struct spdk_app_opts *spdk)
{
	struct bb_error error;

	set_listen("127.0.0.1:7420", NULL);
	g_options.listen_given = false;
	set_scrub_interval("86400", NULL);
	set_device_timeout("45", NULL);
	g_options.endpoint = FABRIC_ANY;
	argv[0] = "bbtarget"; /* getopt starts its messages with it */

	enum spdk_app_parse_args_rvals result = parse_quietly(argc, argv, spdk);

	if (result != SPDK_APP_PARSE_ARGS_SUCCESS) {
		exit(result == SPDK_APP_PARSE_ARGS_HELP ? EXIT_SUCCESS : EXIT_USAGE);
	}
	if (check_whole(argc, argv, &error) != 0) {
		fprintf(stderr, "bbtarget: %s\n", error.text);
		exit(EXIT_USAGE);
	}
}
