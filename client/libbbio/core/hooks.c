#include "core/hooks.h"

#include "core/sys.h"

static const struct bbio_hooks no_hooks;
const struct bbio_hooks *bbio_hooks = &no_hooks;

void
bbio_set_hooks(const struct bbio_hooks *hooks)
{
	bbio_hooks = hooks;
}

int
hooks_place_descriptor(int fd)
{
	return bbio_hooks->place_descriptor != NULL ? bbio_hooks->place_descriptor(fd) : fd;
}

void
hooks_close_descriptor(int fd)
{
	if (fd < 0) {
		return;
	}
	if (bbio_hooks->forget_descriptor != NULL) {
		bbio_hooks->forget_descriptor(fd);
	}
	SYS(close, fd);
}
