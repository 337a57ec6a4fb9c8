/* A page is in the page tables from its first use. Taking it out again loses nothing: its memfd has it. */
#include "touched.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "preload/hook/raw.h"
#include "util/util.h"

#define ENTRIES 512
#define PRESENT_OR_MOVING (UINT64_C(3) << 62)

static int
take_batch(int pagemap, uintptr_t start, size_t count, touched_fn *each, void *context)
{
	uint64_t entries[ENTRIES] = {0};
	long size = (long)(count * sizeof(*entries));
	int status = 0;

	if (raw(SYS_pread64, pagemap, entries, size, start / PAGE_BYTES * sizeof(*entries)) != size) {
		return each(context, start, start + count * PAGE_BYTES);
	}
	for (size_t first = 0, end = 0; first < count && status == 0; first = ++end) {
		while (end < count && entries[end] & PRESENT_OR_MOVING) {
			end++;
		}
		if (end > first) {
			raw(SYS_madvise, start + first * PAGE_BYTES, (end - first) * PAGE_BYTES,
			    MADV_DONTNEED);
			status = each(context, start + first * PAGE_BYTES, start + end * PAGE_BYTES);
		}
	}
	return status;
}

int
touched_take(uintptr_t start, uintptr_t end, touched_fn *each, void *context)
{
	int pagemap = (int)raw(SYS_open, "/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
	int status = 0;

	for (; start < end && status == 0; start += ENTRIES * PAGE_BYTES) {
		status = take_batch(pagemap, start, bb_min((end - start) / PAGE_BYTES, ENTRIES), each,
				    context);
	}
	raw(SYS_close, pagemap);
	return status;
}
