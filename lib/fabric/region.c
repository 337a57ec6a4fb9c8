/* Registered memory, as the provider's mr_mode wants it. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "fabric/internal.h"
#include "util/random.h"

struct fabric_region {
	struct fabric_domain *domain;
	LIST_ENTRY(fabric_region) link;
	void *memory;
	size_t size;
	enum fabric_access access;
	/* With FI_MR_ENDPOINT, one for each endpoint that has used it. Otherwise only the first. */
	struct fid_mr *registrations[FABRIC_SLOTS];
};

static bool
has_mode(const struct fabric_domain *domain, int mode)
{
	return domain->info->domain_attr->mr_mode & mode;
}

static uint64_t
draw_key(struct fabric_domain *domain)
{
	size_t key_bytes = domain->info->domain_attr->mr_key_size;
	uint64_t key = bb_random(&domain->key_state);

	return key_bytes > 0 && key_bytes < sizeof(key) ? key >> 8 * (sizeof(key) - key_bytes) : key;
}

static void
unregister(struct fabric_region *region, unsigned slot)
{
	if (region->registrations[slot] != NULL) {
		fi_close(&region->registrations[slot]->fid);
		region->registrations[slot] = NULL;
	}
}

static int
register_in(struct fabric_region *region, unsigned slot)
{
	static const uint64_t rights[] = {
		[FABRIC_LOCAL] = FI_SEND | FI_RECV | FI_READ | FI_WRITE,
		[FABRIC_REMOTE_READ] = FI_REMOTE_READ,
		[FABRIC_REMOTE_WRITE] = FI_REMOTE_WRITE,
	};
	struct fabric_domain *domain = region->domain;
	struct fid_mr *mr = NULL;
	int rc = fi_mr_reg(domain->domain, region->memory, region->size, rights[region->access], 0,
			   draw_key(domain), 0, &mr, NULL);

	if (rc != 0) {
		return rc == -FI_EFAULT ? -EFAULT : -ENOMEM;
	}
	region->registrations[slot] = mr;
	if (has_mode(domain, FI_MR_ENDPOINT) &&
	    (domain->transport->open_endpoint(domain, slot) ?: fi_mr_bind(mr, &domain->endpoints[slot]->fid, 0)
						     ?: fi_mr_enable(mr)) != 0) {
		unregister(region, slot);
		return -ENOMEM;
	}
	return 0;
}

int
fabric_register(struct fabric_domain *domain, void *memory, size_t size, enum fabric_access access,
		struct fabric_region **result, struct fabric_remote *remote)
{
	*result = NULL;
	if (access == FABRIC_LOCAL && !has_mode(domain, FI_MR_LOCAL)) {
		return 0;
	}
	struct fabric_region *region = malloc(sizeof(*region));

	if (region == NULL) {
		return -ENOMEM;
	}
	*region = (struct fabric_region){.domain = domain, .memory = memory, .size = size, .access = access};

	int rc = access == FABRIC_LOCAL && has_mode(domain, FI_MR_ENDPOINT)
			 ? 0
			 : register_in(region, FABRIC_INBOX);

	if (rc != 0) {
		free(region);
		return rc;
	}
	if (access != FABRIC_LOCAL) {
		remote->address = has_mode(domain, FI_MR_VIRT_ADDR) ? (uintptr_t)memory : 0;
		remote->key = fi_mr_key(region->registrations[FABRIC_INBOX]);
		domain->exposed_regions++;
	}
	LIST_INSERT_HEAD(&domain->regions, region, link);
	*result = region;
	return 0;
}

void
fabric_deregister(struct fabric_region *region)
{
	if (region == NULL) {
		return;
	}
	for (unsigned slot = 0; slot < FABRIC_SLOTS; slot++) {
		unregister(region, slot);
	}
	region->domain->exposed_regions -= region->access != FABRIC_LOCAL;
	LIST_REMOVE(region, link);
	free(region);
}

int
fabric_region_descriptor(struct fabric_region *region, unsigned slot, void **descriptor)
{
	*descriptor = NULL;
	if (region == NULL) {
		return 0;
	}
	slot = has_mode(region->domain, FI_MR_ENDPOINT) ? slot : 0;

	int rc = region->registrations[slot] != NULL ? 0 : register_in(region, slot);

	if (rc == 0) {
		*descriptor = fi_mr_desc(region->registrations[slot]);
	}
	return rc;
}

void
fabric_regions_unbind(struct fabric_domain *domain, unsigned slot)
{
	struct fabric_region *region;

	if (has_mode(domain, FI_MR_ENDPOINT)) {
		LIST_FOREACH(region, &domain->regions, link) {
			unregister(region, slot);
		}
	}
}

int
fabric_memory_map(struct fabric_domain *domain, size_t size, struct fabric_memory *memory)
{
	*memory = (struct fabric_memory){
		.bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
		.size = size,
	};
	if (memory->bytes == MAP_FAILED) {
		return -ENOMEM;
	}
	madvise(memory->bytes, size, MADV_NOHUGEPAGE);

	int rc = fabric_register(domain, memory->bytes, size, FABRIC_LOCAL, &memory->region, NULL);

	if (rc != 0) {
		munmap(memory->bytes, size);
	}
	return rc;
}

void
fabric_memory_unmap(struct fabric_memory *memory)
{
	fabric_deregister(memory->region);
	munmap(memory->bytes, memory->size);
}

struct fabric_transfer *
fabric_buffer_get(struct fabric_domain *domain, struct fabric_transfers *spares, enum fabric_action action)
{
	struct fabric_transfer *spare = TAILQ_FIRST(spares);

	if (spare != NULL) {
		TAILQ_REMOVE(spares, spare, link);
		return spare;
	}
	struct fabric_buffer *buffer = calloc(1, sizeof(*buffer));

	if (buffer == NULL || fabric_memory_map(domain, domain->transport->header_bytes + FABRIC_MESSAGE_MAX,
						&buffer->memory) != 0) {
		free(buffer);
		return NULL;
	}
	buffer->domain = domain;
	buffer->transfer = (struct fabric_transfer){
		.action = action,
		.region = buffer->memory.region,
		.local = buffer->memory.bytes,
	};
	SLIST_INSERT_HEAD(&domain->buffers, buffer, link);
	return &buffer->transfer;
}

void
fabric_buffers_free(struct fabric_domain *domain)
{
	for (struct fabric_buffer *buffer; (buffer = SLIST_FIRST(&domain->buffers)) != NULL;) {
		SLIST_REMOVE_HEAD(&domain->buffers, link);
		fabric_memory_unmap(&buffer->memory);
		free(buffer);
	}
}
