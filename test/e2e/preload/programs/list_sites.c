/*
 * list_sites LIBRARY: prints what the patcher would replace in a C library or loader, which need not be the
 * running one. Each line is "site START SYSCALL END", in hexadecimal, or "hooked NUMBER".
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"
#include "preload/hook/call.h"
#include "preload/patch/patch.h"
#include "preload/patch/sites.h"

#define IMAGE_BYTES (64 << 20)
#define CALL_NUMBERS 512

static bool
is_hooked(long number)
{
	return call_type_of(number) != NULL;
}

static struct dl_phdr_info
load(const char *path)
{
	int fd = OK(open(path, O_RDONLY));
	char *image = mmap(NULL, IMAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
	const Elf64_Phdr *segments;

	OK(read(fd, image, 4096));
	segments = (const Elf64_Phdr *)(image + header->e_phoff);
	for (size_t i = 0; i < header->e_phnum; i++) {
		if (segments[i].p_type == PT_LOAD) {
			OK(pread(fd, image + segments[i].p_vaddr, segments[i].p_filesz,
				 segments[i].p_offset));
		}
	}
	return (struct dl_phdr_info){
		.dlpi_addr = (uintptr_t)image, .dlpi_phdr = segments, .dlpi_phnum = header->e_phnum};
}

int
main(int count, char **words)
{
	static struct site sites[PATCH_STUB_COUNT];
	struct site_list list = {.sites = sites, .capacity = PATCH_STUB_COUNT};
	struct dl_phdr_info object;
	const uint8_t *base;
	const char *failure;

	CHECK(count == 2);
	object = load(words[1]);
	base = (const uint8_t *)object.dlpi_addr;
	failure = sites_find(&object, is_hooked, &list);
	if (failure) {
		fprintf(stderr, "%s at %tx: %s\n", words[1], list.trouble - base, failure);
		return 1;
	}
	for (size_t i = 0; i < list.count; i++) {
		printf("site %tx %tx %tx\n", sites[i].start - base, sites[i].syscall - base,
		       sites[i].end - base);
	}
	for (long number = 0; number < CALL_NUMBERS; number++) {
		if (is_hooked(number)) {
			printf("hooked %lx\n", number);
		}
	}
	return 0;
}
