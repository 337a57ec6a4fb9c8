/* libbbio-audit.so: serves the loader until a program's libraries are loaded. calls/linking.h says why. */
#include <link.h>

#include "patch/patch.h"
#include "process/hidden.h"
#include "process/process.h"

/* What cannot be patched is for the preload to report. */
__attribute__((visibility("default"))) unsigned
la_version(unsigned version)
{
	struct bb_error why;

	mount_point_init();
	hidden_init();
	patch_loader(call_is_hooked, &why);
	return bb_min(version, LAV_CURRENT);
}

/* The first time that all is loaded, no constructor has run yet. */
__attribute__((visibility("default"))) void
la_activity(uintptr_t *cookie, unsigned activity) // NOLINT(readability-non-const-parameter): link.h's
{
	(void)cookie;
	if (activity == LA_ACT_CONSISTENT) {
		patch_restore_loader();
		bbio_destroy(atomic_exchange(&main_process.client, NULL));
	}
}
