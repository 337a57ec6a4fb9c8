/* The input is a cluster file. One that is accepted must read the same when it is written out cleanly. */
#include <stdio.h>

#include "cluster/file.h"
#include "fuzz.h"

static void
check_round_trip(const struct cluster_file *file)
{
	struct cluster_file again;
	char *text;
	size_t size;
	FILE *clean = open_memstream(&text, &size);

	for (const struct cluster_line *line = file->lines; line < file->lines + file->count; line++) {
		fprintf(clean, "%s [%s]:%u\n", line->name, line->address.host, line->address.port);
	}
	fclose(clean);

	int rc = cluster_file_parse("clean", text, size, &again, NULL);

	assert(rc == 0 && again.count == file->count);
	for (unsigned i = 0; i < again.count; i++) {
		assert(again.lines[i].shard == file->lines[i].shard);
		assert(again.lines[i].address.port == file->lines[i].address.port);
		assert(strcmp(again.lines[i].address.host, file->lines[i].address.host) == 0);
	}
	free(again.lines);
	free(text);
}

int
LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	struct cluster_file file;
	struct bb_error error = {""};

	if (cluster_file_parse("input", (const char *)input, size, &file, &error) == 0) {
		check_round_trip(&file);
		free(file.lines);
	} else {
		assert(strncmp(error.text, "input", 5) == 0 && strchr(error.text, '\n') == NULL);
	}
	return 0;
}
