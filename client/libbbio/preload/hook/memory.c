#include "memory.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdatomic.h>

#include "raw.h"
#include "util/util.h"

#define KNOWN_PAGES 32
#define WRITABLE ((uintptr_t)1)

/* Addresses of pages that are readable, and perhaps WRITABLE. */
static _Atomic uintptr_t known_pages[KNOWN_PAGES];

/*
 * Neither call has an effect: one is refused after its argument has been read, the other adds 0 atomically.
 */
static bool
probe(uintptr_t address, bool for_writing)
{
	uintptr_t word = bb_round_down(address, sizeof(uint64_t));
	uint32_t nobody_waits = 0;

	if (address < PAGE_BYTES) {
		return false;
	}
	if (for_writing) {
		return raw(SYS_futex, &nobody_waits, FUTEX_WAKE_OP_PRIVATE, 0, 0, word,
			   FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0x7a5)) != -EFAULT;
	}
	return raw(SYS_rt_sigprocmask, -1, word, NULL, sizeof(uint64_t)) != -EFAULT;
}

static bool
is_usable(uintptr_t address, bool for_writing)
{
	uintptr_t page = bb_round_down(address, PAGE_BYTES);
	_Atomic uintptr_t *slot = &known_pages[page / PAGE_BYTES % KNOWN_PAGES];
	uintptr_t known = atomic_load_explicit(slot, memory_order_relaxed);

	if (page != 0 && (known == (page | WRITABLE) || (known == page && !for_writing))) {
		return true;
	}
	if (!probe(address, for_writing)) {
		return false;
	}
	atomic_store_explicit(slot, page | (for_writing ? WRITABLE : 0), memory_order_relaxed);
	return true;
}

bool
memory_page_is_readable(const void *address)
{
	return is_usable((uintptr_t)address, false);
}

void
memory_forget(uintptr_t start, size_t size)
{
	for (size_t i = 0; i < KNOWN_PAGES; i++) {
		if ((atomic_load_explicit(&known_pages[i], memory_order_relaxed) & ~WRITABLE) - start <
		    size) {
			atomic_store_explicit(&known_pages[i], 0, memory_order_relaxed);
		}
	}
}

long
memory_string_length(const char *text, size_t limit)
{
	for (size_t length = 0; length < limit; length++) {
		if ((length == 0 || (uintptr_t)(text + length) % PAGE_BYTES == 0) &&
		    !memory_page_is_readable(text + length)) {
			return -EFAULT;
		}
		if (text[length] == '\0') {
			return (long)length;
		}
	}
	return (long)limit;
}

size_t
memory_usable_bytes(const void *buffer, size_t size, bool for_writing)
{
	uintptr_t start = (uintptr_t)buffer;
	uintptr_t last = start + size - 1;
	uintptr_t end = bb_round_up(start + 1, PAGE_BYTES);

	if (size == 0 || last < start || !is_usable(start, for_writing)) {
		return 0;
	}
	if (last < end || is_usable(last, for_writing)) {
		return size;
	}
	while (end < last && is_usable(end, for_writing)) {
		end += PAGE_BYTES;
	}
	return end - start;
}
