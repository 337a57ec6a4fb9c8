/*
 * The random workload. It uses few names and a short stretch of each file, so that the clients' calls *
 * collide.
 */
#include <stdio.h>

#include "sim/cluster/machine/chance.h"
#include "sim/cluster/model/pattern.h"
#include "sim/cluster/workload/plan.h"
#include "sim/cluster/workload/programs.h"

#define DIRECTORY_NAMES 2 /* "d" and "e", as a rule; files are "f" and "g" */
#define BLOCK_BYTES 4096
#define STRIPE_BYTES (64 * BB_KIB)
#define LOCK_UNITS 4

/* ---- Arguments ---- */

static struct path
draw_path(bool is_directory)
{
	struct path path = {.depth = chance_one_in(4) ? chance_between(1, g_plan.depth_max)
						      : g_plan.depth_max};

	if (is_directory || path.depth == 3) {
		path.depth = chance_between(1, is_directory ? bb_min(path.depth, 2) : 3);
	}
	for (unsigned i = 0; i < path.depth; i++) {
		path.names[i] = chance_one_in(3);
	}
	if (is_directory == chance_one_in(16)) {
		path.names[path.depth - 1] = DIRECTORY_NAMES + chance_below(g_plan.file_names);
	}
	return path;
}

/* Often right on the edge of a block or a stripe, or a word from it. */
static uint64_t
draw_bytes(uint64_t most)
{
	static const uint64_t units[] = {WORD_BYTES, WORD_BYTES, BLOCK_BYTES, STRIPE_BYTES};
	uint64_t unit = units[chance_below(BB_COUNT_OF(units))];
	uint64_t bytes = chance_one_in(2) ? chance_below(most) : chance_of_any_scale(WORD_BYTES, most);

	bytes = bb_round_down(bytes, unit < most ? unit : WORD_BYTES);
	return bytes + (chance_one_in(4) ? WORD_BYTES : 0);
}

static uint64_t
draw_size(void)
{
	return bb_max(draw_bytes(g_plan.transfer_max_bytes), WORD_BYTES);
}

static uint64_t
draw_offset(const struct open_file *file)
{
	if (chance_one_in(4)) {
		return file->known_size;
	}
	if (g_plan.reaches_far && chance_one_in(6)) {
		return chance_between(1, 2) * BB_MIB - STRIPE_BYTES + draw_bytes(2 * STRIPE_BYTES);
	}
	return draw_bytes(chance_one_in(2) ? 2 * g_plan.transfer_max_bytes
					   : file->known_size + 2 * WORD_BYTES);
}

/* ---- Calls ---- */

static void
open_file(struct client *client, struct open_file *file)
{
	static const int flags[] = {0,	     O_CREAT,	       O_CREAT,		 O_CREAT,
				    O_CREAT, O_CREAT | O_EXCL, O_CREAT | O_TRUNC};
	struct op op = {.kind = OP_OPEN, .path = draw_path(false)};

	op.flags = O_RDWR | (client->has_names_in_doubt ? 0 : flags[chance_below(BB_COUNT_OF(flags))]);
	if (file->opener != NULL) {
		client_call(client, (struct op){.kind = OP_CLOSE}, file);
	}
	client_call(client, op, file);
}

static void
list_directory(struct client *client)
{
	struct op op = {.kind = OP_OPEN, .flags = O_RDONLY | O_DIRECTORY, .path = draw_path(true)};
	struct open_file directory = {0};

	op.path.depth -= chance_one_in(3);
	if (client_call(client, op, &directory)->result == 0) {
		client_call(client, (struct op){.kind = OP_LIST}, &directory);
		client_call(client, (struct op){.kind = OP_CLOSE}, &directory);
	}
}

static void
call_on_path(struct client *client, enum op_kind kind)
{
	bool is_directory = kind == OP_MKDIR || kind == OP_RMDIR || (kind != OP_UNLINK && chance_one_in(3));
	struct op op = {.kind = kind, .path = draw_path(is_directory)};

	/* Each change that is in doubt doubles the orders that the model has to try. */
	if (client->has_names_in_doubt) {
		op.kind = OP_STAT;
	}
	if (op.kind == OP_RENAME || op.kind == OP_LINK) {
		op.new_path = draw_path(is_directory);
		op.flags = op.kind == OP_RENAME && chance_one_in(4) ? RENAME_NOREPLACE : 0;
	}
	client_call(client, op, NULL);
}

static struct op
draw_lock(void)
{
	struct op op = {.kind = OP_LOCK, .size = LOCK_UNITS};

	op.flags = chance_one_in(4) ? F_RDLCK : F_WRLCK;
	op.is_flock = chance_one_in(4);
	if (!op.is_flock && chance_one_in(2)) {
		op.offset = chance_below(LOCK_UNITS);
		op.size = chance_between(1, LOCK_UNITS - op.offset);
	}
	return op;
}

static void
call_on_file(struct client *client, enum op_kind kind, struct open_file *file)
{
	struct op op = {.kind = kind};

	if (kind == OP_LOCK || kind == OP_UNLOCK) {
		if (file->has_lock_in_doubt) {
			op.kind = OP_CLOSE;
		} else if (file->lock == NULL) {
			op = draw_lock();
		} else if (kind == OP_LOCK) {
			return;
		}
	}
	if (kind == OP_READ || kind == OP_WRITE || kind == OP_TRUNCATE || kind == OP_ALLOCATE) {
		op.offset = draw_offset(file);
	}
	if (kind == OP_READ || kind == OP_WRITE || kind == OP_APPEND) {
		op.size = draw_size();
	}
	client_call(client, op, file);
}

void
program_random(struct client *client)
{
	client->has_names_in_doubt = false;
	for (unsigned i = 0; i < g_plan.ops_per_round; i++) {
		enum op_kind kind = chance_weighted(g_plan.op_weights, OP_KINDS);
		struct open_file *file = &client->files[chance_one_in(3) ? chance_below(CLIENT_FILES) : 0];

		fiber_sleep(&client->loop->env, chance_of_any_scale(MICROSECONDS(1), g_plan.thought_max_ns));
		if (kind == OP_LIST) {
			list_directory(client);
		} else if (kind != OP_OPEN && kind <= OP_STAT) {
			call_on_path(client, kind);
		} else if (kind == OP_OPEN || file->opener == NULL) {
			open_file(client, file);
		} else {
			call_on_file(client, kind, file);
		}
	}
}

void
program_close_files(struct client *client)
{
	for (struct open_file *file = client->files; file < client->files + CLIENT_FILES; file++) {
		if (file->opener != NULL) {
			client_call(client, (struct op){.kind = OP_CLOSE}, file);
		}
	}
}
