#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cluster/file.h"
#include "proto/cluster.h"
#include "unit/unit.h"

TEST(a_file_reads_the_same_however_it_was_saved)
{
	static const char *const texts[] = {
		"a 10.0.0.1:7420\nb-2 [::1]:7\n",
		"a 10.0.0.1:7420\nb-2 [::1]:7",
		"a 10.0.0.1:7420\r\nb-2 [::1]:7\r\n",
		"a 10.0.0.1:7420\rb-2 [::1]:7\r",
		"\357\273\277a 10.0.0.1:7420\nb-2 [::1]:7\n",
		"\xef\xbb\xbf# racks\r\n\r\n \t\r\na 10.0.0.1:7420\r\n\n\nb-2 [::1]:7",
		"\ta\t\t10.0.0.1:7420 \t# one\nb-2\xc2\xa0[::1]:7#two",
	};

	for (size_t i = 0; i < sizeof(texts) / sizeof(texts[0]); i++) {
		struct cluster_file file;

		ASSERT_EQ(cluster_file_parse("f", texts[i], strlen(texts[i]), &file, NULL), 0);
		ASSERT_EQ(file.count, 2);
		CU_ASSERT_STRING_EQUAL(file.lines[0].name, "a");
		CU_ASSERT_STRING_EQUAL(file.lines[0].address.host, "10.0.0.1");
		ASSERT_EQ(file.lines[0].address.port, 7420);
		ASSERT_EQ(file.lines[1].shard, bb_shard_of_name("b-2", 3));
		CU_ASSERT_STRING_EQUAL(file.lines[1].address.host, "::1");
		ASSERT_EQ(file.lines[1].address.port, 7);
		free(file.lines);
	}
}

static void
expect_refusal(const char *text, size_t size, const char *words)
{
	struct cluster_file file;
	struct bb_error error = {""};

	CU_ASSERT(cluster_file_parse("f", text, size, &file, &error) < 0);
	if (strstr(error.text, words) == NULL) {
		printf("\"%s\" lacks \"%s\"\n", error.text, words);
		CU_FAIL("the message");
	}
}

TEST(a_mistake_is_refused_with_its_line_and_its_name)
{
	static const char *const cases[][2] = {
		{"a h:1\r\n\r\na h:2\r\n", "f:3: duplicate name \"a\", which line 1"},
		{"a h:1\nb H:1\n", "f:2: target \"b\" has the address of \"a\""},
		{"a h\n", "f:1: target \"a\": \"h\" is not HOST:PORT"},
		{"a h:70000\n", "target \"a\": \"h:70000\""},
		{"a h:0\n", "target \"a\": nobody can connect"},
		{"a 0.0.0.0:1\n", "target \"a\": nobody can connect"},
		{"a h:1 x\n", "target \"a\": \"x\" follows"},
		{"h:1\n", "\"h:1\" is not NAME HOST:PORT"},
		{"a,b h:1\n", "\"a,b\" is not a name"},
		{"# nothing\n", "f lists no target"},
		{"", "f lists no target"},
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		expect_refusal(cases[i][0], strlen(cases[i][0]), cases[i][1]);
	}
	expect_refusal("\xff\xfe"
		       "a\0 \0",
		       6, "UTF-16");
}

TEST(a_file_may_list_the_most_targets_and_no_more)
{
	struct cluster_file file;
	char *text;
	size_t size;
	FILE *stream = open_memstream(&text, &size);

	for (unsigned i = 0; i < BB_MEMBERS_MAX; i++) {
		fprintf(stream, "bb%u node:%u\n", i, i + 1);
	}
	fflush(stream);
	ASSERT_EQ(cluster_file_parse("f", text, size, &file, NULL), 0);
	ASSERT_EQ(file.count, BB_MEMBERS_MAX);
	free(file.lines);
	fprintf(stream, "more other:1\n");
	fclose(stream);
	expect_refusal(text, size, "at most 4096");
	free(text);
}
