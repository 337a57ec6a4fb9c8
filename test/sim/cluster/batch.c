#include "sim/cluster/batch.h"

#include <assert.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sim/cluster/scenario.h"

/* Ends a seed that loops without letting virtual time pass. Others take a thousandth of it. */
#define SEED_CPU_SEC 120
#define OUTPUT_MAX 16384

/* In memory that the seed's process shares. */
struct job {
	pid_t pid; /* 0 if the slot is free */
	uint64_t seed;
	int output_fd;

	uint32_t known_found;
	unsigned op_count;
	unsigned fault_count;
	uint64_t virtual_ns;
};

static void
run_seed(const struct batch *batch, struct job *job)
{
	dup2(job->output_fd, STDOUT_FILENO);
	dup2(job->output_fd, STDERR_FILENO);
	setrlimit(RLIMIT_CPU, &(struct rlimit){SEED_CPU_SEC, SEED_CPU_SEC + 1});
	setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
	scenario_run(job->seed, batch->sabotage);
	job->known_found = g_known_found;
	job->op_count = g_history.op_count;
	job->fault_count = g_history.incident_count;
	job->virtual_ns = g_now_ns;
	_exit(EXIT_SUCCESS);
}

static void
start_job(const struct batch *batch, struct job *job, uint64_t seed)
{
	*job = (struct job){.seed = seed, .output_fd = memfd_create("output", 0)};
	fflush(stdout);

	pid_t pid = job->output_fd >= 0 ? fork() : -1;

	if (pid < 0) {
		err(EXIT_FAILURE, "cannot start a seed's process");
	}
	if (pid == 0) {
		run_seed(batch, job);
	}
	job->pid = pid;
}

static void
report_failure(struct batch *batch, const struct job *job, int status)
{
	char output[OUTPUT_MAX + 64] = "";
	ssize_t size = pread(job->output_fd, output, OUTPUT_MAX, 0);

	if (WIFSIGNALED(status) && size >= 0) {
		snprintf(output + size, sizeof(output) - size, "%s\n", strsignal(WTERMSIG(status)));
	}
	batch->failure_count++;
	batch->failed(batch, job->seed, output);
}

static void
add_outcome(struct batch *batch, const struct job *job)
{
	batch->run_count++;
	batch->op_count += job->op_count;
	batch->fault_count += job->fault_count;
	batch->virtual_ns += job->virtual_ns;
	for (unsigned i = 0; i < KNOWN_FAULTS; i++) {
		if ((job->known_found >> i & 1) &&
		    (batch->known_counts[i]++ == 0 || job->seed < batch->known_seeds[i])) {
			batch->known_seeds[i] = job->seed;
		}
	}
}

static struct job *
find_job(struct job *jobs, pid_t pid)
{
	while (jobs->pid != pid) {
		jobs++;
	}
	return jobs;
}

static void
await_job(struct batch *batch, struct job *jobs)
{
	int status;
	pid_t pid = wait(&status);

	if (pid < 0) {
		err(EXIT_FAILURE, "cannot wait for a seed's process");
	}
	struct job *job = find_job(jobs, pid);

	add_outcome(batch, job);
	if (status != 0) {
		report_failure(batch, job, status);
	}
	close(job->output_fd);
	job->pid = 0;
}

void
batch_run(struct batch *batch)
{
	size_t size = batch->job_count * sizeof(struct job);
	struct job *jobs = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	uint64_t begun = 0;

	assert(jobs != MAP_FAILED);
	for (;;) {
		bool wants_more = begun < batch->seed_count && batch->failure_count < batch->failures_max;

		if (wants_more && begun - batch->run_count < batch->job_count) {
			start_job(batch, find_job(jobs, 0), batch->first_seed + begun++);
		} else if (batch->run_count < begun) {
			await_job(batch, jobs);
		} else {
			break;
		}
	}
	munmap(jobs, size);
}
