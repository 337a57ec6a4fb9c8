#include "meta/clients/client.h"

#include <sodium.h>

#include "cluster/cluster.h"
#include "fairshare/control.h"
#include "legacy.h"
#include "meta/clients/files.h"
#include "meta/meta.h"
#include "rpc/session.h"
#include "util/crc32c.h"
#include "util/util.h"

#define CLIENTS_MAX 262144

static struct {
	struct client *by_id;
	unsigned absent_count;
} clients;

/* Under MUNGE a key may have been read on the network, so it is good only for its own user. */
uint64_t
client_id(struct clients *context_, uint64_t key, uint32_t uid)
{
	const uint64_t words[] = {key, g_options.auth == AUTH_MUNGE ? uid : UINT64_MAX};
	uint64_t id;

	crypto_shorthash((unsigned char *)&id, (const unsigned char *)words, sizeof(words),
			 cluster_secret(g_target.cluster));
	return key != 0 ? id | 1 : 0;
}

struct client *
client_find(struct clients *context_, uint64_t id)
{
	struct client *client;

	HASH_FIND(hh, clients.by_id, &id, sizeof(id), client);
	return client;
}

struct client *
client_find_or_make(struct clients *context_, uint64_t id)
{
	struct client *client = client_find(g_target.clients, id);

	if (client != NULL || HASH_COUNT(clients.by_id) >= CLIENTS_MAX) {
		return client;
	}
	client = calloc(1, sizeof(*client));
	if (client == NULL) {
		return NULL;
	}
	client->id = client->locks.client_id = id;
	client->incarnation = randombytes_uniform(UINT32_MAX) + 1;
	if (id != 0) {
		HASH_ADD(hh, clients.by_id, id, sizeof(client->id), client);
	}
	return client;
}

static uint32_t
crc_of(const char *job_id)
{
	return bb_crc32c(0, job_id, strlen(job_id));
}

static void
stop_probing(struct client *client)
{
	clients.absent_count -= client->probe.gone != NULL;
	probe_stop(&client->probe);
}

void
client_attach(struct clients *context_, struct client *client, struct session *session)
{
	stop_probing(client);
	LIST_INSERT_HEAD(&client->sessions, session, client_link);
	session->client = client;
	client->job_crc = crc_of(fairshare_job_id(session->job));
	if (client->record != 0) {
		records_put(&client->record, client_record(client));
	}
}

static void
on_process_gone(struct probe *probe)
{
	clients.absent_count--;
	client_end(g_target.clients, BB_CONTAINER_OF(probe, struct client, probe));
}

void
client_review(struct clients *context_, struct client *client)
{
	const struct session *session;

	LIST_FOREACH(session, &client->sessions, client_link) {
		if (!session->ended) {
			return;
		}
	}
	if (client->id == 0 || client->files == NULL) {
		client_end(g_target.clients, client);
	} else if (client->probe.gone == NULL) {
		clients.absent_count++;
		probe_start(&client->probe, on_process_gone);
	}
}

static void
free_if_unused(struct client *client)
{
	if (client->ended && LIST_EMPTY(&client->sessions)) {
		free(client);
	}
}

void
client_detach(struct clients *context_, struct client *client, struct session *session)
{
	LIST_REMOVE(session, client_link);
	free_if_unused(client);
}

void
client_end(struct clients *context_, struct client *client)
{
	struct session *session;

	if (client->ended) {
		return;
	}
	client->ended = true;
	if (client->id != 0) {
		HASH_DEL(clients.by_id, client);
	}
	stop_probing(client);
	locks_drop_all(&client->locks);
	files_close_all(client);
	records_drop(&client->record);
	LIST_FOREACH(session, &client->sessions, client_link) {
		session_end(session);
	}
	free_if_unused(client);
}

unsigned
clients_end(const char *job_id)
{
	struct client *client, *next;
	unsigned count = 0;

	HASH_ITER(hh, clients.by_id, client, next) {
		if (job_id == NULL || client->job_crc == crc_of(job_id)) {
			client_end(g_target.clients, client);
			count++;
		}
	}
	return count;
}

struct record
client_record(const struct client *client)
{
	return (struct record){RECORD_VERSION, RECORD_OF_CLIENT, client->id,
			       .client = {client->probe.listener, client->incarnation, client->job_crc}};
}

void
clients_each(void (*visit)(struct client *client, void *context), void *context)
{
	struct client *client, *next;

	HASH_ITER(hh, clients.by_id, client, next) {
		visit(client, context);
	}
}

unsigned
clients_absent_count(struct clients *context_)
{
	return clients.absent_count;
}
