/*
 * The fio engine. Each fio job has a client and a queue of its own, used by that job's thread alone.
 * engine.c moves data, files.c opens and lays out files, and options.c turns fio's options into a client.
 * Functions that fio calls follow its conventions: 0, or a positive number after the error has been recorded.
 */
#pragma once

#include <fio.h>

#include "bbio.h"

#define ENGINE_MAX_SETTINGS 64

/* What fio keeps in td->eo. */
struct engine_options {
	struct thread_data *td;		   /* fio puts it here */
	char *values[ENGINE_MAX_SETTINGS]; /* by the index of bbio_setting(); NULL if not given */
};

extern struct fio_option engine_option_table[ENGINE_MAX_SETTINGS + 1];

struct engine_client {
	struct bbio_options options;
	struct bbio *bbio;
};

/* On failure `client->bbio` is NULL. */
int engine_connect(struct thread_data *td, struct engine_client *client);
void engine_disconnect(struct engine_client *client);

/* What fio keeps in td->io_ops_data while the job runs. */
struct engine_job {
	struct bbio_queue *queue;
	struct bbio_io **reaped; /* [given, ready) are finished, and fio has yet to hear of them */
	unsigned ready;
	unsigned given;
	unsigned first_event; /* where the events of the latest getevents begin */
	unsigned unsent;
	uint64_t unsent_bytes;
	bool fsync_on_close;
	struct engine_client client;
};

int engine_find_sizes(struct thread_data *td);
int engine_lay_out(struct thread_data *td, struct fio_file *f);
int engine_open_file(struct thread_data *td, struct fio_file *f);
int engine_close_file(struct thread_data *td, struct fio_file *f);
int engine_unlink_file(struct thread_data *td, struct fio_file *f);
