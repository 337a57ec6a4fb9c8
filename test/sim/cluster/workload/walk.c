/* The programs that run between the rounds. Their calls go into the history like any others. */
#include <stdlib.h>
#include <string.h>

#include "sim/cluster/machine/chance.h"
#include "sim/cluster/machine/trace.h"
#include "sim/cluster/site/site.h"
#include "sim/cluster/workload/plan.h"
#include "sim/cluster/workload/programs.h"

#define BALLAST "/.ballast" /* listings pass over it, as over "." and ".." */

typedef void visitor(struct client *client, const struct path *path, enum entry_type type);

/* Visits a directory's entries after all that lies below them. */
static void
walk(struct client *client, struct path path, visitor *visit)
{
	struct open_file directory = {0};

	client_call(client, (struct op){.kind = OP_OPEN, .flags = O_RDONLY | O_DIRECTORY, .path = path},
		    &directory);
	if (directory.opener == NULL) {
		return;
	}
	const struct op *listing = client_call(client, (struct op){.kind = OP_LIST}, &directory);

	client_call(client, (struct op){.kind = OP_CLOSE}, &directory);
	assert(path.depth < DEPTH_MAX);
	path.depth++;
	for (uint8_t name = 0; name < NAMES; name++) {
		path.names[path.depth - 1] = name;
		if (listing->entries[name] == ENTRY_DIRECTORY) {
			walk(client, path, visit);
		}
		if (listing->entries[name] != ENTRY_NONE) {
			visit(client, &path, listing->entries[name]);
		}
	}
}

/* Reads from `offset` to the end, and closes the file. */
static void
read_rest(struct client *client, struct open_file *file, uint64_t offset)
{
	struct op read = {.kind = OP_READ, .offset = offset, .size = TRANSFER_MAX_BYTES};

	while (client_call(client, read, file)->result == TRANSFER_MAX_BYTES) {
		read.offset += TRANSFER_MAX_BYTES;
	}
	client_call(client, (struct op){.kind = OP_CLOSE}, file);
}

static bool
open_existing(struct client *client, const struct path *path, struct open_file *file)
{
	return client_call(client, (struct op){.kind = OP_OPEN, .flags = O_RDWR, .path = *path}, file)
		       ->result == 0;
}

static void
inspect(struct client *client, const struct path *path, enum entry_type type)
{
	struct open_file file = {0};

	if (type == ENTRY_FILE && open_existing(client, path, &file)) {
		read_rest(client, &file, 0);
	}
}

void
program_inspect(struct client *client)
{
	walk(client, (struct path){0}, inspect);
}

static void
extend_and_remove(struct client *client, const struct path *path, enum entry_type type)
{
	struct open_file file = {0};

	if (type == ENTRY_FILE && open_existing(client, path, &file)) {
		uint64_t size = file.known_size;

		client_call(client,
			    (struct op){.kind = OP_TRUNCATE, .offset = size + g_plan.transfer_max_bytes},
			    &file);
		read_rest(client, &file, size);
	}
	client_call(client, (struct op){.kind = type == ENTRY_FILE ? OP_UNLINK : OP_RMDIR, .path = *path},
		    NULL);
}

void
program_remove_all(struct client *client)
{
	walk(client, (struct path){0}, extend_and_remove);
	if (g_plan.fills_a_store && bbio_unlink(client->bbio, BBIO_PATH(BALLAST)) != 0) {
		sim_fail("the file that fills a store cannot be removed");
	}
}

void
program_prepare(struct client *client)
{
	for (uint8_t name = 0; name < 2; name++) {
		client_call(client, (struct op){.kind = OP_MKDIR, .path = {1, {name}}}, NULL);
	}
}

void
program_fill(struct client *client)
{
	uint64_t spared_bytes = chance_of_any_scale(32 * BB_KIB, BB_MIB);
	uint64_t size = host_free_bytes(&g_site.hosts[0]) - spared_bytes;
	struct bbio_file file;
	ssize_t rc = bbio_open(client->bbio, BBIO_PATH(BALLAST), O_WRONLY | O_CREAT, 0666, &file, NULL);

	for (uint64_t offset = 0; offset < size && rc >= 0; offset += rc) {
		rc = bbio_pwrite(client->bbio, &file, client->buffer,
				 bb_min(size - offset, TRANSFER_MAX_BYTES), (off_t)offset);
	}
	if (rc < 0) {
		sim_fail("a store cannot be filled: %s", strerror((int)-rc));
	}
	g_history.has_ballast = true;
}
