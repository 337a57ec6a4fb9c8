/* An NVMe-oF target that has the QoS plugin and nothing else of bbtarget. */
#include "spdk/event.h"

#include "bdev/fairshare/tenant.h"

static void
started(void *unused)
{
	(void)unused;
}

static void
stop(void)
{
	tenants_hurry();
	spdk_app_stop(0);
}

int
main(int argc, char **argv)
{
	struct spdk_app_opts options;

	spdk_app_opts_init(&options, sizeof(options));
	options.name = "plugin_tgt";
	options.shutdown_cb = stop;
	if (spdk_app_parse_args(argc, argv, &options, NULL, NULL, NULL, NULL) !=
	    SPDK_APP_PARSE_ARGS_SUCCESS) {
		return EXIT_FAILURE;
	}
	int rc = spdk_app_start(&options, started, NULL);

	spdk_app_fini();
	return rc == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
