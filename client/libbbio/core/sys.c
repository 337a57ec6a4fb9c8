#include "core/sys.h"

#include <dlfcn.h>
#include <stdatomic.h>

#include "fabric/fabric.h"
#include "util/clock.h"
#include "util/psm.h"

#define FABRIC_LIBRARY "libbbio-fabric.so"
#define LOAD_WAIT_NS 100000

long
sys_call6(long number, long a, long b, long c, long d, long e, long f)
{
#ifdef __x86_64__
	register long r10 __asm__("r10") = d;
	register long r8 __asm__("r8") = e;
	register long r9 __asm__("r9") = f;
	long result;

	__asm__ volatile("syscall"
			 : "=a"(result)
			 : "a"(number), "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return result;
#else
	long result = syscall(number, a, b, c, d, e, f);

	return result == -1 ? -errno : result;
#endif
}

uint64_t
sys_clock_ns(clockid_t clock)
{
	return bb_clock_ns(clock);
}

/* ---- The fabric's library ---- */

/* The one copy of the fabric's library in this process. */
static struct {
	_Atomic pid_t locker; /* a lock, which is free in a forked child whatever it says */
	void *handle;
	const struct fabric_api *api;
	pid_t rdma_user; /* the process that has opened RDMA devices through it, or 0 */
	bool rdma_lost;
} library;

/*
 * librdmacm keeps the devices that it has opened for ever, and a forked child cannot use its parent's. So the
 * child unloads it, which fails only if the program has it loaded too.
 */
static void
drop_inherited_library(void)
{
	dlclose(library.handle);
	library.api = NULL;
	library.rdma_user = 0;
	library.rdma_lost = dlopen("librdmacm.so.1", RTLD_LAZY | RTLD_NOLOAD) != NULL;
}

static void
lock_library(void)
{
	pid_t self = (pid_t)SYS(getpid, 0);

	while (atomic_exchange(&library.locker, self) == self) {
		sys_poll(NULL, 0, LOAD_WAIT_NS, NULL);
	}
	if (library.rdma_user != 0 && library.rdma_user != self) {
		drop_inherited_library();
	}
}

/* From beside whatever the core is linked into, be that in lib/ or in bin/. */
static void *
open_library(void)
{
	struct bb_signal_actions before;

	bb_psm_note_signals(&before);

	void *handle = dlopen("$ORIGIN/" FABRIC_LIBRARY, RTLD_LAZY | RTLD_LOCAL)
			       ?: dlopen("$ORIGIN/../lib/" FABRIC_LIBRARY, RTLD_LAZY | RTLD_LOCAL);

	if (handle != NULL) {
		bb_psm_restore_signals(&before);
	}
	return handle;
}

static int
load_library(struct bb_error *error)
{
	if (library.rdma_lost) {
		return bb_fail(
			error, -EPROTONOSUPPORT,
			"a forked child cannot use RDMA if its program has loaded librdmacm; exec first");
	}
	library.handle = open_library();

	const struct fabric_api *api =
		library.handle != NULL ? dlsym(library.handle, FABRIC_API_SYMBOL) : NULL;

	if (api == NULL) {
		return bb_fail(error, -EIO, "cannot load the fabric: %s", dlerror());
	}
	if (strcmp(api->version, BB_VERSION) != 0) {
		return bb_fail(error, -EIO,
			       FABRIC_LIBRARY " is version %s, not " BB_VERSION "; install them together",
			       api->version);
	}
	library.api = api;
	return 0;
}

int
sys_load_fabric(const char *provider, const struct fabric_api **api, struct bb_error *error)
{
	lock_library();

	int rc = library.api != NULL ? 0 : load_library(error);

	if (rc == 0 && strncmp(provider, "verbs", strlen("verbs")) == 0) {
		library.rdma_user = library.locker;
	}
	*api = library.api;
	library.locker = 0;
	return rc;
}
