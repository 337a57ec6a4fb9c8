/* etcd's keys and leases, as the gateway spells them: bytes in base64, and 64-bit numbers in strings. */
#include <errno.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "cluster/etcd/gateway.h"

#define ROOT "/bbtarget/"
#define KEY_BYTES_MAX 512

/* Adds a field, and returns the object. A NULL object is made. */
static json_object *
with(json_object *object, const char *name, json_object *value)
{
	object = object != NULL ? object : json_object_new_object();
	if (object == NULL || json_object_object_add(object, name, value) != 0) {
		json_object_put(value);
	}
	return object;
}

/* The same for an array. */
static json_object *
then(json_object *array, json_object *value)
{
	array = array != NULL ? array : json_object_new_array();
	if (array == NULL || json_object_array_add(array, value) != 0) {
		json_object_put(value);
	}
	return array;
}

static size_t
length_of(const json_object *array)
{
	return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

static json_object *
first_of(const json_object *array)
{
	return length_of(array) > 0 ? json_object_array_get_idx(array, 0) : NULL;
}

static json_object *
number(int64_t value)
{
	char text[24];

	snprintf(text, sizeof(text), "%" PRId64, value);
	return json_object_new_string(text);
}

static json_object *
encode(const char *text)
{
	size_t room = sodium_base64_encoded_len(strlen(text), sodium_base64_VARIANT_ORIGINAL);
	char *encoded = malloc(room);

	if (encoded == NULL) {
		return NULL;
	}
	sodium_bin2base64(encoded, room, (const uint8_t *)text, strlen(text), sodium_base64_VARIANT_ORIGINAL);

	json_object *string = json_object_new_string(encoded);

	free(encoded);
	return string;
}

/* A string to free, or NULL. */
static char *
decode(json_object *string)
{
	size_t size = (size_t)json_object_get_string_len(string);
	char *text = calloc(size + 1, 1);

	if (text != NULL && size > 0 &&
	    sodium_base642bin((uint8_t *)text, size, json_object_get_string(string), size, NULL, NULL, NULL,
			      sodium_base64_VARIANT_ORIGINAL) != 0) {
		free(text);
		return NULL;
	}
	return text;
}

static json_object *
about_key(const struct etcd *etcd, const char *key)
{
	char whole[KEY_BYTES_MAX];

	snprintf(whole, sizeof(whole), ROOT "%s/%s", etcd->name, key);
	return with(NULL, "key", encode(whole));
}

/* Also gives the length of what all those keys start with. */
static json_object *
about_prefix(const struct etcd *etcd, const char *prefix, size_t *length)
{
	char after[KEY_BYTES_MAX];

	*length = (size_t)snprintf(after, sizeof(after), ROOT "%s/%s", etcd->name, prefix);
	after[*length - 1]++;
	return with(about_key(etcd, prefix), "range_end", encode(after));
}

static void
visit(json_object *pair, size_t prefix_bytes, etcd_pair_fn each, void *context)
{
	char *key = decode(field(pair, "key"));
	char *value = decode(field(pair, "value"));

	if (key != NULL && value != NULL && strlen(key) > prefix_bytes && value[0] != '\0') {
		each(context, key + prefix_bytes, value);
	}
	free(key);
	free(value);
}

int
etcd_list(struct etcd *etcd, const char *prefix, etcd_pair_fn each, void *context, int64_t *revision,
	  struct bb_error *error)
{
	json_object *response;
	size_t prefix_bytes;

	if (gateway_call(etcd, "kv/range", about_prefix(etcd, prefix, &prefix_bytes), &response, error) !=
	    0) {
		return -EIO;
	}
	json_object *pairs = field(response, "kvs");

	for (size_t i = 0; i < length_of(pairs); i++) {
		visit(json_object_array_get_idx(pairs, i), prefix_bytes, each, context);
	}
	*revision = json_object_get_int64(field(field(response, "header"), "revision"));
	json_object_put(response);
	return 0;
}

int
etcd_watch(struct etcd *etcd, const char *prefix, int64_t revision, struct bb_error *error)
{
	json_object *range = about_prefix(etcd, prefix, &etcd->watched_prefix_bytes);

	return gateway_stream(
		etcd, "watch",
		with(NULL, "create_request", with(range, "start_revision", number(revision + 1))), error);
}

int
etcd_wait(struct etcd *etcd, int timeout_ms, etcd_pair_fn each, void *context, struct bb_error *error)
{
	json_object *message;
	int rc;

	gateway_wait(etcd, timeout_ms);
	while ((rc = gateway_next(etcd, &message, error)) == 0 && message != NULL) {
		json_object *events = field(field(message, "result"), "events");
		bool cancelled = json_object_get_boolean(field(field(message, "result"), "canceled"));

		for (size_t i = 0; i < length_of(events); i++) {
			visit(field(json_object_array_get_idx(events, i), "kv"), etcd->watched_prefix_bytes,
			      each, context);
		}
		json_object_put(message);
		if (cancelled) {
			return bb_fail(error, -EIO, "etcd has cancelled the watch");
		}
	}
	return rc;
}

static int
call_for_effect(struct etcd *etcd, const char *method, json_object *request, struct bb_error *error)
{
	json_object *response;
	int rc = gateway_call(etcd, method, request, &response, error);

	json_object_put(response);
	return rc;
}

static json_object *
put_request(const struct etcd *etcd, const struct etcd_pair *pair)
{
	return with(with(about_key(etcd, pair->key), "value", encode(pair->value)), "lease",
		    number(pair->lease));
}

int
etcd_put(struct etcd *etcd, const struct etcd_pair *pair, struct bb_error *error)
{
	return call_for_effect(etcd, "kv/put", put_request(etcd, pair), error);
}

/* A transaction that writes the pair if its key's `target` stands in `relation` to `operand`. */
static json_object *
put_if(const struct etcd *etcd, const struct etcd_pair *pair, const char *target, const char *relation,
       json_object *operand)
{
	json_object *test = with(about_key(etcd, pair->key), "target", json_object_new_string(target));

	with(test, "result", json_object_new_string(relation));
	with(test, strcmp(target, "VALUE") == 0 ? "value" : "create_revision", operand);
	return with(with(NULL, "compare", then(NULL, test)), "success",
		    then(NULL, with(NULL, "request_put", put_request(etcd, pair))));
}

static json_object *
put_if_missing(const struct etcd *etcd, const struct etcd_pair *pair)
{
	return put_if(etcd, pair, "CREATE", "EQUAL", number(0));
}

int
etcd_claim(struct etcd *etcd, const struct etcd_pair *pair, char **held, struct bb_error *error)
{
	json_object *otherwise = then(NULL, with(NULL, "request_range", about_key(etcd, pair->key)));
	json_object *response;

	if (gateway_call(etcd, "kv/txn", with(put_if_missing(etcd, pair), "failure", otherwise), &response,
			 error) != 0) {
		return -EIO;
	}
	json_object *found =
		first_of(field(field(first_of(field(response, "responses")), "response_range"), "kvs"));

	*held = json_object_get_boolean(field(response, "succeeded")) ? strdup(pair->value)
								      : decode(field(found, "value"));
	json_object_put(response);
	return *held != NULL ? 0 : bb_fail(error, -EIO, "cannot read etcd's value of %s", pair->key);
}

int
etcd_raise(struct etcd *etcd, const struct etcd_pair *pairs, size_t count, struct bb_error *error)
{
	json_object *each = NULL;

	for (const struct etcd_pair *pair = pairs; pair < pairs + count; pair++) {
		/* Any test of a missing key's value fails. */
		json_object *otherwise = then(NULL, with(NULL, "request_txn", put_if_missing(etcd, pair)));
		json_object *one =
			with(put_if(etcd, pair, "VALUE", "LESS", encode(pair->value)), "failure", otherwise);

		each = then(each, with(NULL, "request_txn", one));
	}
	return call_for_effect(etcd, "kv/txn", with(NULL, "success", each), error);
}

int
etcd_grant(struct etcd *etcd, int64_t ttl_sec, int64_t *lease, struct bb_error *error)
{
	json_object *response;
	int rc = gateway_call(etcd, "lease/grant", with(NULL, "TTL", number(ttl_sec)), &response, error);

	*lease = json_object_get_int64(field(response, "ID"));
	json_object_put(response);
	return rc;
}

int
etcd_renew(struct etcd *etcd, int64_t lease, struct bb_error *error)
{
	json_object *response;
	int rc = gateway_call(etcd, "lease/keepalive", with(NULL, "ID", number(lease)), &response, error);
	int64_t ttl_sec = json_object_get_int64(field(field(response, "result"), "TTL"));

	json_object_put(response);
	return rc != 0 || ttl_sec > 0 ? rc : bb_fail(error, -EIO, "the lease in etcd has lapsed");
}

int
etcd_revoke(struct etcd *etcd, int64_t lease, struct bb_error *error)
{
	return call_for_effect(etcd, "lease/revoke", with(NULL, "ID", number(lease)), error);
}
