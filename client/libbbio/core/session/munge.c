/*
 * Asks this node's munged for a credential. A greeting may be due in a vfork child or a signal handler, where
 * libmunge, which allocates, cannot run. So this speaks version 4 of munged's protocol by raw system calls.
 */
#include <endian.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "core/session/session.h"
#include "core/sys.h"

#define MAGIC 0x00606d4b
#define VERSION 4
#define ENCODE_REQUEST 2
#define ENCODE_RESPONSE 3
#define DAEMONS_CHOICE 1
#define ANYONE UINT32_MAX
#define TIMEOUT_SEC 5

/* Numbers are big-endian. */
struct __attribute__((packed)) header {
	uint32_t magic;
	uint8_t version, type, retry;
	uint32_t body_bytes;
};

struct __attribute__((packed)) request {
	struct header header;
	uint8_t cipher, mac, compression, realm_bytes;
	uint32_t lifetime_sec, decoder_uid, decoder_gid, payload_bytes;
	struct bb_proof payload;
};

/* A failure has its text, of `error_bytes`, where the rest would be. */
struct __attribute__((packed)) response {
	struct header header;
	uint8_t error, error_bytes;
	uint32_t credential_bytes;
	char credential[BB_CREDENTIAL_MAX];
};

static int
receive_all(long fd, void *bytes, size_t size)
{
	long got = SYS(recvfrom, fd, bytes, size, MSG_WAITALL, NULL, NULL);

	return got < 0 ? (int)got : (size_t)got == size ? 0 : -ECONNRESET;
}

static int
exchange(long fd, const char *path, const struct request *request, struct response *response)
{
	const struct timeval timeout = {.tv_sec = TIMEOUT_SEC};
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	memccpy(address.sun_path, path, '\0', sizeof(address.sun_path) - 1);
	SYS(setsockopt, fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	SYS(setsockopt, fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));

	long rc = SYS(connect, fd, &address, sizeof(address))
			  ?: SYS(sendto, fd, request, sizeof(*request), MSG_NOSIGNAL, NULL, 0);

	rc = rc < 0 ? rc : receive_all(fd, &response->header, sizeof(response->header));
	if (rc != 0) {
		return rc == -EAGAIN ? -ETIMEDOUT : (int)rc;
	}
	size_t size = be32toh(response->header.body_bytes);

	if (be32toh(response->header.magic) != MAGIC || response->header.version != VERSION ||
	    response->header.type != ENCODE_RESPONSE || size > sizeof(*response) - sizeof(response->header)) {
		return -EPROTO;
	}
	return receive_all(fd, (char *)response + sizeof(response->header), size);
}

int
munge_credential(struct target *target, uint64_t challenge, char credential[BB_CREDENTIAL_MAX])
{
	const char *path = target->client->options.munge_socket;
	const struct request request = {
		.header = {htobe32(MAGIC), VERSION, ENCODE_REQUEST, 0,
			   htobe32(sizeof(request) - sizeof(request.header))},
		.cipher = DAEMONS_CHOICE,
		.mac = DAEMONS_CHOICE,
		.compression = DAEMONS_CHOICE,
		.decoder_uid = ANYONE,
		.decoder_gid = ANYONE,
		.payload_bytes = htobe32(sizeof(request.payload)),
		.payload = {BB_PROTO_MAGIC, challenge},
	};
	struct response response = {0};
	long fd = SYS(socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	int rc = fd < 0 ? (int)fd : exchange(fd, path, &request, &response);
	size_t size = be32toh(response.credential_bytes);

	if (fd >= 0) {
		SYS(close, fd);
	}
	if (rc == 0 && response.error != 0) {
		return bb_fail(&target->message, -EIO, "munged at %s gave no credential: %.*s", path,
			       response.error_bytes,
			       (const char *)&response + offsetof(struct response, credential_bytes));
	}
	if (rc != 0 || size == 0 || size > BB_CREDENTIAL_MAX) {
		return bb_fail(
			&target->message, rc == -EMFILE || rc == -ENFILE ? rc : -EAGAIN,
			"the target asks for MUNGE, and munged at %s does not answer: %s; start it, or "
			"set BBIO_MUNGE_SOCKET",
			path, sys_describe(rc ?: -EPROTO));
	}
	memcpy(credential, response.credential, size);
	return (int)size;
}
