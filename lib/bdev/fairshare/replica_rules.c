/*
 * The scheduler has its rules in a list, but a change to a list cannot merge with another. So each rule has a
 * position, and the list is kept in the order of the positions, and then of the names. A rule that is started
 * or moved takes a position between its neighbours', which leaves the other rules' fields alone.
 */
#include "bdev/fairshare/replica_rules.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bdev/fairshare/replica.h"
#include "bdev/fairshare/service.h"
#include "fairshare/control.h"
#include "util/util.h"

#define DEFAULT_RULE "default"
#define POSITION_FIRST (UINT64_C(1) << 48)
#define POSITION_STEP (UINT64_C(1) << 16)

struct rule {
	char expression[FAIRSHARE_RULE_MAX + 1];
	bool realtime;
	uint64_t rate;
	uint64_t position;
	char name[FAIRSHARE_RULE_NAME_MAX + 1];
};

enum {
	EXPRESSION = 1 << 0,
	REALTIME = 1 << 1,
	RATE = 1 << 2,
	POSITION = 1 << 3,
	WHOLE = EXPRESSION | REALTIME | RATE | POSITION,
};

static const struct rpc_param rule_params[] = {
	{RPC_TEXT(struct rule, expression, 1)},
	{RPC_BOOL(struct rule, realtime)},
	{RPC_COUNT(struct rule, rate, 1, UINT32_MAX)},
	{RPC_COUNT(struct rule, position, 0, INT64_MAX)},
};

/* The scheduler's rules, which last until its next command. The last is the default. */
struct list {
	unsigned count;
	struct fairshare_rule rules[FAIRSHARE_RULES_MAX + 1];
};

static void
add_to_list(void *context, const struct fairshare_rule *rule)
{
	struct list *list = context;

	list->rules[list->count++] = *rule;
}

/* Fills the list, and returns the named rule in it, or NULL. */
static const struct fairshare_rule *
find(struct list *list, const char *name)
{
	list->count = 0;
	fairshare_each_rule(fairshare_service(), add_to_list, list);
	for (unsigned i = 0; i < list->count; i++) {
		if (strcmp(list->rules[i].name, name) == 0) {
			return &list->rules[i];
		}
	}
	return NULL;
}

uint64_t
replica_rules_position(size_t index)
{
	return POSITION_FIRST + index * POSITION_STEP;
}

/* ---- Commands ---- */

static void
tell(struct spdk_jsonrpc_request *request, const struct fairshare_rule *of, uint64_t position, uint32_t given)
{
	struct rule rule = {.realtime = of->realtime, .rate = of->rate, .position = position};

	snprintf(rule.expression, sizeof(rule.expression), "%s", of->expression);
	fairshare_set_rule_position(fairshare_service(), of->name, position);
	replica_tell(request, "rule", of->name,
		     &(struct replica_change){rule_params, BB_COUNT_OF(rule_params), &rule, given});
}

/* For a rule that has a new place in the list. If its neighbours leave no room, all are spread out again. */
static uint64_t
make_position(const struct list *list, const struct fairshare_rule *rule)
{
	const struct fairshare_rule *first = list->rules;
	const struct fairshare_rule *fallback = &list->rules[list->count - 1];

	if (rule + 1 == fallback) {
		return rule == first ? POSITION_FIRST : rule[-1].position + POSITION_STEP;
	}
	uint64_t high = rule[1].position;
	uint64_t low = rule == first ? high - bb_min(high, 2 * POSITION_STEP) : rule[-1].position;

	if (low + 1 < high) {
		return low + (high - low) / 2;
	}
	for (const struct fairshare_rule *other = first; other < fallback; other++) {
		if (other != rule) {
			tell(NULL, other, replica_rules_position((size_t)(other - first)), POSITION);
		}
	}
	return replica_rules_position((size_t)(rule - first));
}

/*
 * save_config writes a start for each rule, and load_config may give that to a target that has kept the rule.
 * Such a start becomes a change, for the caller to free. Any other command gives NULL.
 */
static char *
restore_as_change(const struct fairshare_rule *rule, const char *command)
{
	char start[FAIRSHARE_RULE_NAME_MAX + FAIRSHARE_RULE_MAX + 16];
	char end[32];
	size_t start_size =
		(size_t)snprintf(start, sizeof(start), "start %s %s", rule->name, rule->expression);
	size_t end_size = (size_t)snprintf(end, sizeof(end), " rank=default realtime=%d", rule->realtime);
	size_t size = strlen(command);
	struct bb_text change = {0};

	if (size > start_size + end_size && strncmp(command, start, start_size) == 0 &&
	    command[start_size] == ' ' && strcmp(command + size - end_size, end) == 0) {
		bb_text_add(&change, "change %s%.*s rank=default", rule->name,
			    (int)(size - start_size - end_size), command + start_size);
	}
	return change.bytes;
}

void
replica_rules_command(struct spdk_jsonrpc_request *request, const char *command)
{
	char verb[8] = "", name[FAIRSHARE_RULE_NAME_MAX + 1] = "";
	struct bb_error error;
	struct list list;

	if (sscanf(command, " reg %7s %15s", verb, name) != 2) {
		sscanf(command, "%7s %15s", verb, name);
	}
	const struct fairshare_rule *rule = find(&list, name);
	char *change = rule != NULL ? restore_as_change(rule, command) : NULL;
	int rc = fairshare_set_rule(fairshare_service(), change != NULL ? change : command, &error);

	free(change);
	rule = find(&list, name);
	if (rc != 0 || rule == NULL) {
		replica_answer(request, rc, &error, "rule", name, NULL);
		return;
	}
	bool moves = strstr(command, " rank=") != NULL && strcmp(name, DEFAULT_RULE) != 0;
	uint32_t changed = (strstr(command, " rate=") != NULL ? RATE : 0) | (moves ? POSITION : 0);
	uint32_t given = strcmp(verb, "start") == 0 ? WHOLE : changed;

	tell(request, rule, given & POSITION ? make_position(&list, rule) : rule->position, given);
}

/* ---- Replaying ---- */

/* The name of the rule that is to follow this one. */
static const char *
find_next(const struct list *list, const struct rule *rule)
{
	for (const struct fairshare_rule *other = list->rules; other < &list->rules[list->count - 1];
	     other++) {
		int order = strcmp(other->name, rule->name);

		if (order != 0 &&
		    (other->position != rule->position ? other->position > rule->position : order > 0)) {
			return other->name;
		}
	}
	return DEFAULT_RULE;
}

/* Frees the command. */
static int
run(struct bb_text command, struct bb_error *error)
{
	int rc = command.size > 0 ? fairshare_set_rule(fairshare_service(), command.bytes, error) : 0;

	free(command.bytes);
	return rc;
}

/* A rule that only gets a new rate or place keeps its buckets. */
static int
put_in_force(const struct rule *rule, bool whole, struct bb_error *error)
{
	struct bb_text stop = {0}, command = {0};
	struct list list;
	const struct fairshare_rule *old = find(&list, rule->name);
	bool stays = whole && old != NULL && old->realtime == rule->realtime &&
		     strcmp(old->expression, rule->expression) == 0;

	if (old != NULL && !stays) {
		bb_text_add(&stop, "stop %s", rule->name);
	}
	if (stays) {
		bb_text_add(&command, "change %s", rule->name);
	} else if (whole) {
		bb_text_add(&command, "start %s %s realtime=%d", rule->name, rule->expression,
			    rule->realtime);
	}
	if (whole) {
		bb_text_add(&command, " rate=%" PRIu64 " rank=%s", rule->rate, find_next(&list, rule));
	}
	run(stop, NULL);

	int rc = run(command, error);

	fairshare_set_rule_position(fairshare_service(), rule->name, rule->position);
	return rc;
}

int
replica_rules_replay(const char *name, const struct spdk_json_val *fields, struct bb_error *error)
{
	struct bb_text command = {0};
	struct rule rule = {0};
	uint32_t given;

	snprintf(rule.name, sizeof(rule.name), "%s", name);
	if (!rpc_params_read(NULL, fields, rule_params, BB_COUNT_OF(rule_params), &rule, &given)) {
		return rpc_last_reply(error);
	}
	/*
	 * A rule that was changed on one target while it was stopped on another has only a part, and is
	 * stopped.
	 */
	if (strcmp(name, DEFAULT_RULE) != 0) {
		return put_in_force(&rule, given == WHOLE, error);
	}
	if (given & RATE) {
		bb_text_add(&command, "change " DEFAULT_RULE " rate=%" PRIu64, rule.rate);
	}
	return run(command, error);
}
