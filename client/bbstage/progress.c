#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "bbstage.h"
#include "core/sys.h"
#include "util/units.h"

#define BAR_COLUMNS 20

struct progress g_progress;

static uint64_t started_ns;
static bool drawn;

static double
elapsed_sec(void)
{
	return (double)(sys_now_ns() - started_ns) / BB_NS_PER_SEC;
}

void
progress_start(void)
{
	started_ns = sys_now_ns();
}

void
progress_erase(void)
{
	if (drawn) {
		fputs("\r\033[K", stderr);
		drawn = false;
	}
}

void
progress_show(const char *text)
{
	struct winsize window = {0};

	if (g_settings.bar) {
		ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
		fprintf(stderr, "\r%.*s\033[K", window.ws_col > 1 ? window.ws_col - 1 : 100, text);
		drawn = true;
	}
}

static uint64_t
bytes_per_sec(uint64_t bytes)
{
	return (uint64_t)((double)bytes / (elapsed_sec() + 1e-6));
}

void
progress_draw(void)
{
	const struct progress *p = &g_progress;
	uint64_t bytes = bb_min(p->done_bytes + p->moving_bytes, p->bytes);
	char bar[BAR_COLUMNS + 1] = "";
	char line[160];

	if (p->files == 0) {
		return;
	}
	double done =
		p->bytes > 0 ? (double)bytes / (double)p->bytes : (double)p->done_files / (double)p->files;

	for (int i = 0; i < BAR_COLUMNS; i++) {
		bar[i] = i + 1 <= done * BAR_COLUMNS ? '#' : '.';
	}
	snprintf(line, sizeof(line), "[%s] %3d%%  %s of %s, %" PRIu64 " of %" PRIu64 " files, %s/s", bar,
		 (int)(done * 100), bb_format_size(bytes).text, bb_format_size(p->bytes).text, p->done_files,
		 p->files, bb_format_size(bytes_per_sec(bytes - bb_min(p->skipped_bytes, bytes))).text);
	progress_show(line);
}

void
progress_summarise(const char *verb)
{
	const struct progress *p = &g_progress;
	uint64_t files = p->done_files - p->skipped_files;
	uint64_t bytes = p->done_bytes - p->skipped_bytes;

	progress_erase();
	if (g_settings.quiet) {
		return;
	}
	printf("%s %" PRIu64 " file%s, %s in %.1f s (%s/s)", verb, files, files == 1 ? "" : "s",
	       bb_format_size(bytes).text, elapsed_sec(), bb_format_size(bytes_per_sec(bytes)).text);
	if (p->skipped_files > 0 || p->skipped_bytes > 0) {
		printf("; already there: %" PRIu64 " file%s, %s", p->skipped_files,
		       p->skipped_files == 1 ? "" : "s", bb_format_size(p->skipped_bytes).text);
	}
	if (p->failures > 0) {
		printf("; %" PRIu64 " failed", p->failures);
	}
	putchar('\n');
}

/* Control characters are replaced, so that a name stays on its line and is no command to a terminal. */
void
report(enum bb_side side, const char *path, const char *cause)
{
	const char *mount = side == BB_SIDE_BUFFER ? g_settings.client.mount : "";
	char line[3 * BB_PATH_MAX];

	snprintf(line, sizeof(line), "%s%s: %s", mount,
		 mount[0] != '\0' && strcmp(path, "/") == 0 ? "" : path, cause);
	for (char *at = line; *at != '\0'; at++) {
		if ((unsigned char)*at < ' ' || *at == '\177') {
			*at = '?';
		}
	}
	progress_erase();
	fprintf(stderr, "bbstage: %s\n", line);
	g_progress.failures++;
}
