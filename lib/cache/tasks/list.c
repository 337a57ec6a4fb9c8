/* The task that fetches a directory's names. Each becomes an inode with its attributes and no data. */
#include "cache/tasks/list.h"

#include <stdlib.h>

#include "cache/exclusion.h"
#include "cache/state/location.h"
#include "cache/state/records.h"
#include "cache/tasks/kinds.h"
#include "proto/stage.h"

int
intake_read(struct intake *intake, struct backing_file *file)
{
	intake->listing.file = file;
	intake->listing.is_top = intake->task->node == intake->task->cache->top;
	return call_backing(intake->task, backing_file_list, &intake->listing);
}

static int
restrict_directory(struct node *directory, const struct listing *listing)
{
	struct cache *cache = directory->cache;

	if (!listing->rights.is_known || (directory->flags & (NODE_MODE_SET | NODE_GROUP_SET))) {
		return 0;
	}
	if (listing->is_top && strcmp(cache->real_path, listing->survey.path) != 0) {
		memcpy(cache->real_path, listing->survey.path, sizeof(cache->real_path));
		exclusion_announce(cache->caches->exclusion);
	}
	return node_restrict(directory, listing->rights.mode, listing->rights.gid);
}

int
intake_some(struct intake *intake, int (*each)(struct intake *intake, const struct listed *listed))
{
	const struct cache *cache = intake->task->cache;
	int rc = restrict_directory(intake->task->node, &intake->listing);

	if (rc == 0 && (cache->record.closing || cache->caches->is_stopping)) {
		return -ESTALE;
	}
	for (int count = 0; rc == 0 && intake->done < intake->listing.size; count++) {
		const struct listed *listed = (const struct listed *)(intake->listing.records + intake->done);

		rc = count < LISTED_AT_ONCE ? each(intake, listed) : -EAGAIN;
		intake->done += rc == 0 ? listed->length : 0;
	}
	return rc;
}

/* The directory keeps its times. The files that a copy or a cache has hidden there are left out. */
int
intake_adopt(struct intake *intake, const struct listed *listed)
{
	struct node *directory = intake->task->node;
	static const struct bbfs_caller superuser;
	const char *target = listed->strings + strlen(listed->strings) + 1;
	uint64_t growth = NODE_RECORD_BYTES + BBFS_CALL_BYTES + strlen(target);
	struct bbfs *fs = directory->caches->fs;
	struct bbfs_place place;
	struct bbfs_attr before;
	uint64_t ino;

	if (bbfs_look_up(fs, directory->ino, listed->strings, &place) != 0 ||
	    location_find(directory, listed->strings) != NULL || directory->is_removed ||
	    strncmp(listed->strings, BB_DRAFT_PREFIX, strlen(BB_DRAFT_PREFIX)) == 0) {
		return 0;
	}
	int rc = bbfs_getattr(fs, directory->ino, &before)
			 ?: bbfs_begin(fs, growth + 2 * BBFS_CALL_BYTES, growth);

	if (rc != 0) {
		return rc;
	}
	rc = bbfs_create(fs, &superuser, &place, listed->attr.mode, target, &ino);
	if (rc == 0 && (rc = bbfs_mirror_attr(fs, ino, &listed->attr)) != 0) {
		bbfs_remove(fs, &superuser, &place, false);
	}
	if (rc == 0) {
		struct node *node = node_add(directory->caches, directory->cache, ino, listed->attr.mode);

		node->flags = S_ISDIR(node->type) ? NODE_UNLISTED : 0;
		node->listed_by = intake->task->serial;
		node->version = version_of(&listed->st);
		node->flags |= S_ISREG(node->type) && listed->attr.nlink > 1 ? NODE_LINKED : 0;
		node->fetch_limit = node->backed_bytes = listed->attr.size;
		node->location = location_take(node, directory, listed->strings);
		node_save(node);
		bbfs_bar(fs, ino, S_ISDIR(node->type));
	}
	bbfs_mirror_attr(fs, directory->ino, &before);
	bbfs_end(fs);
	return rc;
}

int
directory_mark_listed(struct node *directory)
{
	directory->flags &= ~NODE_UNLISTED;

	int rc = node_save(directory);

	directory->flags |= rc != 0 ? NODE_UNLISTED : 0;
	bbfs_bar(directory->caches->fs, directory->ino, rc != 0);
	return rc;
}

int
run_list_task(struct cache_task *task, struct backing_file *file)
{
	struct node *directory = task->node;

	/* A refresh may have listed it meanwhile. */
	if (!(directory->flags & NODE_UNLISTED)) {
		return 0;
	}
	struct intake intake = {.task = task};
	int rc = intake_read(&intake, file);

	if (rc == 0) {
		rc = STORE_APPLY(directory->caches->store,
				 intake_some(&intake, intake_adopt) ?: directory_mark_listed(directory));
	} else if (rc == -ENOTDIR || rc == -ELOOP) {
		rc = -ESTALE;
	}
	free(intake.listing.records);
	return rc;
}
