#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bbio.h"
#include "unit/unit.h"

TEST(a_bad_variable_is_named_and_the_others_still_count)
{
	struct bbio_options options;
	struct bbio_message why;

	clearenv();
	setenv("BBIO_JOB_SIZE", "four", 1);
	setenv("BBIO_TIMEOUT", "1.5", 1);
	setenv("BBIO_BANDWIDTH", "1 GB/s", 1);
	ASSERT_EQ(bbio_options_init(&options, &why), -EINVAL);
	CU_ASSERT_PTR_NOT_NULL(strstr(why.text, "BBIO_JOB_SIZE: \"four\""));
	ASSERT_EQ(options.job_size, 0);
	ASSERT_EQ(options.timeout_ns, 1500000000);
	ASSERT_EQ(options.bandwidth_bytes_per_sec, 1000000000);
}

TEST(bad_servers_or_io_nodes_do_not_fall_back_on_other_servers)
{
	struct bbio_options options;

	clearenv();
	setenv("BBIO_SERVERS", "/no/such/cluster", 1);
	ASSERT_EQ(bbio_options_init(&options, NULL), -EINVAL);
	CU_ASSERT_STRING_EQUAL(options.servers, "");
	setenv("BBIO_SERVERS", "127.0.0.1:1", 1);
	setenv("BBIO_IO_NODES", "no-port", 1);
	ASSERT_EQ(bbio_options_init(&options, NULL), -EINVAL);
	CU_ASSERT_STRING_EQUAL(options.servers, "");

	struct bbio *client = bbio_create(&options);

	ASSERT_EQ(bbio_connect(client), -EIO);
	bbio_destroy(client);
}

TEST(our_own_variables_overrule_the_batch_system)
{
	struct bbio_options options;

	clearenv();
	setenv("SLURM_JOB_ID", "77", 1);
	setenv("SLURM_JOB_NUM_NODES", "8", 1);
	setenv("BBIO_JOB_ID", "mine", 1);
	ASSERT_EQ(bbio_options_init(&options, NULL), 0);
	CU_ASSERT_STRING_EQUAL(options.job_id, "mine");
	ASSERT_EQ(options.job_size, 8);
}

TEST(the_mount_is_tidied_and_matches_whole_components_only)
{
	struct bbio_options options;

	clearenv();
	ASSERT_EQ(bbio_options_init(&options, NULL), 0);
	ASSERT_EQ(bbio_options_set(&options, "mount", "//scratch//bb/", NULL), 0);
	ASSERT_EQ(bbio_options_set(&options, "mount", "/", NULL), -EINVAL);
	ASSERT_EQ(bbio_options_set(&options, "mount", "bb", NULL), -EINVAL);
	ASSERT_EQ(bbio_options_set(&options, "mount", "/a/../bb", NULL), -EINVAL);
	CU_ASSERT_STRING_EQUAL(options.mount, "/scratch/bb");
	CU_ASSERT_STRING_EQUAL(bbio_below_mount(&options, "//scratch//bb/x"), "/x");
	CU_ASSERT_STRING_EQUAL(bbio_below_mount(&options, "/scratch/bb"), "/");
	CU_ASSERT_PTR_NULL(bbio_below_mount(&options, "/scratch/bbx"));
	CU_ASSERT_PTR_NULL(bbio_below_mount(&options, "/scratch"));
}
