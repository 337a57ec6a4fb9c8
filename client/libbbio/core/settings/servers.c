/* A cluster file in place of a list of servers. A client needs only the first few addresses. */
#include <fcntl.h>
#include <stdio.h>

#include "core/client.h"
#include "core/settings/options.h"
#include "proto/cluster_line.h"

#define TEXT_BYTES (64 * 1024)

_Static_assert(SERVERS_MAX *(sizeof(struct bb_host_port) + sizeof(",[]:65535")) <= BBIO_PATH_MAX,
	       "they fit in a list");

/* Reads the whole lines that fit. A pipe that nobody writes to is empty. */
static long
read_start(const char *path, char text[TEXT_BYTES])
{
	long fd = SYS(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	long size = 0;
	long got = 0;

	if (fd < 0) {
		return fd;
	}
	SYS(fcntl, fd, F_SETFL, 0);
	while (size < TEXT_BYTES && (got = SYS(read, fd, text + size, TEXT_BYTES - size)) > 0) {
		size += got;
	}
	SYS(close, fd);

	const char *cut = size == TEXT_BYTES ? memrchr(text, '\n', TEXT_BYTES) : NULL;

	return got < 0 ? got : cut != NULL ? cut - text : size;
}

static int
list_addresses(struct cluster_reader *reader, char list[BBIO_PATH_MAX], struct bb_error *error)
{
	struct cluster_line line;
	int length = 0;
	int rc = 0;

	for (unsigned i = 0; i < SERVERS_MAX && (rc = cluster_line_next(reader, &line, error)) > 0; i++) {
		length += snprintf(list + length, BBIO_PATH_MAX - length,
				   strchr(line.address.host, ':') != NULL ? "%s[%s]:%u" : "%s%s:%u",
				   i > 0 ? "," : "", line.address.host, line.address.port);
	}
	return rc < 0 ? rc : 0;
}

int
servers_read_file(const char *path, char list[BBIO_PATH_MAX], struct bb_error *error)
{
	char *text = sys_alloc(TEXT_BYTES);
	long size = text != NULL ? read_start(path, text) : -ENOMEM;
	char found[BBIO_PATH_MAX];
	int rc;

	if (size < 0) {
		rc = bb_fail(error, -EINVAL, "cannot read the cluster file %s: %s", path,
			     sys_describe((int)size));
	} else {
		rc = list_addresses(&(struct cluster_reader){.path = path, .at = text, .end = text + size},
				    found, error);
	}
	if (rc == 0) {
		memccpy(list, found, '\0', BBIO_PATH_MAX);
	}
	SYS(munmap, text, text != NULL ? TEXT_BYTES : 0);
	return rc;
}
