#include "snapshot.h"

#include <sys/mman.h>

#include "contents.h"
#include "memfd.h"
#include "preload/calls/calls.h"

int
snapshot_take(struct call *call, const struct bbio_file *file, const char *name, off_t start, off_t end)
{
	struct stat st = {0};
	int status = images_before_read(call, file, start, end - start)
			     ?: bbio_stat(client_of(call), BBIO_FILE(file), &st);
	int fd;

	fd = status ?: (int)raw(SYS_memfd_create, name, MFD_CLOEXEC);
	if (fd < 0) {
		return fd;
	}
	status = (int)raw(SYS_ftruncate, fd, st.st_size);
	end = (off_t)bb_min(end, st.st_size);
	for (off_t at = start; status == 0 && (at = contents_next_on_target(call, file, at, end)) < end;
	     at += SCRATCH_ARGUMENTS_AT) {
		long got = bbio_pread(client_of(call), file, call->scratch,
				      bb_min(end - at, SCRATCH_ARGUMENTS_AT), at);

		status = got < 0 ? (int)got : put_bytes(fd, call->scratch, got, at);
	}
	if (status != 0) {
		raw(SYS_close, fd);
	}
	return status ?: fd;
}
