/*
 * Most sites are `mov $number,%eax; syscall`, and the jump takes the place of the first. Any other 0F 05 is
 * checked by decoding its function from the start, which the unwinder's index gives: the bytes may be part of
 * another instruction, and a jump may lead to the instructions around them.
 */
#include "sites.h"

#include <emmintrin.h>
#include <string.h>

#include "decode.h"
#include "number.h"

#define RUN_UP_BYTES 64
#define FUNCTION_MAX_BYTES (128 * 1024)

/* .eh_frame_hdr, as every linker writes it. Offsets count from its first byte. */
struct function_index {
	uint8_t version;
	uint8_t encodings[3];
	int32_t frames;
	uint32_t count;
	struct {
		int32_t start;
		int32_t description;
	} entries[];
};

static const uint8_t INDEX_ENCODINGS[] = {0x1b, 0x03, 0x3b};

struct function {
	const uint8_t *start;
	const uint8_t *end;
	const uint8_t *decoded; /* how far it has been read */
	uint8_t starts[FUNCTION_MAX_BYTES / 8];
	uint8_t targets[FUNCTION_MAX_BYTES / 8];
};

struct search {
	const struct function_index *index;
	bool (*wanted)(long number);
	struct site_list *list;
	struct function function;
};

static void
mark(const struct function *function, uint8_t *bits, const uint8_t *at)
{
	if (at >= function->start && at < function->end) {
		bits[(at - function->start) / 8] |= 1 << (at - function->start) % 8;
	}
}

static bool
is_marked(const struct function *function, const uint8_t *bits, const uint8_t *at)
{
	return at < function->end && bits[(at - function->start) / 8] & 1 << (at - function->start) % 8;
}

/* A function is taken to reach the next one, since the description of clone() ends before its call. */
static bool
find_function(const struct function_index *index, const uint8_t *at, struct function *function)
{
	const uint8_t *base = (const uint8_t *)index;
	uint32_t low = 0;
	uint32_t high = index->count;
	uint32_t last_bytes;

	while (low < high) {
		uint32_t middle = (low + high) / 2;

		if (base + index->entries[middle].start <= at) {
			low = middle + 1;
		} else {
			high = middle;
		}
	}
	if (low == 0) {
		return false;
	}
	function->start = function->decoded = base + index->entries[low - 1].start;
	if (low < index->count) {
		function->end = base + index->entries[low].start;
	} else {
		memcpy(&last_bytes, base + index->entries[low - 1].description + 12, sizeof(last_bytes));
		function->end = function->start + last_bytes;
	}
	return at < function->end;
}

static bool
decode_until(struct function *function, const uint8_t *limit)
{
	struct instruction instruction;

	if (function->end - function->start > FUNCTION_MAX_BYTES) {
		return false;
	}
	if (function->decoded == function->start) {
		memset(function->starts, 0, (function->end - function->start + 7) / 8);
		memset(function->targets, 0, (function->end - function->start + 7) / 8);
	}
	while (function->decoded < limit) {
		if (!decode_instruction(function->decoded, &instruction)) {
			return false;
		}
		mark(function, function->starts, function->decoded);
		mark(function, function->targets, instruction.target);
		function->decoded += instruction.length;
	}
	return true;
}

/* The length of the instruction, or 0 if it cannot run elsewhere. */
static unsigned
movable_length(const uint8_t *at)
{
	struct instruction instruction;

	if (!decode_instruction(at, &instruction)) {
		return 0;
	}
	return instruction.kind == INSTRUCTION_PLAIN || instruction.kind == INSTRUCTION_BRANCH
		       ? instruction.length
		       : 0;
}

/* `floor` is the end of the site before. */
static bool
find_room(const struct function *function, const uint8_t *floor, struct site *site)
{
	site->start = site->end = site->syscall;
	while (site->end - site->start < SITE_JUMP_BYTES && site->start > function->start &&
	       !is_marked(function, function->targets, site->start)) {
		const uint8_t *previous = site->start - 1;

		while (!is_marked(function, function->starts, previous)) {
			previous--;
		}
		if (previous < floor || !movable_length(previous)) {
			break;
		}
		site->start = previous;
	}
	if (site->end - site->start < SITE_JUMP_BYTES) {
		site->end += SITE_SYSCALL_BYTES;
	}
	while (site->end - site->start < SITE_JUMP_BYTES) {
		if (site->end >= function->end || is_marked(function, function->targets, site->end) ||
		    !movable_length(site->end)) {
			return false;
		}
		site->end += movable_length(site->end);
	}
	return true;
}

/*
 * Spares the decoding of a long function. One of any fifteen bytes in a row starts an instruction, so bytes
 * that no walk from those arrives at do not.
 */
static bool
may_start_instruction(const uint8_t *at, const uint8_t *function)
{
	uint64_t starts = (1 << LONGEST_INSTRUCTION) - 1;
	struct instruction instruction;

	if (at - function < RUN_UP_BYTES) {
		return true;
	}
	for (const uint8_t *from = at - RUN_UP_BYTES; from < at; from++, starts >>= 1) {
		if (starts & 1 && decode_instruction(from, &instruction)) {
			starts |= 1 << instruction.length;
		}
	}
	return starts & 1 || starts == 0;
}

/* Sets `site->start` to NULL if the bytes turn out to be part of another instruction. */
static const char *
examine_function(struct search *search, struct site *site)
{
	struct function *function = &search->function;
	const struct site_list *list = search->list;
	const uint8_t *at = site->syscall;
	const uint8_t *floor = NULL;

	if (!decode_until(function, at + 1)) {
		return "an instruction is unknown";
	}
	if (!is_marked(function, function->starts, at)) {
		site->start = NULL;
		return NULL;
	}
	if (!decode_until(function, function->end)) {
		return "an instruction is unknown";
	}
	if (list->count > 0 && list->sites[list->count - 1].syscall < at) {
		floor = list->sites[list->count - 1].end;
	}
	return find_room(function, floor, site) ? NULL : "a system call has no room for a jump";
}

static const char *
consider(struct search *search, const uint8_t *at)
{
	struct site_list *list = search->list;
	struct site site = {at - SITE_JUMP_BYTES, at, at};
	const char *failure = NULL;
	long number = number_loaded_just_before(at);

	if (number < 0) {
		if (at >= search->function.end && !find_function(search->index, at, &search->function)) {
			return NULL;
		}
		number = number_loaded_earlier(at, search->function.start);
		if (number < 0 && !may_start_instruction(at, search->function.start)) {
			return NULL;
		}
		if (number < 0 || search->wanted(number)) {
			failure = examine_function(search, &site);
		}
	}
	list->trouble = at;
	if (failure || !site.start || (number >= 0 && !search->wanted(number))) {
		return failure;
	}
	if (list->count == list->capacity) {
		return "there are too many system calls";
	}
	list->sites[list->count++] = site;
	return NULL;
}

static __m128i
match_16(const uint8_t *at)
{
	return _mm_and_si128(_mm_cmpeq_epi8(_mm_loadu_si128((const __m128i *)at), _mm_set1_epi8(0x0f)),
			     _mm_cmpeq_epi8(_mm_loadu_si128((const __m128i *)(at + 1)), _mm_set1_epi8(0x05)));
}

/*
 * The next 0F 05, or NULL. Every process pays for this pass over its C library, so it takes 64 bytes a step.
 */
static const uint8_t *
next_candidate(const uint8_t *at, const uint8_t *end)
{
	while (end - at > 64 &&
	       !_mm_movemask_epi8(_mm_or_si128(_mm_or_si128(match_16(at), match_16(at + 16)),
					       _mm_or_si128(match_16(at + 32), match_16(at + 48))))) {
		at += 64;
	}
	for (; end - at > 16; at += 16) {
		unsigned matches = _mm_movemask_epi8(match_16(at));

		if (matches) {
			return at + __builtin_ctz(matches);
		}
	}
	for (; end - at >= SITE_SYSCALL_BYTES; at++) {
		if (at[0] == 0x0f && at[1] == 0x05) {
			return at;
		}
	}
	return NULL;
}

static const char *
search_segment(struct search *search, const uint8_t *start, size_t size)
{
	const char *failure = NULL;

	for (const uint8_t *at = start; !failure && (at = next_candidate(at, start + size)); at++) {
		failure = consider(search, at);
	}
	return failure;
}

const char *
sites_find(const struct dl_phdr_info *object, bool (*wanted)(long number), struct site_list *list)
{
	const ElfW(Phdr) *end = object->dlpi_phdr + object->dlpi_phnum;
	const char *failure = NULL;
	struct search search; /* not cleared: most of it is never touched */

	search.index = NULL;
	search.wanted = wanted;
	search.list = list;
	search.function.end = NULL;
	list->trouble = (const uint8_t *)object->dlpi_addr;
	for (const ElfW(Phdr) *header = object->dlpi_phdr; header < end; header++) {
		if (header->p_type == PT_GNU_EH_FRAME) {
			search.index = (const struct function_index *)(object->dlpi_addr + header->p_vaddr);
		}
	}
	if (!search.index || search.index->version != 1 ||
	    memcmp(search.index->encodings, INDEX_ENCODINGS, sizeof(INDEX_ENCODINGS)) != 0) {
		return "it has no index of its functions";
	}
	for (const ElfW(Phdr) *header = object->dlpi_phdr; header < end && !failure; header++) {
		if (header->p_type == PT_LOAD && header->p_flags & PF_X) {
			failure = search_segment(&search,
						 (const uint8_t *)(object->dlpi_addr + header->p_vaddr),
						 header->p_filesz);
		}
	}
	return failure;
}
