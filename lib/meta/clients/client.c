#include "meta/clients/client.h"

#include <errno.h>
#include <sodium.h>

#include "cluster/cluster.h"
#include "fairshare/control.h"
#include "rpc/server.h"
#include "rpc/session.h"
#include "util/crc32c.h"

#define CLIENTS_MAX 262144

static void
on_process_gone(struct probe *probe)
{
	client_end(BB_CONTAINER_OF(probe, struct client, probe));
}

struct clients *
clients_create(struct server *server, struct cluster *cluster)
{
	struct clients *clients = calloc(1, sizeof(*clients));

	if (clients == NULL) {
		return NULL;
	}
	clients->env = server->env;
	clients->store = server->store;
	clients->server = server;
	clients->cluster = cluster;
	TAILQ_INIT(&clients->files.unrecorded);
	clients->locks.records = &clients->records;
	probes_init(&clients->probes, clients->env, on_process_gone);
	return clients;
}

void
clients_destroy(struct clients *clients)
{
	assert(clients == NULL ||
	       (clients->by_id == NULL && clients->files.by_name == NULL && clients->locks.files == NULL));
	free(clients);
}

/* ---- Finding a process's client ---- */

/* 0 for a key of 0. Under MUNGE a key may have been read on the network, so it is good only for its own user.
 */
static uint64_t
id_of(struct clients *clients, uint64_t key, uint32_t uid)
{
	const uint64_t words[] = {key, clients->server->config.binds_to_user ? uid : UINT64_MAX};
	uint64_t id;

	crypto_shorthash((unsigned char *)&id, (const unsigned char *)words, sizeof(words),
			 cluster_secret(clients->cluster));
	return key != 0 ? id | 1 : 0;
}

struct client *
client_find(struct clients *clients, uint64_t id)
{
	struct client *client;

	HASH_FIND(hh, clients->by_id, &id, sizeof(id), client);
	return client;
}

struct client *
client_find_or_make(struct clients *clients, uint64_t id)
{
	struct client *client = client_find(clients, id);

	ASSERT_ON(clients->env);
	if (client != NULL || HASH_COUNT(clients->by_id) >= CLIENTS_MAX) {
		return client;
	}
	client = calloc(1, sizeof(*client));
	if (client == NULL) {
		return NULL;
	}
	client->clients = clients;
	client->id = client->locks.client_id = id;
	client->incarnation = env_random64(clients->env) % UINT32_MAX + 1;
	if (id != 0) {
		HASH_ADD(hh, clients->by_id, id, sizeof(client->id), client);
	}
	return client;
}

/* ---- Sessions ---- */

static uint32_t
crc_of(const char *job_id)
{
	return bb_crc32c(0, job_id, strlen(job_id));
}

static int
inherit(struct client *child, const struct client *parent, bool is_handing_over, struct bb_error *why)
{
	if (parent == NULL || parent->files == NULL) {
		return 0;
	}
	if (is_handing_over) {
		return bb_fail(why, -EAGAIN, "it is handing its files to another target");
	}
	int rc = files_inherit(child->clients, child, parent);

	if (rc == -ENFILE) {
		return bb_fail(why, rc, "it has too many files open");
	}
	return rc == 0 ? 0 : bb_fail(why, rc, "it is short of memory");
}

int
clients_attach(struct clients *clients, struct session *session, const struct bb_hello *hello,
	       bool is_handing_over, struct bb_error *why)
{
	struct client *client = client_find_or_make(clients, id_of(clients, hello->key, hello->uid));

	if (client == NULL) {
		return bb_fail(why, -EUSERS, "it has as many clients as it takes, which is at most %d",
			       CLIENTS_MAX);
	}
	client->probe.listener = hello->listener;

	const struct client *parent = client_find(clients, id_of(clients, hello->parent_key, hello->uid));
	int rc = inherit(client, parent, is_handing_over, why);

	if (rc != 0) {
		client_review(client);
		return rc;
	}
	probe_stop(&client->probe);
	LIST_INSERT_HEAD(&client->sessions, session, client_link);
	session->client = client;
	session->incarnation = client->incarnation;
	session->parent_incarnation = parent != NULL ? parent->incarnation : 0;
	client->job_crc = crc_of(fairshare_job_id(session->job));
	if (client->record != 0) {
		records_put(&clients->records, &client->record, client_record(client));
	}
	return 0;
}

void
client_review(struct client *client)
{
	const struct session *session;

	LIST_FOREACH(session, &client->sessions, client_link) {
		if (!session->ended) {
			return;
		}
	}
	if (client->id == 0 || client->files == NULL) {
		client_end(client);
	} else {
		probe_start(&client->clients->probes, &client->probe);
	}
}

static void
free_if_unused(struct client *client)
{
	if (client->ended && LIST_EMPTY(&client->sessions)) {
		assert(client->files == NULL && client->locks.count == 0 && client->probe.probes == NULL);
		free(client);
	}
}

void
client_detach(struct session *session)
{
	LIST_REMOVE(session, client_link);
	free_if_unused(session->client);
}

/* ---- The end ---- */

void
client_end(struct client *client)
{
	struct clients *clients = client->clients;
	struct session *session;

	ASSERT_ON(clients->env);
	if (client->ended) {
		return;
	}
	client->ended = true;
	if (client->id != 0) {
		HASH_DEL(clients->by_id, client);
	}
	probe_stop(&client->probe);
	locks_drop_all(&clients->locks, &client->locks);
	files_close_all(clients, client);
	records_drop(&clients->records, &client->record);
	LIST_FOREACH(session, &client->sessions, client_link) {
		session_end(session);
	}
	free_if_unused(client);
}

struct job_ending {
	const char *job_id;
	unsigned count;
};

static void
end_if_of_job(struct session *session, void *context)
{
	struct job_ending *ending = context;

	if (strcmp(fairshare_job_id(session->job), ending->job_id) == 0) {
		client_end(session->client);
		ending->count++;
	}
}

/* A client that gave no key is found only by its session, and one that is absent only by its id. */
unsigned
clients_end_job(struct clients *clients, const char *job_id)
{
	struct job_ending ending = {job_id, 0};
	uint32_t job_crc = crc_of(job_id);
	struct client *client, *next;

	sessions_each(clients->server, end_if_of_job, &ending);
	HASH_ITER(hh, clients->by_id, client, next) {
		if (client->job_crc == job_crc) {
			client_end(client);
			ending.count++;
		}
	}
	return ending.count;
}
