#include "summary.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/process.h"
#include "core/raw.h"
#include "core/settings/options.h"
#include "core/sys.h"
#include "util/units.h"
#include "util/util.h"

/* A summary is not worth a long wait for a target. */
#define TIMEOUT_NS (5 * BB_NS_PER_SEC)

/* The client's sessions keep the run's counters on the targets, however long the command is quiet. */
struct ledger {
	struct bbio *client; /* the first that was made */
	unsigned count;
	unsigned missed;
	struct {
		struct bbio *client;
		uint32_t shard;
		struct bb_totals totals;
	} targets[BB_MEMBERS_MAX];
};

static int
read_totals(struct bbio *client, uint32_t shard, struct bb_totals *totals)
{
	return bbio_call(client, shard,
			 &(struct bbio_raw){.request.op = BB_OP_TOTALS, .result = {totals, sizeof(*totals)}});
}

/* The fabric would close the sessions that it has not used of late. */
static bool
refuse_fabric(void)
{
	return false;
}

/* Enters the targets that these options lead to. */
static void
add_targets(struct ledger *ledger, const struct bbio_options *options)
{
	static struct bb_member members[BB_MEMBERS_MAX];
	struct bbio *client = bbio_create(options);
	int count = client != NULL ? bbio_members(client, members, BB_MEMBERS_MAX) : -ENOMEM;

	ledger->client = ledger->client ?: client;
	ledger->missed += count < 0;
	/* A target that is alone lists no member, and is shard 0. */
	for (int i = 0; count >= 0 && i < (int)bb_max(count, 1) && ledger->count < BB_MEMBERS_MAX; i++) {
		if (members[i].flags & BB_MEMBER_RETIRED) {
			continue;
		}
		if ((members[i].flags & BB_MEMBER_DOWN) ||
		    read_totals(client, members[i].shard, &ledger->targets[ledger->count].totals) != 0) {
			ledger->missed++;
		} else {
			ledger->targets[ledger->count].client = client;
			ledger->targets[ledger->count++].shard = members[i].shard;
		}
	}
}

static void
open_ledger(struct ledger *ledger, const struct bbio_options *options, uint64_t run)
{
	static const struct bbio_hooks hooks = {.enter_fabric = refuse_fabric};
	const char *io_node = getenv("BBIO_IO_NODES") ?: "";
	struct bbio_options brief = *options;

	bbio_set_hooks(&hooks);
	memcpy(brief.runs, (const uint64_t[BBIO_RUNS_MAX]){run}, sizeof(brief.runs));
	brief.timeout_ns = bb_min(brief.timeout_ns, TIMEOUT_NS);
	if (options_next_word(&io_node) == 0) {
		add_targets(ledger, &brief);
	}
	for (size_t length; (length = options_next_word(&io_node)) > 0; io_node += length) {
		snprintf(brief.servers, sizeof(brief.servers), "%.*s", (int)length, io_node);
		add_targets(ledger, &brief);
	}
}

/* Returns how many targets it has counted. One that has restarted has lost its counters. */
static unsigned
close_ledger(struct ledger *ledger, struct bb_totals *sum)
{
	unsigned counted = 0;

	for (unsigned i = 0; i < ledger->count; i++) {
		const struct bb_totals *before = &ledger->targets[i].totals;
		struct bb_totals after;

		if (read_totals(ledger->targets[i].client, ledger->targets[i].shard, &after) != 0 ||
		    after.since != before->since) {
			ledger->missed++;
			continue;
		}
		sum->read_bytes += after.read_bytes - before->read_bytes;
		sum->write_bytes += after.write_bytes - before->write_bytes;
		sum->ops += bb_max(after.ops - before->ops, 1) - 1; /* the first reading was one */
		sum->wait_ns += after.wait_ns - before->wait_ns;
		counted++;
	}
	return counted;
}

static void
report(struct ledger *ledger, double seconds)
{
	struct bbio_message why = {"the targets restarted meanwhile"};
	struct bbio_message told;
	struct bb_totals sum = {0};

	if (close_ledger(ledger, &sum) == 0) {
		bool known = ledger->client != NULL && bbio_last_message(ledger->client, &told);

		fprintf(stderr, "bbrun: no summary: %s\n", known ? told.text : why.text);
		return;
	}
	fprintf(stderr,
		"bbrun: in %.2f s the run read %s and wrote %s, in %" PRIu64
		" operations that waited %.3f s in all for their turns\n",
		seconds, bb_format_size(sum.read_bytes).text, bb_format_size(sum.write_bytes).text, sum.ops,
		(double)sum.wait_ns / BB_NS_PER_SEC);
	if (ledger->missed > 0) {
		fprintf(stderr, "bbrun: that leaves out %u of the targets, which were down or restarted\n",
			ledger->missed);
	}
}

/*
 * A terminal signals the whole group by itself, but tells only a session's leader that it has hung up. What a
 * process sends to bbrun is meant for the command.
 */
static int
wait_for(pid_t child, const sigset_t *signals)
{
	int status = 0;

	while (waitpid(child, &status, WNOHANG) == 0) {
		siginfo_t info;

		if (sigwaitinfo(signals, &info) > 0 && info.si_signo != SIGCHLD &&
		    (info.si_code != SI_KERNEL || (info.si_signo == SIGHUP && getsid(0) == getpid()))) {
			kill(child, info.si_signo);
		}
	}
	return status;
}

__attribute__((noreturn)) static void
end_likewise(int status)
{
	if (WIFSIGNALED(status)) {
		sigset_t only;

		setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
		signal(WTERMSIG(status), SIG_DFL);
		sigemptyset(&only);
		sigaddset(&only, WTERMSIG(status));
		sigprocmask(SIG_UNBLOCK, &only, NULL);
		raise(WTERMSIG(status));
	}
	exit(WEXITSTATUS(status));
}

/* Puts a new run into the environment, before those that this one is part of. */
static int
begin_run(const struct bbio_options *options, uint64_t *run)
{
	char list[BBIO_RUNS_MAX * sizeof("ffffffffffffffff,")];

	if (options->runs[BBIO_RUNS_MAX - 1] != 0) {
		return -ELOOP;
	}
	if (getrandom(run, sizeof(*run), 0) < 0) {
		return -errno;
	}
	*run |= 1;

	int length = sprintf(list, "%" PRIx64, *run);

	for (size_t i = 0; options->runs[i] != 0; i++) {
		length += sprintf(list + length, ",%" PRIx64, options->runs[i]);
	}
	return setenv(RUNS_VARIABLE, list, 1) == 0 ? 0 : -errno;
}

int
summary_fork(const struct bbio_options *options)
{
	static const int passed_on[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGCHLD};
	static struct ledger ledger;
	sigset_t signals, before;
	uint64_t run = 0;
	int rc = begin_run(options, &run);

	if (rc != 0) {
		return rc;
	}
	open_ledger(&ledger, options, run);
	sigemptyset(&signals);
	for (size_t i = 0; i < BB_COUNT_OF(passed_on); i++) {
		sigaddset(&signals, passed_on[i]);
	}
	sigprocmask(SIG_BLOCK, &signals, &before);

	/* If it is ignored, the child's status is lost. */
	sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
	uint64_t began_ns = sys_now_ns();
	pid_t child = fork();

	if (child <= 0) {
		rc = child < 0 ? -errno : prctl(PR_SET_PDEATHSIG, SIGKILL);
		signal(SIGCHLD, on_child);
		sigprocmask(SIG_SETMASK, &before, NULL);
		return rc;
	}
	int status = wait_for(child, &signals);

	report(&ledger, (double)(sys_now_ns() - began_ns) / BB_NS_PER_SEC);
	end_likewise(status);
}
