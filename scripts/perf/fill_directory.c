/*
 * fill_directory HOST:PORT DIRECTORY FILES: makes the empty files of metadata_cost, on a lone target that
 * believes its clients. It sends many requests at a time over the control socket, as no client does for
 * metadata.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/proto.h"
#include "util/address.h"
#include "util/util.h"

#define BATCH 256

static void
put(FILE *to, struct bb_request request, const void *payload, size_t size)
{
	static const char padding[BB_RECORD_ALIGN];

	request.length = (uint32_t)(sizeof(request) + size);
	fwrite(&request, sizeof(request), 1, to);
	fwrite(payload, size, 1, to);
	fwrite(padding, bb_record_span(size) - size, 1, to);
}

static void
take_replies(FILE *to, FILE *from, size_t count)
{
	static char payload[BB_REPLY_MAX];
	struct bb_reply reply;

	fflush(to);
	while (count-- > 0) {
		if (fread(&reply, sizeof(reply), 1, from) != 1 || reply.length > BB_REPLY_MAX) {
			errx(1, "the target has hung up");
		}
		size_t rest = bb_record_span(reply.length) - sizeof(reply);

		if (reply.status != 0 || fread(payload, 1, rest, from) != rest) {
			errx(1, "the target has refused: %s", strerror(-reply.status));
		}
	}
}

int
main(int argc, char **argv)
{
	static char outgoing[BB_MIB];
	const struct bb_hello hello = {.uid = geteuid(), .gid = getegid()};
	struct bb_host_port parts;
	union bb_address address;

	if (argc != 4 || bb_host_port_parse(argv[1], strlen(argv[1]), &parts, NULL) != 0 ||
	    bb_address_resolve(&parts, &address, NULL) != 0) {
		errx(2, "usage: fill_directory HOST:PORT DIRECTORY FILES");
	}
	size_t files = strtoul(argv[3], NULL, 10);
	int fd = socket(address.any.sa_family, SOCK_STREAM, 0);
	FILE *from = fdopen(fd, "r"), *to = fdopen(dup(fd), "w");

	if (from == NULL || to == NULL || connect(fd, &address.any, bb_address_length(&address)) != 0) {
		err(1, "cannot reach %s", argv[1]);
	}
	setvbuf(to, outgoing, _IOFBF, sizeof(outgoing));
	put(to, (struct bb_request){.op = BB_OP_HELLO, .offset = BB_PROTO_MAGIC, .size = BB_PROTO_VERSION},
	    &hello, sizeof(hello));
	take_replies(to, from, 1);
	for (size_t made = 0; made < files; made += BATCH) {
		size_t count = bb_min(BATCH, files - made);

		for (size_t i = 0; i < count; i++) {
			char path[BB_PATH_MAX];

			snprintf(path, sizeof(path), "%s/f%07zu", argv[2], made + i);
			put(to, (struct bb_request){.op = BB_OP_MKNOD, .arg.mode = S_IFREG | 0644}, path,
			    strlen(path) + 1);
		}
		take_replies(to, from, count);
	}
	exit(0);
}
