/* A thread's ids. libc's calls would change those of every thread, so these are raw. */
#include <errno.h>
#include <linux/capability.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "backing/backing.h"

#define REMEMBERED_GROUPS_MAX 64

static struct backing_user process;
static pthread_once_t process_once = PTHREAD_ONCE_INIT;

/* Who this thread is, so that a run of jobs for one user costs no system calls. */
static _Thread_local struct {
	bool known;
	uint32_t uid;
	uint32_t gid;
	uint32_t group_count;
	uint32_t groups[REMEMBERED_GROUPS_MAX];
} self;

/* No thread has been changed yet, so any of them will do. */
static void
learn_process(void)
{
	int count = getgroups(0, NULL);
	uint32_t *groups = count > 0 ? calloc(count, sizeof(*groups)) : NULL;

	count = groups != NULL ? getgroups(count, groups) : 0;
	process = (struct backing_user){geteuid(), getegid(), count > 0 ? count : 0, groups};
}

bool
backing_may_act_for(uint32_t uid)
{
	pthread_once(&process_once, learn_process);
	return uid != (uint32_t)-1 && (process.uid == 0 || process.uid == uid);
}

/* setfsuid() alone would leave those that override quotas and a file system's reserved blocks. */
static int
hold_capabilities(bool held)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

	if (syscall(SYS_capget, &header, sets) != 0) {
		return -errno;
	}
	for (size_t i = 0; i < _LINUX_CAPABILITY_U32S_3; i++) {
		sets[i].effective = held ? sets[i].permitted : 0;
	}
	return syscall(SYS_capset, &header, sets) == 0 ? 0 : -errno;
}

/* These calls report no failure. Each returns the id that there was before it. */
static int
set_id(long call, uint32_t id)
{
	syscall(call, id);
	return (uint32_t)syscall(call, -1) == id ? 0 : -EPERM;
}

static bool
is_self(const struct backing_user *user)
{
	return self.known && self.uid == user->uid && self.gid == user->gid &&
	       self.group_count == user->group_count &&
	       (user->group_count == 0 ||
		memcmp(self.groups, user->groups, user->group_count * sizeof(uint32_t)) == 0);
}

static int
change_to(const struct backing_user *user)
{
	int rc = hold_capabilities(true);

	if (rc == 0 && syscall(SYS_setgroups, user->group_count, user->groups) != 0) {
		rc = -errno;
	}
	rc = rc ?: set_id(SYS_setfsgid, user->gid);
	rc = rc ?: set_id(SYS_setfsuid, user->uid);
	return rc ?: hold_capabilities(user->uid == 0);
}

int
backing_become(const struct backing_user *user)
{
	pthread_once(&process_once, learn_process);
	user = user != NULL ? user : &process;
	if (!backing_may_act_for(user->uid)) {
		return -EPERM;
	}
	if (process.uid != 0 || is_self(user)) {
		return 0;
	}
	int rc = change_to(user);

	self.known = rc == 0 && user->group_count <= REMEMBERED_GROUPS_MAX;
	self.uid = user->uid;
	self.gid = user->gid;
	self.group_count = user->group_count;
	if (self.known && user->group_count > 0) {
		memcpy(self.groups, user->groups, user->group_count * sizeof(uint32_t));
	}
	return rc;
}
