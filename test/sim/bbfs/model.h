/* What a small tree of files should hold, kept in the plainest way and with none of the store's code. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MODEL_NODES 24
#define MODEL_NAMES 5 /* in each directory, "a" to "e" */
#define MODEL_TOP 1   /* node 0 stands for none */
#define MODEL_FILE_MAX (96 * 4096)

struct node {
	uint64_t ino; /* 0 if it is not in use */
	uint32_t mode;
	bool held;
	uint8_t children[MODEL_NAMES];
	uint32_t xattr_size; /* 0 for none */
	uint8_t xattr_byte;
};

struct tree {
	struct node nodes[MODEL_NODES];
};

struct content {
	uint64_t size;
	uint64_t blocks_elsewhere;
	uint64_t note; /* a private attribute; 0 for none */
	bool written[MODEL_FILE_MAX / 4096];
	uint8_t bytes[MODEL_FILE_MAX];
};

enum action_kind {
	CREATE,
	LINK,
	UNLINK,
	RMDIR,
	RENAME,
	EXCHANGE,
	CHMOD,
	SET_XATTR,
	WRITE, /* the first that acts on contents */
	APPEND,
	TRUNCATE, /* with a seed, it leaves that as the note */
	FILL,
	EVICT, /* these three take effect at once, and leave a note in the same change */
	SHED,
	WROTE_ELSEWHERE,
	READ,
};

struct action {
	enum action_kind kind;
	uint8_t directory, name;
	uint8_t to_directory, to_name;
	uint8_t node; /* the one to act on, or to create */
	uint32_t mode;
	uint64_t ino;
	uint64_t offset, length;
	uint64_t seed; /* of the data */
};

/* Returns what the call should, and changes nothing unless that is 0. */
int model_change_tree(struct tree *tree, const struct action *action);
void model_change_content(struct content *content, const struct action *action);
void model_data(const struct action *action, uint8_t *bytes);
uint64_t model_blocks(const struct content *content);
uint32_t model_nlink(const struct tree *tree, uint8_t node);

/* Forgets the nodes that are neither named nor held. */
void model_collect(struct tree *tree);
