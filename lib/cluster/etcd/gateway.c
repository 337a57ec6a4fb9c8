#include "cluster/etcd/gateway.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/util.h"

#define CONNECT_TIMEOUT_MS 2000L
#define CALL_TIMEOUT_MS 10000L
#define POLL_MS 50
#define HURRIED_POLLS 6
#define BODY_BYTES_MAX BB_GIB

static int
parse_address(struct etcd *etcd, const char *address, struct bb_error *error)
{
	const char *at = strstr(address, "://") + 3;
	const char *name = strchr(at, '/');
	size_t name_length = name != NULL ? strlen(++name) : 0;
	struct bb_host_port parts;

	name_length -= name_length > 0 && name[name_length - 1] == '/';
	if (name_length == 0) {
		return bb_fail(error, -EINVAL, "\"%s\" names no cluster; write etcd://HOST:PORT/NAME",
			       address);
	}
	if (cluster_check_name(name, name_length, error) != 0) {
		return -EINVAL;
	}
	memcpy(etcd->name, name, name_length);
	for (size_t length; at < name; at += length + 1) {
		length = strcspn(at, ",/");
		if (etcd->server_count == ETCD_SERVERS_MAX) {
			return bb_fail(error, -EINVAL, "\"%s\" has over %d servers", address,
				       ETCD_SERVERS_MAX);
		}
		if (bb_host_port_parse(at, length, &parts, error) != 0) {
			return -EINVAL;
		}
		snprintf(etcd->servers[etcd->server_count++], sizeof(etcd->servers[0]), "%.*s", (int)length,
			 at);
	}
	return 0;
}

static int
check_files(const struct etcd_tls *tls, struct bb_error *error)
{
	const char *const paths[] = {tls->ca, tls->cert, tls->key};

	for (size_t i = 0; i < BB_COUNT_OF(paths); i++) {
		if (paths[i] != NULL && access(paths[i], R_OK) != 0) {
			return bb_fail(error, -EINVAL, "cannot read %s: %s", paths[i], strerror(errno));
		}
	}
	return tls->key != NULL && tls->cert == NULL
		       ? bb_fail(error, -EINVAL, "the key %s has no certificate; give both", tls->key)
		       : 0;
}

int
etcd_open(const char *address, const struct etcd_tls *tls, struct etcd **result, struct bb_error *error)
{
	struct etcd *etcd = calloc(1, sizeof(*etcd));

	if (etcd == NULL) {
		return bb_fail(error, -ENOMEM, "memory is short");
	}
	etcd->tls = *tls;
	etcd->secure = address[4] == 's' || tls->ca != NULL || tls->cert != NULL;

	int rc = parse_address(etcd, address, error) ?: check_files(tls, error);

	if (rc == 0 && (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK ||
			(etcd->multi = curl_multi_init()) == NULL)) {
		rc = bb_fail(error, -EIO, "cannot start libcurl");
	}
	if (rc != 0) {
		free(etcd);
		return rc;
	}
	*result = etcd;
	return 0;
}

static void
end(struct etcd *etcd, struct transfer *transfer)
{
	if (transfer->curl != NULL) {
		curl_multi_remove_handle(etcd->multi, transfer->curl);
		curl_easy_cleanup(transfer->curl);
	}
	free(transfer->body);
	*transfer = (struct transfer){0};
}

void
etcd_close(struct etcd *etcd)
{
	end(etcd, &etcd->stream);
	curl_multi_cleanup(etcd->multi);
	free(etcd);
}

const char *
etcd_cluster_name(const struct etcd *etcd)
{
	return etcd->name;
}

void
etcd_wake(struct etcd *etcd)
{
	curl_multi_wakeup(etcd->multi);
}

void
etcd_hurry(struct etcd *etcd)
{
	etcd->hurried = true;
	etcd_wake(etcd);
}

static size_t
receive(char *bytes, size_t one, size_t size, void *context)
{
	struct transfer *transfer = context;
	char *grown = transfer->size < BODY_BYTES_MAX
			      ? realloc(transfer->body, transfer->size + size * one + 1)
			      : NULL;

	if (grown == NULL) {
		return 0;
	}
	*(char *)mempcpy(grown + transfer->size, bytes, size * one) = '\0';
	transfer->body = grown;
	transfer->size += size * one;
	return size;
}

static int
begin(struct etcd *etcd, struct transfer *transfer, const char *method, json_object *request, long timeout_ms)
{
	char url[sizeof(etcd->servers[0]) + 64];
	const char *text = json_object_to_json_string_ext(request, JSON_C_TO_STRING_PLAIN);
	CURL *curl = text != NULL ? curl_easy_init() : NULL;

	if (curl == NULL) {
		return -ENOMEM;
	}
	transfer->curl = curl;
	snprintf(url, sizeof(url), "%s://%s/v3/%s", etcd->secure ? "https" : "http",
		 etcd->servers[etcd->server], method);
	curl_easy_setopt(curl, CURLOPT_URL, url);
	curl_easy_setopt(curl, CURLOPT_PROXY, ""); /* a site's web proxy is no way to its etcd */
	curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, timeout_ms);
	curl_easy_setopt(curl, CURLOPT_COPYPOSTFIELDS, text);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
	curl_easy_setopt(curl, CURLOPT_PRIVATE, transfer);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->why);
	curl_easy_setopt(curl, CURLOPT_SSLCERT, etcd->tls.cert);
	curl_easy_setopt(curl, CURLOPT_SSLKEY, etcd->tls.key);
	if (etcd->tls.ca != NULL) {
		curl_easy_setopt(curl, CURLOPT_CAINFO, etcd->tls.ca);
		curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
	}
	return curl_multi_add_handle(etcd->multi, curl) == CURLM_OK ? 0 : -ENOMEM;
}

static void
advance(struct etcd *etcd, int timeout_ms)
{
	int count;

	curl_multi_poll(etcd->multi, NULL, 0, timeout_ms, NULL);
	curl_multi_perform(etcd->multi, &count);
	for (CURLMsg *message; (message = curl_multi_info_read(etcd->multi, &count)) != NULL;) {
		struct transfer *transfer;

		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
		transfer->ended = true;
		transfer->result = message->data.result;
	}
}

static int
complain(const struct etcd *etcd, const char *why, struct bb_error *error)
{
	return bb_fail(error, -EIO, "etcd at %s: %.300s", etcd->servers[etcd->server], why);
}

/* A message that is no error, or NULL. A stream wraps its errors. */
static json_object *
parse(const struct etcd *etcd, const char *text, struct bb_error *error)
{
	json_object *message = json_tokener_parse(text != NULL ? text : "");
	json_object *failure = field(message, "error");
	json_object *words =
		field(failure != NULL && !json_object_is_type(failure, json_type_string) ? failure : message,
		      "message");

	if (field(message, "header") != NULL || field(message, "result") != NULL) {
		return message;
	}
	complain(etcd,
		 words != NULL ? json_object_get_string(words)
			       : "its answer is not that of etcd 3.4 or later",
		 error);
	json_object_put(message);
	return NULL;
}

static json_object *
call_server(struct etcd *etcd, const char *method, json_object *request, struct bb_error *error)
{
	struct transfer transfer = {0};
	json_object *response = NULL;
	unsigned hurried_polls = 0;

	if (begin(etcd, &transfer, method, request, CALL_TIMEOUT_MS) == 0) {
		for (; !transfer.ended && hurried_polls < HURRIED_POLLS; hurried_polls += etcd->hurried) {
			advance(etcd, POLL_MS);
		}
	}
	if (transfer.ended && transfer.result == CURLE_OK) {
		response = parse(etcd, transfer.body, error);
	} else {
		complain(etcd, transfer.why[0] != '\0' ? transfer.why : "no answer", error);
	}
	end(etcd, &transfer);
	return response;
}

int
gateway_call(struct etcd *etcd, const char *method, json_object *request, json_object **response,
	     struct bb_error *error)
{
	*response = call_server(etcd, method, request, error);
	for (unsigned tried = 1; *response == NULL && tried < etcd->server_count && !etcd->hurried; tried++) {
		/* A server that does not answer is unlikely to be streaming either. */
		etcd->stream.ended = true;
		etcd->server = (etcd->server + 1) % etcd->server_count;
		*response = call_server(etcd, method, request, error);
	}
	json_object_put(request);
	return *response != NULL ? 0 : -EIO;
}

int
gateway_stream(struct etcd *etcd, const char *method, json_object *request, struct bb_error *error)
{
	end(etcd, &etcd->stream);

	int rc = begin(etcd, &etcd->stream, method, request, 0);

	json_object_put(request);
	return rc == 0 ? 0 : complain(etcd, "memory is short", error);
}

static char *
end_of_message(const struct transfer *stream)
{
	return stream->body != NULL ? strchr(stream->body, '\n') : NULL;
}

void
gateway_wait(struct etcd *etcd, int timeout_ms)
{
	advance(etcd, end_of_message(&etcd->stream) != NULL || etcd->stream.ended ? 0 : timeout_ms);
}

int
gateway_next(struct etcd *etcd, json_object **message, struct bb_error *error)
{
	struct transfer *stream = &etcd->stream;
	char *newline = end_of_message(stream);

	*message = NULL;
	if (newline == NULL) {
		return stream->ended
			       ? complain(etcd, stream->why[0] != '\0' ? stream->why : "it ended the watch",
					  error)
			       : 0;
	}
	*newline = '\0';
	*message = parse(etcd, stream->body, error);
	stream->size -= (size_t)(newline + 1 - stream->body);
	memmove(stream->body, newline + 1, stream->size + 1);
	return *message != NULL ? 0 : -EIO;
}
