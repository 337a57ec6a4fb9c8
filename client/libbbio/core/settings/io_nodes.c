/*
 * Which of a job's I/O nodes this compute node uses. Neighbours share one, as their data often does a file.
 */
#include <stdlib.h>
#include <sys/utsname.h>

#include "core/settings/options.h"
#include "core/sys.h"
#include "util/crc32c.h"
#include "util/units.h"

/* A node that is not listed goes by a hash of its name. */
static unsigned
choose_by_host(unsigned io_node_count)
{
	const char *list = getenv("BBIO_COMPUTE_NODES");
	struct utsname own = {0};
	uint64_t count = 0;
	uint64_t place = UINT64_MAX;

	SYS(uname, &own);

	size_t own_length = strcspn(own.nodename, ".");

	for (size_t length; list != NULL && (length = options_next_word(&list)) > 0;
	     list += length, count++) {
		if (place == UINT64_MAX && strcspn(list, "." LIST_SEPARATORS) == own_length &&
		    memcmp(list, own.nodename, own_length) == 0) {
			place = count;
		}
	}
	return place != UINT64_MAX ? (unsigned)(place * io_node_count / count)
				   : bb_crc32c(0, own.nodename, own_length) % io_node_count;
}

int
io_nodes_choose(struct bbio_options *options, const char *list, struct bb_error *error)
{
	const char *number = getenv("BBIO_NODE");
	struct bb_host_port address;
	const char *rest = list;
	unsigned count = 0;
	uint64_t index = 0;
	int rc;

	while ((rc = options_next_server(&rest, &address, error)) > 0) {
		count++;
	}
	if (rc != 0 || count == 0) {
		return rc ?: bb_fail(error, -EINVAL, "\"%s\" names no I/O node; give HOST:PORT", list);
	}
	if (number == NULL || number[0] == '\0') {
		index = choose_by_host(count);
	} else if (bb_parse_count(number, 0, INT64_MAX, &index, NULL) != 0) {
		return bb_fail(error, -EINVAL, "BBIO_NODE is \"%s\", which is not a node's number", number);
	}
	for (index %= count; index > 0; index--) {
		size_t length = options_next_word(&list);

		list += length;
	}
	size_t length = options_next_word(&list);

	length = bb_min(length, sizeof(options->servers) - 1);
	*(char *)mempcpy(options->servers, list, length) = '\0';
	return 0;
}
