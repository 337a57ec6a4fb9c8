#include "gate/local.h"

#include <sodium.h>

#include "util/util.h"

static struct {
	/* New at each start, so that no user can take the socket's name first. */
	uint64_t number;
	gid_t groups[NGROUPS_MAX];
} local;

int
local_listen(struct bb_error *error)
{
	struct sockaddr_un address;
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	randombytes_buf(&local.number, sizeof(local.number));

	socklen_t length = bb_local_address(local.number, &address);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) != 0 ||
	    bind(fd, (struct sockaddr *)&address, length) != 0 || listen(fd, SOMAXCONN) != 0) {
		return bb_fail(error, -EIO, "--auth local: cannot listen on a Unix socket: %s",
			       strerror(errno));
	}
	return fd;
}

uint64_t
local_number(void)
{
	return local.number;
}

/* The credentials come first and fill `control`, so the kernel drops any descriptors that were sent. */
ssize_t
local_receive(int fd, void *bytes, size_t size, struct ucred *sender)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(*sender))];
	struct msghdr message = {.msg_iov = &(struct iovec){bytes, size},
				 .msg_iovlen = 1,
				 .msg_control = control,
				 .msg_controllen = sizeof(control)};
	ssize_t got = recvmsg(fd, &message, 0);
	const struct cmsghdr *header = got > 0 ? CMSG_FIRSTHDR(&message) : NULL;

	if (header != NULL && header->cmsg_type == SCM_CREDENTIALS) {
		memcpy(sender, CMSG_DATA(header), sizeof(*sender));
	}
	return got;
}

int
local_identify(struct greeting *greeting, const struct ucred *sender, struct bb_error *why)
{
	struct ucred peer;
	socklen_t group_bytes = sizeof(local.groups);

	if (getsockopt(greeting->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) != 0 ||
	    getsockopt(greeting->fd, SOL_SOCKET, SO_PEERGROUPS, local.groups, &group_bytes) != 0) {
		return bb_fail(why, -EACCES,
			       "its kernel does not say who a client is: %s; give it another --auth",
			       strerror(errno));
	}
	greeting->hello.uid = peer.uid;
	greeting->hello.gid = peer.gid;
	greeting->hello.real_uid = sender->uid;
	greeting->hello.real_gid = sender->gid;
	greeting->group_count = bb_min(group_bytes / sizeof(gid_t), BB_GROUPS_MAX);
	memcpy(greeting->groups, local.groups, greeting->group_count * sizeof(gid_t));
	return 0;
}
