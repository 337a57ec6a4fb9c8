#include <linux/magic.h>
#include <string.h>

#include "process.h"

struct mount_point mount_point;

void
mount_point_init(void)
{
	const char *mount = mount_point.options.mount;
	struct statfs below = {0};

	bbio_options_init(&mount_point.options, &mount_point.complaint);
	mount_point.name = strrchr(mount, '/') + 1;
	memcpy(mount_point.parent, mount, mount_point.name - mount);
	/* What reaches bbmount has come to the right place. */
	mount_point.covers_directory =
		raw(SYS_statfs, mount, &below) == 0 && below.f_type != FUSE_SUPER_MAGIC;
}
