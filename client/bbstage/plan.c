/*
 * The steps that copy a tree:
 *
 *     a directory    ENTER, LIST..., all that is in it, LEAVE
 *     a file         COPY; or if it is large BEGIN, PART..., PUBLISH
 *     a second name  LINK, once the first is done
 */
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "bbstage.h"

#define PARTS_MAX 16384

/* Something that is being copied. */
struct node {
	struct node *parent;
	char *source;
	char *destination;
	struct bb_attr attr;
	uint16_t flags; /* for its steps */
	bool is_new;	/* of a directory: its copy is */
	bool is_top;
	uint64_t awaited; /* entries and listings in a directory; parts of a file */
	int status;
	uint64_t part_bytes;
	struct bb_draft draft;
	struct inode *inode; /* if it is the first of several names */
	struct node *next;   /* among those that wait for the first */
};

/* A file with several names. Its times stand in for its device, which differs from one target to the next. */
struct inode {
	struct {
		uint64_t ino;
		uint64_t size;
		struct bb_time mtime, ctime;
	} key;
	char *copy; /* once there is one */
	bool has_failed;
	struct node *waiting;
};

static enum bb_side from, to;
static void *inodes;

static void begin(struct node *node);
static void copy_file(struct node *node);

static struct bb_step
step_for(const struct node *node, enum bb_step_kind kind, enum bb_side side)
{
	return (struct bb_step){.kind = kind,
				.side = side,
				.flags = node->flags,
				.mode = node->attr.mode & ALLPERMS,
				.part_bytes = node->part_bytes,
				.draft = node->draft,
				.times = {node->attr.atime, node->attr.mtime}};
}

/* Only a node's first failure is told. Returns whether this was one. */
static bool
fails(struct node *node, enum bb_side side, int status)
{
	if (status != 0 && node->status == 0) {
		node->status = status;
		report(side, side == from ? node->source : node->destination,
		       bb_stage_strerror(status, side));
	}
	return status != 0;
}

static void
count_bytes(const struct bb_outcome *outcome, uint64_t bytes)
{
	if (outcome->status == 0) {
		g_progress.done_bytes += bytes;
		g_progress.skipped_bytes += outcome->skipped ? bytes : 0;
	}
}

/* ---- Ending ---- */

static void on_left(struct item *item, const struct bb_outcome *outcome);

/* A directory that the user named, and that was there, keeps its own attributes. */
static void
release(struct node *directory)
{
	if (directory != NULL && --directory->awaited == 0) {
		struct bb_step step = step_for(directory, BB_STEP_LEAVE, to);

		step.flags |= directory->is_top && !directory->is_new ? BB_STEP_SYNC_ONLY : 0;
		pool_add(step, directory->destination, "", 0, on_left, directory);
	}
}

static void
end(struct node *node)
{
	release(node->parent);
	free(node->source);
	free(node->destination);
	free(node);
}

static void
on_left(struct item *item, const struct bb_outcome *outcome)
{
	fails(item->context, to, outcome->status);
	end(item->context);
}

static void on_linked(struct item *item, const struct bb_outcome *outcome);

static void
add_name(struct node *node, const struct inode *inode)
{
	if (inode->has_failed) {
		copy_file(node);
	} else {
		pool_add(step_for(node, BB_STEP_LINK, to), inode->copy, node->destination, 0, on_linked,
			 node);
	}
}

static void
end_file(struct node *node, bool skipped)
{
	struct inode *inode = node->inode;

	g_progress.done_files += node->status == 0;
	g_progress.skipped_files += node->status == 0 && skipped;
	if (inode != NULL) {
		inode->has_failed = node->status != 0;
		inode->copy = must(strdup(node->destination));
		for (struct node *other = inode->waiting; other != NULL; other = other->next) {
			add_name(other, inode);
		}
		inode->waiting = NULL;
	}
	end(node);
}

/* ---- Files ---- */

static void
on_copied(struct item *item, const struct bb_outcome *outcome)
{
	fails(item->context, outcome->side, outcome->status);
	count_bytes(outcome, item->bytes);
	end_file(item->context, outcome->skipped);
}

/* Where the destination can have no such link, the name gets a copy of its own. */
static void
on_linked(struct item *item, const struct bb_outcome *outcome)
{
	int cause = -outcome->status;

	if (cause == EXDEV || cause == EPERM || cause == EOPNOTSUPP || cause == EMLINK || cause == EACCES) {
		copy_file(item->context);
	} else {
		on_copied(item, outcome);
	}
}

static void
on_discarded(struct item *item, const struct bb_outcome *outcome)
{
	(void)outcome;
	end_file(item->context, false);
}

/* The parts that are done stay for the next run only if a target was away, which may well pass. */
static void
give_up(struct node *node)
{
	if (node->status == -EIO) {
		end_file(node, false);
	} else {
		pool_add(step_for(node, BB_STEP_DISCARD, from), node->source, node->destination, 0,
			 on_discarded, node);
	}
}

static void
on_published(struct item *item, const struct bb_outcome *outcome)
{
	if (fails(item->context, outcome->side, outcome->status)) {
		give_up(item->context);
	} else {
		end_file(item->context, false);
	}
}

static void
on_part_copied(struct item *item, const struct bb_outcome *outcome)
{
	struct node *node = item->context;

	fails(node, outcome->side, outcome->status);
	count_bytes(outcome, item->bytes);
	if (--node->awaited > 0) {
		return;
	}
	if (node->status != 0) {
		give_up(node);
	} else {
		pool_add(step_for(node, BB_STEP_PUBLISH, from), node->source, node->destination, 0,
			 on_published, node);
	}
}

static void
on_begun(struct item *item, const struct bb_outcome *outcome)
{
	struct node *node = item->context;

	if (fails(node, outcome->side, outcome->status) || outcome->skipped) {
		count_bytes(outcome, node->attr.size);
		end_file(node, outcome->skipped);
		return;
	}
	memcpy(&node->draft, outcome + 1, sizeof(node->draft));
	if (fails(node, from, node->draft.size != node->attr.size ? -BB_STAGE_ECHANGED : 0)) {
		give_up(node);
		return;
	}
	struct bb_step step = step_for(node, BB_STEP_PART, from);

	for (; step.offset < node->attr.size; step.offset += node->part_bytes, node->awaited++) {
		pool_add(step, node->source, node->destination,
			 bb_min(node->part_bytes, node->attr.size - step.offset), on_part_copied, node);
	}
}

static void
copy_file(struct node *node)
{
	uint64_t size = node->attr.size;

	g_progress.bytes += size;
	if (size <= g_settings.part_bytes) {
		pool_add(step_for(node, BB_STEP_COPY, from), node->source, node->destination, size, on_copied,
			 node);
	} else {
		node->part_bytes = bb_max(g_settings.part_bytes, bb_round_up(size / PARTS_MAX, BB_MIB));
		pool_add(step_for(node, BB_STEP_BEGIN, from), node->source, node->destination, 0, on_begun,
			 node);
	}
}

static int
compare_inodes(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(((struct inode *)NULL)->key));
}

static void
copy_shared_file(struct node *node)
{
	struct inode *own = must(calloc(1, sizeof(*own)));

	own->key = (typeof(own->key)){node->attr.ino, node->attr.size, node->attr.mtime, node->attr.ctime};

	struct inode *inode = *(struct inode **)must(tsearch(own, &inodes, compare_inodes));

	if (inode == own) {
		node->inode = inode;
		copy_file(node);
		return;
	}
	free(own);
	if (inode->copy != NULL) {
		add_name(node, inode);
	} else {
		node->next = inode->waiting;
		inode->waiting = node;
	}
}

/* ---- Directories ---- */

static void
add_child(struct node *directory, const struct bb_listed *listed)
{
	struct node *node = must(malloc(sizeof(*node)));

	*node = (struct node){.parent = directory,
			      .source = join_path(directory->source, listed->name),
			      .destination = join_path(directory->destination, listed->name),
			      .attr = listed->attr,
			      .flags = directory->is_new ? BB_STEP_FRESH : 0};
	directory->awaited++;
	if (fails(node, from, listed->status)) {
		end(node);
	} else {
		begin(node);
	}
}

static void
on_listed(struct item *item, const struct bb_outcome *outcome)
{
	struct node *directory = item->context;
	const struct bb_listed *listed;

	for (size_t at = sizeof(*outcome); at + sizeof(*listed) < outcome->length; at += listed->length) {
		listed = (const struct bb_listed *)((const char *)outcome + at);
		add_child(directory, listed);
	}
	if (fails(directory, from, outcome->status) || outcome->skipped) {
		release(directory);
		return;
	}
	struct bb_step step = step_for(directory, BB_STEP_LIST, from);

	step.offset = outcome->value;
	pool_add(step, directory->source, "", 0, on_listed, directory);
}

static void
on_entered(struct item *item, const struct bb_outcome *outcome)
{
	struct node *directory = item->context;

	if (fails(directory, to, outcome->status)) {
		end(directory);
		return;
	}
	directory->is_new = !outcome->skipped;
	directory->awaited = 1;
	pool_add(step_for(directory, BB_STEP_LIST, from), directory->source, "", 0, on_listed, directory);
}

static void
begin(struct node *node)
{
	uint32_t mode = node->attr.mode;
	bool is_special = !S_ISDIR(mode) && !S_ISREG(mode) && !S_ISLNK(mode);

	if (fails(node, from, strlen(node->source) >= BB_PATH_MAX ? -ENAMETOOLONG : 0) ||
	    fails(node, to, strlen(node->destination) >= BB_PATH_MAX ? -ENAMETOOLONG : 0) ||
	    fails(node, from, is_special ? -BB_STAGE_ESPECIAL : 0)) {
		end(node);
		return;
	}
	g_progress.files += !S_ISDIR(mode);
	if (S_ISDIR(mode)) {
		pool_add(step_for(node, BB_STEP_ENTER, to), node->destination, "", 0, on_entered, node);
	} else if (S_ISLNK(mode)) {
		pool_add(step_for(node, BB_STEP_SYMLINK, from), node->source, node->destination, 0, on_copied,
			 node);
	} else if (node->attr.nlink > 1) {
		copy_shared_file(node);
	} else {
		copy_file(node);
	}
}

/* ---- The top ---- */

static int
describe(enum bb_side side, const char *path, struct bb_attr *attr)
{
	const struct bb_outcome *outcome =
		pool_do((struct bb_step){.kind = BB_STEP_DESCRIBE, .side = side}, path, "");

	*attr = ((const struct bb_listed *)(outcome + 1))->attr;
	return outcome->status;
}

char *
backing_spelling(const char *path)
{
	char *head = must(strdup(path));
	char *real = NULL;
	struct bb_attr attr;
	int status = describe(BB_SIDE_BACKING, path, &attr);

	while ((status == -EXDEV || status == -BB_STAGE_EOUTSIDE) && head[0] != '\0' &&
	       (real = realpath(head, NULL)) == NULL) {
		*strrchr(head, '/') = '\0';
	}
	const char *rest = path + strlen(head);
	char *other = real != NULL && *rest != '\0' ? join_path(real, rest + 1) : real;

	status = other == NULL || strlen(other) >= BB_PATH_MAX ? -EXDEV
							       : describe(BB_SIDE_BACKING, other, &attr);
	if (other != real) {
		free(real);
	}
	free(head);
	if (status == -EXDEV || status == -BB_STAGE_EOUTSIDE) {
		free(other);
		return must(strdup(path));
	}
	return other;
}

static char *
parent_of(const char *path)
{
	return must(strndup(path, bb_max(strrchr(path, '/') - path, 1)));
}

static int
make_parent(const char *parent)
{
	const struct bb_step step = {.kind = BB_STEP_ENTER,
				     .side = to,
				     .flags = BB_STEP_FOLLOW | BB_STEP_PARENTS,
				     .mode = g_settings.directory_mode};

	return pool_do(step, parent, "")->status;
}

/* Finds the source, and the destination's place. Returns false if either is not to be had. */
static bool
prepare(struct node *top, bool into, char **parent)
{
	struct bb_attr attr;

	if (fails(top, from, describe(from, top->source, &top->attr))) {
		return false;
	}
	int status = describe(to, top->destination, &attr);

	if (fails(top, to, status == -ENOENT ? 0 : status)) {
		return false;
	}
	if (!S_ISDIR(top->attr.mode) && (into || (status == 0 && S_ISDIR(attr.mode)))) {
		*parent = top->destination;
		top->destination = join_path(*parent, strrchr(top->source, '/') + 1);
	} else if (status != 0 || !S_ISDIR(top->attr.mode)) {
		*parent = parent_of(top->destination);
	}
	return !fails(top, to, status != 0 ? make_parent(*parent) : 0);
}

int
command_copy(enum bb_side side, const char *source, const char *destination, bool into)
{
	struct node *top = must(malloc(sizeof(*top)));
	char *parent = NULL;

	from = side;
	to = side == BB_SIDE_BACKING ? BB_SIDE_BUFFER : BB_SIDE_BACKING;
	*top = (struct node){.source = must(strdup(source)),
			     .destination = must(strdup(destination)),
			     .flags = BB_STEP_FOLLOW,
			     .is_top = true};
	progress_start();
	if (!prepare(top, into, &parent)) {
		end(top);
		free(parent);
		return EXIT_FAILURE;
	}
	begin(top);
	pool_finish();

	const struct bb_step sync = {.kind = BB_STEP_LEAVE, .side = to, .flags = BB_STEP_SYNC_ONLY};
	int status = parent != NULL && to == BB_SIDE_BACKING ? pool_do(sync, parent, "")->status : 0;

	if (status != 0) {
		report(to, parent, bb_stage_strerror(status, to));
	}
	free(parent);
	progress_summarise(side == BB_SIDE_BACKING ? "staged in" : "staged out");
	return g_progress.failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
