/* JSON over HTTP to whichever of etcd's servers answers. Private to lib/cluster/etcd. */
#pragma once

#include <curl/curl.h>
#include <json-c/json.h>
#include <stdatomic.h>

#include "cluster/etcd.h"
#include "cluster/file.h"

#define ETCD_SERVERS_MAX 9

struct transfer {
	CURL *curl;
	char *body;
	size_t size;
	bool ended;
	CURLcode result;
	char why[CURL_ERROR_SIZE];
};

struct etcd {
	char name[CLUSTER_NAME_MAX + 1];
	char servers[ETCD_SERVERS_MAX][sizeof(struct bb_host_port) + 8];
	unsigned server_count;
	unsigned server; /* the one that last answered */
	bool secure;
	struct etcd_tls tls;
	CURLM *multi;
	_Atomic bool hurried;
	struct transfer stream;
	size_t watched_prefix_bytes;
};

/* These use up `request`. The caller frees `response` with json_object_put(). */
int gateway_call(struct etcd *etcd, const char *method, json_object *request, json_object **response,
		 struct bb_error *error);
int gateway_stream(struct etcd *etcd, const char *method, json_object *request, struct bb_error *error);

/* Waits for the stream, unless a message of it has come. */
void gateway_wait(struct etcd *etcd, int timeout_ms);

/* Gives the stream's next message, or NULL if there is none yet. Fails once it has ended. */
int gateway_next(struct etcd *etcd, json_object **message, struct bb_error *error);

/* NULL if `object` is NULL or lacks it. */
static inline json_object *
field(const json_object *object, const char *name)
{
	json_object *value = NULL;

	json_object_object_get_ex(object, name, &value);
	return value;
}
