#include "member/settings.h"

#include "spdk/string.h"

#include "bdev/fairshare/replica.h"
#include "bdev/fairshare/service.h"
#include "cluster/settings.h"
#include "cluster/settings/start_values.h"
#include "fairshare/control.h"
#include "lifecycle.h"
#include "methods/relay.h"
#include "options.h"

static struct start_values start_values;
static bool is_configured;

static bool
has_ledger(void)
{
	return g_options.device_count > 0;
}

/* One full or failed store must not keep Slurm from registering jobs through its target. */
static void
answer(void *request, int status)
{
	struct bb_error error;

	if (status != 0 && g_options.cluster != NULL) {
		cluster_rpc_keep_elsewhere(request);
		return;
	}
	bb_error_set(&error, "the change is in force, but the store cannot keep it: %s; %s",
		     spdk_strerror(-status),
		     status == -ENOSPC ? "it is kept as soon as some files are removed"
				       : "a restart will lose it");
	rpc_reply(request, status, &error);
}

static void
take_setting(const char *name, const char *words, struct spdk_jsonrpc_request *request)
{
	if (is_configured) {
		settings_share(g_target.cluster, name, words, request != NULL ? answer : NULL, request);
	} else {
		start_values_note(&start_values, name, words);
		rpc_reply(request, 0, NULL);
	}
}

static int
apply_setting(void *unused, const char *name, const char *fields, struct bb_error *error)
{
	(void)unused;
	return fairshare_rpc_replay(name, fields, error);
}

void
settings_glue_init(struct cluster_config *config, bool has_config_file)
{
	start_values.has_config_file = has_config_file;
	start_values.has_policy_flag = g_options.policy != NULL;
	config->start_values = &start_values;
	config->apply_setting = apply_setting;
	if (has_ledger()) {
		fairshare_rpc_observe(take_setting);
	}
}

void
settings_glue_end_config(void)
{
	struct bb_text policy = {0};

	/*
	 * --policy overrules --json. It is set again here because a file that makes a bbfs bdev has the
	 * target's first steps run in its midst, and may set a policy after them.
	 */
	if (g_options.policy != NULL &&
	    fairshare_set_policy(fairshare_service(), g_options.policy, NULL) == 0) {
		bb_text_add(&policy, "\"policy\":\"%s\"", g_options.policy);
		start_values_note(&start_values, "policy", policy.bytes);
		free(policy.bytes);
	}
	is_configured = true;
	settings_glue_hold(true);
}

void
settings_glue_hold(bool holds)
{
	fairshare_rpc_hold(holds && has_ledger());
}
