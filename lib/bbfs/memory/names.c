/*
 * Finds an entry by its directory and name. The hash is keyed, so that nobody can choose names that collide,
 * and the table grows by one bucket at a time (linear hashing), so that no insertion is slow.
 */
#include <sodium/crypto_shorthash.h>

#include "bbfs/store.h"

#define PAGE_BUCKETS 4096

static uint32_t
hash_of(const struct names *names, const struct inode *parent, const char *name, size_t size)
{
	unsigned char text[sizeof(uint64_t) + BBFS_NAME_MAX];
	uint64_t hash;

	memcpy(text, &parent->state.ino, sizeof(uint64_t));
	memcpy(text + sizeof(uint64_t), name, size);
	crypto_shorthash((unsigned char *)&hash, text, sizeof(uint64_t) + size, names->key);
	return (uint32_t)hash;
}

static struct entry **
bucket_at(const struct names *names, uint64_t index)
{
	return &names->pages[index / PAGE_BUCKETS][index % PAGE_BUCKETS];
}

/* The largest power of two that is no more than the number of buckets. */
static uint64_t
round_size(const struct names *names)
{
	return UINT64_C(1) << (63 - __builtin_clzll(names->bucket_count));
}

static struct entry **
bucket_for(const struct names *names, uint32_t hash)
{
	uint64_t index = hash & (2 * round_size(names) - 1);

	return bucket_at(names, index < names->bucket_count ? index : index - round_size(names));
}

static void
add_page(struct names *names)
{
	uint64_t page = names->bucket_count / PAGE_BUCKETS;

	names->pages = bbfs_must(reallocarray(names->pages, page + 1, sizeof(*names->pages)));
	names->pages[page] = bbfs_must(calloc(PAGE_BUCKETS, sizeof(struct entry *)));
}

static void
push(struct names *names, struct entry *entry)
{
	struct entry **bucket = bucket_for(names, entry->hash);

	entry->next_hashed = *bucket;
	*bucket = entry;
}

static void
split_a_bucket(struct names *names)
{
	if (names->bucket_count % PAGE_BUCKETS == 0) {
		add_page(names);
	}
	struct entry **bucket = bucket_at(names, names->bucket_count - round_size(names));
	struct entry *entry = *bucket;

	*bucket = NULL;
	names->bucket_count++;
	for (struct entry *next; entry != NULL; entry = next) {
		next = entry->next_hashed;
		push(names, entry);
	}
}

void
bbfs_names_init(struct bbfs *fs)
{
	add_page(&fs->names);
	fs->names.bucket_count = PAGE_BUCKETS;
	fs->env.random(fs->env.context, fs->names.key, sizeof(fs->names.key));
}

void
bbfs_names_destroy(struct names *names)
{
	for (uint64_t page = 0; page * PAGE_BUCKETS < names->bucket_count; page++) {
		free(names->pages[page]);
	}
	free(names->pages);
}

struct entry *
bbfs_names_find(const struct names *names, const struct inode *parent, const char *name, size_t size)
{
	uint32_t hash = hash_of(names, parent, name, size);
	struct entry *entry = *bucket_for(names, hash);

	while (entry != NULL && (entry->hash != hash || entry->parent != parent || entry->name_size != size ||
				 memcmp(entry->name, name, size) != 0)) {
		entry = entry->next_hashed;
	}
	return entry;
}

void
bbfs_names_add(struct names *names, struct entry *entry)
{
	entry->hash = hash_of(names, entry->parent, entry->name, entry->name_size);
	push(names, entry);
	if (++names->count > names->bucket_count) {
		split_a_bucket(names);
	}
}

void
bbfs_names_remove(struct names *names, struct entry *entry)
{
	struct entry **link = bucket_for(names, entry->hash);

	while (*link != entry) {
		link = &(*link)->next_hashed;
	}
	*link = entry->next_hashed;
	names->count--;
}
