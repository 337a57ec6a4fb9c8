#include "member/key.h"

#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cluster/file.h"
#include "options.h"

#define KEY_FILE_BYTES_MIN 16
#define KEY_FILE_BYTES_MAX 4096
#define USER_DIRECTORY "/var/tmp/bbtarget-%u"

static int
read_key_file(const char *path, uint8_t *key, struct bb_error *error)
{
	struct stat st;
	char *bytes;
	size_t size;

	if (stat(path, &st) == 0 && S_ISREG(st.st_mode) && (st.st_mode & (S_IROTH | S_IWOTH))) {
		return bb_fail(error, -EPERM, "--cluster-key: every user has access to %s; chmod 600 it",
			       path);
	}
	if (cluster_read_whole(path, KEY_FILE_BYTES_MAX, &bytes, &size, error) != 0) {
		return -EINVAL;
	}
	/* Editors differ in how they end a line. */
	while (size > KEY_FILE_BYTES_MIN && (bytes[size - 1] == '\n' || bytes[size - 1] == '\r')) {
		size--;
	}
	crypto_generichash(key, PEER_KEY_BYTES, (const uint8_t *)bytes, size, NULL, 0);
	sodium_memzero(bytes, size);
	free(bytes);
	return size >= KEY_FILE_BYTES_MIN ? 0
					  : bb_fail(error, -EINVAL,
						    "--cluster-key: %s has under %d bytes; make one with "
						    "head -c 32 /dev/urandom",
						    path, KEY_FILE_BYTES_MIN);
}

/* Whichever target locks the file first draws the key. */
static int
read_or_draw_key(int directory_fd, uint8_t *key)
{
	const ssize_t size = PEER_KEY_BYTES;
	int fd = openat(directory_fd, "cluster-key", O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0) {
		return -errno;
	}
	ssize_t done = flock(fd, LOCK_EX) == 0 ? pread(fd, key, size, 0) : -1;

	if (done >= 0 && done < size) {
		randombytes_buf(key, size);
		done = pwrite(fd, key, size, 0);
	}
	int rc = done == size ? 0 : done < 0 ? -errno : -ENOSPC;

	close(fd);
	return rc;
}

/*
 * Under --auth local the members run on one node as one user, so they share a key that only that user can
 * read. Its directory stays open and locked while the target runs, which keeps systemd-tmpfiles from cleaning
 * it.
 */
static int
load_user_key(uint8_t *key, struct bb_error *error)
{
	char path[sizeof(USER_DIRECTORY) + 10];
	struct stat st;

	snprintf(path, sizeof(path), USER_DIRECTORY, geteuid());

	int fd = mkdir(path, 0700) == 0 || errno == EEXIST
			 ? open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
			 : -1;

	if (fd < 0 || fstat(fd, &st) != 0) {
		return bb_fail(error, -EINVAL, "cannot keep the cluster's key in %s: %s; pass --cluster-key",
			       path, strerror(errno));
	}
	if (st.st_uid != geteuid() || (st.st_mode & (S_IRWXG | S_IRWXO))) {
		return bb_fail(
			error, -EPERM,
			"other users have access to %s, where the cluster's key is kept; remove it, or pass "
			"--cluster-key",
			path);
	}
	flock(fd, LOCK_SH | LOCK_NB);

	int rc = read_or_draw_key(fd, key);

	if (rc != 0) {
		return bb_fail(error, rc, "cannot use %s/cluster-key: %s; pass --cluster-key", path,
			       strerror(-rc));
	}
	return 0;
}

/* Under --auth none with no --cluster-key, the key is no secret and stays all zero. */
int
key_load(struct cluster_config *config, struct bb_error *error)
{
	if (sodium_init() < 0) {
		return bb_fail(error, -EIO, "cannot start libsodium");
	}
	config->key_is_secret = g_options.cluster_key != NULL || g_options.auth != AUTH_NONE;
	if (g_options.cluster == NULL || !config->key_is_secret) {
		return 0;
	}
	if (g_options.cluster_key != NULL) {
		return read_key_file(g_options.cluster_key, config->key, error);
	}
	return load_user_key(config->key, error);
}
