/*
 * The job's files. fio sizes and lays them out before it forks its jobs, so those steps each use a client
 * that is gone again when they return.
 */
#include "engine.h"

#include "util/util.h"

#define LAYOUT_CHUNK_BYTES (4 * BB_MIB)

static mode_t creation_mask;

/* Now, while fio has one thread: it cannot be read without being changed. */
__attribute__((constructor)) static void
learn_umask(void)
{
	creation_mask = umask(0);
	umask(creation_mask);
}

static int
errno_of(int rc)
{
	return rc == -BBIO_EESCAPED ? EXDEV : -rc;
}

static int
fail(struct thread_data *td, const struct fio_file *f, const char *action, int rc)
{
	log_err("bbio: cannot %s %s: %s\n", action, f->file_name,
		rc == -BBIO_EESCAPED ? "it leads out of the mount" : strerror(-rc));
	td_verror(td, errno_of(rc), action);
	return 1;
}

/* The path from the namespace's root, or NULL after recording an error. */
static const char *
path_of(struct thread_data *td, const struct engine_client *client, const struct fio_file *f)
{
	const char *path = bbio_below_mount(&client->options, f->file_name);

	if (path == NULL) {
		log_err("bbio: %s is not in the burst buffer; give a filename or directory under %s\n",
			f->file_name, client->options.mount);
		td_verror(td, EINVAL, "filename");
	}
	return path;
}

static int
find_size(struct thread_data *td, const struct engine_client *client, struct fio_file *f)
{
	const char *path = path_of(td, client, f);
	struct stat st;
	int rc;

	if (path == NULL) {
		return 1;
	}
	rc = bbio_stat(client->bbio, BBIO_PATH(path), &st);
	if (rc == 0 && S_ISDIR(st.st_mode)) {
		rc = -EISDIR;
	}
	if (rc != 0 && rc != -ENOENT) {
		return fail(td, f, "use", rc);
	}
	f->real_file_size = rc == 0 ? (uint64_t)st.st_size : 0;
	fio_file_set_size_known(f);
	return 0;
}

/* Any failure shows when the file itself is opened. */
static void
make_parents(struct bbio *bbio, const char *path)
{
	char parent[BBIO_PATH_MAX];

	for (const char *slash = path; (slash = strchr(slash + 1, '/')) != NULL;) {
		snprintf(parent, sizeof(parent), "%.*s", (int)(slash - path), path);
		bbio_mkdir(bbio, BBIO_PATH(parent), 0777 & ~creation_mask);
	}
}

static int
open_file(struct thread_data *td, const struct engine_client *client, const struct fio_file *f, int flags,
	  struct bbio_file *file)
{
	const char *path = path_of(td, client, f);
	mode_t mode = 0644 & ~creation_mask;
	int rc;

	if (path == NULL) {
		return 1;
	}
	if (!td->o.allow_create || read_only) {
		flags &= ~O_CREAT;
	}
	rc = bbio_open(client->bbio, BBIO_PATH(path), flags, mode, file, NULL);
	if (rc == -ENOENT && (flags & O_CREAT) != 0) {
		make_parents(client->bbio, path);
		rc = bbio_open(client->bbio, BBIO_PATH(path), flags, mode, file, NULL);
	}
	return rc == 0 ? 0 : fail(td, f, "open", rc);
}

/* Writes real data, since reading a hole would not touch the device. What the file holds already stays. */
static int
fill(struct thread_data *td, struct bbio *bbio, struct fio_file *f, const struct bbio_file *file,
     uint64_t end)
{
	char *buffer = malloc(LAYOUT_CHUNK_BYTES);
	ssize_t rc = buffer == NULL ? -ENOMEM : 0;

	while (rc >= 0 && f->real_file_size < end && !td->terminate) {
		size_t size = bb_min(LAYOUT_CHUNK_BYTES, end - f->real_file_size);

		fill_io_buffer(td, buffer, size, size);
		rc = bbio_pwrite(bbio, file, buffer, size, (off_t)f->real_file_size);
		f->real_file_size += rc > 0 ? (uint64_t)rc : 0;
	}
	free(buffer);
	if ((rc == -ENOSPC || rc == -EDQUOT) && td->o.fill_device && f->real_file_size > f->file_offset) {
		f->io_size = f->real_file_size - f->file_offset;
		return 0;
	}
	return rc >= 0 ? 0 : fail(td, f, "lay out", (int)rc);
}

static int
lay_out(struct thread_data *td, const struct engine_client *client, struct fio_file *f)
{
	uint64_t end = f->io_size == UINT64_MAX ? UINT64_MAX : f->file_offset + f->io_size;
	bool needs_data = td_read(td) || (td->o.overwrite && !td->o.file_append);
	struct bbio_file file;
	int rc = 0;

	if (f->real_file_size >= end) {
		return 0;
	}
	if (!td->o.create_on_open && !read_only) {
		if (open_file(td, client, f, O_WRONLY | O_CREAT, &file) != 0) {
			return 1;
		}
		rc = needs_data ? fill(td, client->bbio, f, &file, end) : 0;
		bbio_close(client->bbio, &file);
	}
	/* fio keeps its offsets below this. */
	if (!td->o.fill_device || td_write(td)) {
		f->real_file_size = end;
	}
	return rc;
}

static int
with_each_file(struct thread_data *td,
	       int (*step)(struct thread_data *, const struct engine_client *, struct fio_file *))
{
	struct engine_client client;
	int rc = engine_connect(td, &client);

	for (unsigned i = 0; rc == 0 && i < td->files_index; i++) {
		rc = step(td, &client, td->files[i]);
	}
	engine_disconnect(&client);
	return rc;
}

int
engine_find_sizes(struct thread_data *td)
{
	return with_each_file(td, find_size);
}

int
engine_lay_out(struct thread_data *td, struct fio_file *f)
{
	/* fio asks file by file; one connection does for all. */
	return f == td->files[0] ? with_each_file(td, lay_out) : 0;
}

int
engine_open_file(struct thread_data *td, struct fio_file *f)
{
	struct engine_job *job = td->io_ops_data;
	struct bbio_file *file = malloc(sizeof(*file));
	int flags = td_write(td) && !read_only ? O_RDWR | O_CREAT : O_RDONLY;

	if (file == NULL) {
		return fail(td, f, "open", -ENOMEM);
	}
	if (open_file(td, &job->client, f, flags | (td->o.create_on_open ? O_CREAT : 0), file) != 0) {
		free(file);
		return 1;
	}
	FILE_SET_ENG_DATA(f, file);
	return 0;
}

int
engine_close_file(struct thread_data *td, struct fio_file *f)
{
	struct engine_job *job = td->io_ops_data;
	struct bbio_file *file = FILE_ENG_DATA(f);
	int synced = job->fsync_on_close ? bbio_fsync(job->client.bbio, file) : 0;
	int closed = bbio_close(job->client.bbio, file);

	free(file);
	FILE_SET_ENG_DATA(f, NULL);
	return errno_of(synced != 0 ? synced : closed);
}

int
engine_unlink_file(struct thread_data *td, struct fio_file *f)
{
	struct engine_job *job = td->io_ops_data;
	const char *path;

	/* fio cleans up after a job that never connected, too. */
	if (job == NULL || job->client.bbio == NULL) {
		return ENOTCONN;
	}
	path = path_of(td, &job->client, f);
	return path == NULL ? EINVAL : errno_of(bbio_unlink(job->client.bbio, BBIO_PATH(path)));
}
