/* Lustre's token bucket filter, and GIFT. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fairshare/rivals/gift.h"
#include "fairshare/rivals/tbf.h"
#include "sim/fairshare/rig.h"
#include "unit/unit.h"

#define RULE(rig, text) ASSERT_EQ(fairshare_set_rule((rig)->fs, (text), NULL), 0)

static const char *
governing(const struct tbf_rules *rules, const char *id, uint32_t uid, enum fairshare_kind kind)
{
	return tbf_match(rules, &(struct tbf_subject){id, uid, uid + 1000, kind})->name;
}

TEST(the_newest_matching_rule_governs_and_ampersand_binds_tighter_than_comma)
{
	struct tbf_rules rules;

	tbf_init(&rules);
	ASSERT_EQ(tbf_command(&rules, "start old jobid={dd.* *cat a*b*c} rate=5", NULL), 0);
	ASSERT_EQ(tbf_command(&rules, " reg start new uid={500 501}&opcode={ost_write},gid={1007}\n", NULL),
		  0);
	CU_ASSERT_STRING_EQUAL(governing(&rules, "dd.0", 500, FAIRSHARE_WRITE), "new");
	CU_ASSERT_STRING_EQUAL(governing(&rules, "dd.0", 500, FAIRSHARE_READ), "old");
	CU_ASSERT_STRING_EQUAL(governing(&rules, "x", 7, FAIRSHARE_META), "new");
	CU_ASSERT_STRING_EQUAL(governing(&rules, "abbcbc", 1, FAIRSHARE_READ), "old");
	CU_ASSERT_STRING_EQUAL(governing(&rules, "cats", 1, FAIRSHARE_WRITE), "default");
	ASSERT_EQ(tbf_command(&rules, "change old rank=new", NULL), 0);
	CU_ASSERT_STRING_EQUAL(governing(&rules, "dd.0", 500, FAIRSHARE_WRITE), "old");
	ASSERT_EQ(tbf_command(&rules, "stop old", NULL), 0);
	CU_ASSERT_STRING_EQUAL(governing(&rules, "dd.0", 500, FAIRSHARE_READ), "default");
	tbf_destroy(&rules);
}

TEST(a_bad_rule_is_refused_by_its_word_and_changes_nothing)
{
	static const char *const cases[][2] = {
		{"", "''"},
		{"begin a jobid={x}", "'begin'"},
		{"hp start a jobid={x}", "'hp'"},
		{"start a-b jobid={x}", "'a-b'"},
		{"start sixteen_letters_ jobid={x}", "'sixteen_letters_'"},
		{"start kept jobid={x}", "'kept' exists"},
		{"start a", "'a' needs"},
		{"start a nid={1@tcp}", "'nid' is Lustre's"},
		{"start a projid={1}", "'projid' is Lustre's"},
		{"start a jobid={x},nodemap={m}", "'nodemap' is Lustre's"},
		{"start a job={x}", "'job'"},
		{"start a jobid=x", "'jobid=x'"},
		{"start a jobid={x", "'jobid={x'"},
		{"start a jobid={}", "'jobid={}'"},
		{"start a jobid={x}y", "'jobid={x}y'"},
		{"start a jobid={x}&", "''"},
		{"start a uid={5*}", "'5*'"},
		{"start a uid={1 99999999999999999999999}", "'99999999999999999999999'"},
		{"start a opcode={ost_punch}", "'ost_punch'"},
		{"start a uid={1} rate=0", "'rate=0'"},
		{"start a uid={1} rate=1000000", "'rate=1000000'"},
		{"start a uid={1} rank=x", "'rank=x'"},
		{"start a uid={1} realtime=2", "'realtime=2'"},
		{"change a rate=1", "'a' is not"},
		{"change kept", "'kept'"},
		{"change kept rate=9 realtime=1", "'realtime=1'"},
		{"change default rate=9 rank=kept", "'default'"},
		{"stop default", "'default'"},
		{"stop kept now", "'now'"},
	};
	struct tbf_rules rules;
	struct bb_error error;

	tbf_init(&rules);
	ASSERT_EQ(tbf_command(&rules, "start kept uid={1} rate=7", NULL), 0);
	for (size_t i = 0; i < BB_COUNT_OF(cases); i++) {
		ASSERT_EQ(tbf_command(&rules, cases[i][0], &error), -EINVAL);
		CU_assertImplementation(strstr(error.text, cases[i][1]) != NULL, __LINE__, error.text,
					__FILE__, "", CU_FALSE);
	}
	CU_ASSERT(rules.first->rate == 7 && rules.first->next == &rules.fallback &&
		  rules.fallback.rate == 10000);
	tbf_destroy(&rules);
}

TEST(rules_are_caps_under_other_policies_and_an_older_one_can_be_changed)
{
	struct rig *rig = rig_create_told("size-fair", 2);
	struct rig_load *a =
		rig_add(rig, (struct rig_load){.id = "a", .uid = 5, .bytes = 4096, .queues = 0x3});
	struct rig_load *b = rig_add(rig, (struct rig_load){.id = "b", .uid = 5, .bytes = 4096});
	struct rig_load *unruled = rig_add(rig, (struct rig_load){.id = "c", .bytes = 4096});

	RULE(rig, "start user uid={5} rate=1000");
	rig_settle_and_measure(rig, SECONDS);
	ASSERT_NEAR(rig_ios(rig, a) + rig_ios(rig, b), 1000, 0.005);
	ASSERT_WITHIN(rig_ios(rig, unruled), 100000, 102400);

	RULE(rig, "start job jobid={b} rate=200");
	RULE(rig, "change user rate=3000");
	rig_settle_and_measure(rig, SECONDS);
	ASSERT_NEAR(rig_ios(rig, a), 3000, 0.005);
	ASSERT_NEAR(rig_ios(rig, b), 200, 0.01);
	rig_destroy(rig);
}

TEST(a_users_bucket_stays_one_when_another_rule_takes_one_jobs_reads)
{
	struct rig *rig = rig_create_told("size-fair", 1);
	struct rig_load load = {.id = "a", .uid = 5, .bytes = 4096, .kind = FAIRSHARE_WRITE};
	struct rig_load *writer = rig_add(rig, load);

	load.id = "b";

	struct rig_load *other_writer = rig_add(rig, load);
	struct rig_load *reader = rig_add(rig, (struct rig_load){.id = "ab", .uid = 5, .bytes = 4096});

	RULE(rig, "start user uid={5} rate=1000");
	RULE(rig, "start reads jobid={a*}&opcode={ost_read} rate=3000");
	rig_settle_and_measure(rig, SECONDS);
	ASSERT_NEAR(rig_ios(rig, writer) + rig_ios(rig, other_writer), 1000, 0.005);
	ASSERT_NEAR(rig_ios(rig, reader), 3000, 0.005);
	rig_destroy(rig);
}

TEST(tbf_hands_out_the_spare_in_proportion_to_the_rates_unless_told_not_to)
{
	struct rig *rig = rig_create_told("tbf", 1);
	struct fairshare_options options = fairshare_get_options(rig->fs);
	struct rig_load *a = rig_add(rig, (struct rig_load){.id = "a"});
	struct rig_load *b = rig_add(rig, (struct rig_load){.id = "b"});

	RULE(rig, "start a jobid={a}&opcode={ost_read} rate=300");
	RULE(rig, "change default rate=100");
	rig_settle_and_measure(rig, 2 * SECONDS);
	ASSERT_NEAR(rig_share(rig, a), 0.75, 0.005);
	ASSERT_NEAR(rig_share(rig, b), 0.25, 0.01);

	options.tbf_spare = false;
	fairshare_set_options(rig->fs, &options);
	rig_settle_and_measure(rig, 2 * SECONDS);
	ASSERT_NEAR(rig_ios(rig, a), 300, 0.01);
	ASSERT_NEAR(rig_ios(rig, b), 100, 0.01);
	rig_destroy(rig);
}

TEST(a_realtime_rule_keeps_its_rate_on_an_overloaded_device)
{
	struct rig *rig = rig_create_told("tbf", 1);
	struct rig_load *a = rig_add(rig, (struct rig_load){.id = "a"});

	rig_add(rig, (struct rig_load){.id = "b"});
	rig_add(rig, (struct rig_load){.id = "c"});
	RULE(rig, "start soft jobid={a} rate=2500");
	rig_settle_and_measure(rig, SECONDS);
	ASSERT_WITHIN(rig_ios(rig, a), 300, 1100);
	RULE(rig, "start hard jobid={a} rate=2500 realtime=1");
	rig_settle_and_measure(rig, SECONDS);
	ASSERT_NEAR(rig_ios(rig, a), 2500, 0.005);
	rig_destroy(rig);
}

static struct gift_round *
make_round(const uint64_t *servers, size_t count)
{
	struct gift_round *round = calloc(1, sizeof(*round) + count * sizeof(round->jobs[0]));

	for (; round->job_count < count; round->job_count++) {
		round->jobs[round->job_count].servers = servers[round->job_count];
	}
	return round;
}

TEST(gift_throttles_for_a_gain_and_then_honours_the_coupon_before_throttling_again)
{
	/* The wide job is held to a half by the server that it shares, so its other server is half wasted. */
	struct gift_round *round = make_round((uint64_t[]){0x3, 0x1}, 2);
	struct gift_job *wide = &round->jobs[0];
	struct gift_job *narrow = &round->jobs[1];

	gift_allocate(round);
	CU_ASSERT(round->solved);
	ASSERT_NEAR(narrow->share, 0.45, 1e-6);
	ASSERT_NEAR(wide->share, 0.55, 1e-6);
	ASSERT_NEAR(narrow->account.issued, 0.05, 1e-6);

	gift_allocate(round);
	ASSERT_NEAR(narrow->share, 0.5, 1e-6);
	CU_ASSERT(narrow->account.redeemed == 0);

	/* Two more jobs crowd the wide job's other server, which leaves something spare on the first. */
	struct gift_round *later = make_round((uint64_t[]){0x3, 0x1, 0x2, 0x2}, 4);

	later->system = round->system;
	later->jobs[1].account = narrow->account;
	gift_allocate(later);
	ASSERT_NEAR(later->jobs[1].account.redeemed, 0.05, 1e-6);
	ASSERT_WITHIN(later->jobs[1].share, 0.55, 1);
	ASSERT_NEAR(later->jobs[0].share + later->jobs[1].share, 1, 1e-6);
	free(round);
	free(later);
}

TEST(gift_on_one_server_splits_equally_and_wastes_nothing)
{
	struct rig *rig = rig_create_told("gift", 1);
	struct rig_load *a = rig_add(rig, (struct rig_load){.id = "a", .size = 9});

	rig_settle_and_measure(rig, SECONDS);
	ASSERT_NEAR(rig_share(rig, a), 1, 0.005);
	rig_add(rig, (struct rig_load){.id = "b", .depth = 128});
	rig_add(rig, (struct rig_load){.id = "c"});
	rig_settle_and_measure(rig, 2 * SECONDS);
	for (struct rig_load *load = rig->loads; load != NULL; load = load->next) {
		ASSERT_NEAR(rig_share(rig, load), 1.0 / 3, 0.005);
	}
	rig_destroy(rig);
}
