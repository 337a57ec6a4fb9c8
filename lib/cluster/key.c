#include "cluster/key.h"

#include <sodium.h>
#include <sys/file.h>

#include "cluster/cluster.h"
#include "legacy.h"
#include "options.h"
#include "store/store.h"

#define KEY_FILE_BYTES_MIN 16
#define KEY_FILE_BYTES_MAX 4096
#define USER_DIRECTORY "/var/tmp/bbtarget-%u"

static struct {
	uint8_t key[crypto_generichash_KEYBYTES];
	uint8_t secret[CLUSTER_SECRET_BYTES];
} keys;

static int
read_key_file(const char *path, struct bb_error *error)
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
	crypto_generichash(keys.key, sizeof(keys.key), (const uint8_t *)bytes, size, NULL, 0);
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
read_or_draw_key(int directory_fd)
{
	const ssize_t size = sizeof(keys.key);
	int fd = openat(directory_fd, "cluster-key", O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0) {
		return -errno;
	}
	ssize_t done = flock(fd, LOCK_EX) == 0 ? pread(fd, keys.key, size, 0) : -1;

	if (done >= 0 && done < size) {
		randombytes_buf(keys.key, size);
		done = pwrite(fd, keys.key, size, 0);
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
load_user_key(struct bb_error *error)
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

	int rc = read_or_draw_key(fd);

	if (rc != 0) {
		return bb_fail(error, rc, "cannot use %s/cluster-key: %s; pass --cluster-key", path,
			       strerror(-rc));
	}
	return 0;
}

bool
key_is_secret(void)
{
	return g_options.cluster == NULL || g_options.cluster_key != NULL || g_options.auth != AUTH_NONE;
}

/* A key that is no secret stays all zero. */
static int
find_key(struct bb_error *error)
{
	if (g_options.cluster == NULL) {
		randombytes_buf(keys.key, sizeof(keys.key));
		return 0;
	}
	if (g_options.cluster_key != NULL) {
		return read_key_file(g_options.cluster_key, error);
	}
	return key_is_secret() ? load_user_key(error) : 0;
}

int
key_load(struct bb_error *error)
{
	static const char purpose[] = "tickets";

	if (sodium_init() < 0) {
		return bb_fail(error, -EIO, "cannot start libsodium");
	}
	if (find_key(error) != 0) {
		return -EINVAL;
	}
	memcpy(g_target.server->key.bytes, keys.key, sizeof(keys.key));
	g_target.server->shard = cluster_self(g_target.cluster);
	crypto_generichash(keys.secret, sizeof(keys.secret), (const uint8_t *)purpose, sizeof(purpose),
			   keys.key, sizeof(keys.key));
	return 0;
}

const uint8_t *
cluster_secret(struct cluster *context_)
{
	return g_options.cluster != NULL ? keys.secret : g_target.store->secret;
}

struct link_proofs
key_prove_link(const uint64_t nonces[2], uint32_t shard)
{
	const uint64_t words[] = {BB_OP_ENVOY, nonces[0], nonces[1], shard};
	struct link_proofs proofs;

	crypto_generichash((uint8_t *)&proofs, sizeof(proofs), (const uint8_t *)words, sizeof(words),
			   keys.key, sizeof(keys.key));
	return proofs;
}
