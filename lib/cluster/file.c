#include "cluster/file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "proto/cluster.h"
#include "util/util.h"

#define FILE_BYTES_MAX (4 * BB_MIB)

static int
check_unique(const struct cluster_file *file, const struct cluster_line *line, struct bb_error *error)
{
	for (unsigned i = 0; i < file->count; i++) {
		const struct cluster_line *other = &file->lines[i];

		if (other->shard == line->shard && strcmp(other->name, line->name) == 0) {
			return bb_fail(
				error, -EINVAL,
				"duplicate name \"%s\", which line %u has too; give each target its own",
				line->name, other->number);
		}
		if (other->shard == line->shard) {
			return bb_fail(
				error, -EINVAL,
				"the names \"%s\" and \"%s\" (line %u) hash to one shard; change the newer",
				line->name, other->name, other->number);
		}
		if (other->address.port == line->address.port &&
		    strcasecmp(other->address.host, line->address.host) == 0) {
			return bb_fail(
				error, -EINVAL,
				"target \"%s\" has the address of \"%s\" (line %u); give each target its own",
				line->name, other->name, other->number);
		}
	}
	return 0;
}

static int
append(struct cluster_file *file, const struct cluster_line *line, struct bb_error *error)
{
	if (file->count == BB_MEMBERS_MAX) {
		return bb_fail(error, -E2BIG, "a cluster has at most %d targets", BB_MEMBERS_MAX);
	}
	if ((file->count & (file->count - 1)) == 0) {
		struct cluster_line *grown = reallocarray(file->lines, 2 * file->count + 1, sizeof(*grown));

		if (grown == NULL) {
			return bb_fail(error, -ENOMEM, "memory is short");
		}
		file->lines = grown;
	}
	file->lines[file->count++] = *line;
	return 0;
}

int
cluster_file_parse(const char *path, const char *text, size_t size, struct cluster_file *file,
		   struct bb_error *error)
{
	struct cluster_reader reader = {.path = path, .at = text, .end = text + size};
	struct cluster_line line;
	struct bb_error why;
	int rc;

	*file = (struct cluster_file){0};
	while ((rc = cluster_line_next(&reader, &line, error)) > 0) {
		rc = check_unique(file, &line, &why) ?: append(file, &line, &why);
		if (rc != 0) {
			bb_error_set(error, "%s:%u: %s", path, line.number, why.text);
			break;
		}
	}
	if (rc != 0) {
		free(file->lines);
		*file = (struct cluster_file){0};
	}
	return rc;
}

int
cluster_read_whole(const char *path, size_t most_bytes, char **bytes, size_t *size, struct bb_error *error)
{
	FILE *stream = fopen(path, "re");

	if (stream == NULL) {
		return bb_fail(error, -EINVAL, "cannot read %s: %s", path, strerror(errno));
	}
	*bytes = malloc(most_bytes + 1);
	*size = *bytes != NULL ? fread(*bytes, 1, most_bytes + 1, stream) : 0;

	int cause = *bytes == NULL ? ENOMEM : ferror(stream) ? errno : *size > most_bytes ? EFBIG : 0;

	fclose(stream);
	if (cause != 0 || *bytes == NULL) {
		free(*bytes);
		return bb_fail(error, -EINVAL, "cannot read %s: %s", path, strerror(cause));
	}
	(*bytes)[*size] = '\0';
	return 0;
}

int
cluster_file_read(const char *path, struct cluster_file *file, struct bb_error *error)
{
	char *text;
	size_t size;

	if (cluster_read_whole(path, FILE_BYTES_MAX, &text, &size, error) != 0) {
		return -EINVAL;
	}
	int rc = cluster_file_parse(path, text, size, file, error);

	free(text);
	return rc;
}
