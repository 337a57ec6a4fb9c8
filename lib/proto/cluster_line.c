#include "proto/cluster_line.h"

#include <errno.h>
#include <string.h>

#include "proto/cluster.h"
#include "util/util.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct span {
	const char *at;
	const char *end;
};

static int
length_of(struct span span)
{
	return (int)(span.end - span.at);
}

int
cluster_check_name(const char *name, size_t length, struct bb_error *error)
{
	bool good = length > 0 && length <= CLUSTER_NAME_MAX && name[0] != '-';

	for (size_t i = 0; good && i < length; i++) {
		char lower = (char)(name[i] | 0x20);

		good = (lower >= 'a' && lower <= 'z') || (name[i] >= '0' && name[i] <= '9') ||
		       name[i] == '.' || name[i] == '_' || name[i] == '-';
	}
	return good ? 0
		    : bb_fail(error, -EINVAL,
			      "\"%.*s\" is not a name; use up to %d letters, digits, dots, underscores and "
			      "hyphens",
			      (int)bb_min(length, 100), name, CLUSTER_NAME_MAX);
}

/* The bytes of the blank that starts the span, or 0. Text that was pasted has no-break spaces. */
static int
blank_bytes(struct span rest)
{
	if (length_of(rest) >= 2 && memcmp(rest.at, "\xc2\xa0", 2) == 0) {
		return 2;
	}
	return *rest.at == ' ' || *rest.at == '\t';
}

static struct span
take_word(struct span *rest)
{
	while (rest->at < rest->end && blank_bytes(*rest) > 0) {
		rest->at += blank_bytes(*rest);
	}
	struct span word = {rest->at, rest->at};

	while (rest->at < rest->end && blank_bytes(*rest) == 0) {
		word.end = ++rest->at;
	}
	return word;
}

/* Without its comment. It ends in LF, CRLF or CR. Files that were joined have a byte-order mark inside. */
static struct span
take_line(struct span *rest)
{
	struct span line = {rest->at, rest->at};

	while (line.end < rest->end && *line.end != '\n' && *line.end != '\r') {
		line.end++;
	}
	rest->at = line.end + (line.end < rest->end && *line.end == '\r');
	rest->at += rest->at < rest->end && *rest->at == '\n';
	if (length_of(line) >= 3 && memcmp(line.at, BYTE_ORDER_MARK, 3) == 0) {
		line.at += 3;
	}
	const char *comment = memchr(line.at, '#', (size_t)length_of(line));

	line.end = comment != NULL ? comment : line.end;
	return line;
}

static int
parse_address(struct span word, struct cluster_line *line, struct bb_error *error)
{
	struct bb_host_port *address = &line->address;
	struct bb_error why;
	char text[sizeof(address->host) + 16] = "";

	memcpy(text, word.at, bb_min(length_of(word), sizeof(text) - 1));
	if (bb_host_port_parse(text, strlen(text), address, &why) != 0) {
		return bb_fail(error, -EINVAL, "target \"%s\": %.400s", line->name, why.text);
	}
	if (address->port == 0 || strcmp(address->host, "0.0.0.0") == 0 || strcmp(address->host, "::") == 0) {
		return bb_fail(error, -EINVAL,
			       "target \"%s\": nobody can connect to \"%s\"; give the host and port at which "
			       "the others reach it",
			       line->name, text);
	}
	return 0;
}

static int
parse_line(struct span name, struct span rest, struct cluster_line *line, struct bb_error *error)
{
	struct span address = take_word(&rest);
	struct span extra = take_word(&rest);

	if (length_of(address) == 0) {
		return bb_fail(error, -EINVAL, "\"%.*s\" is not NAME HOST:PORT, as in bb1 10.0.0.1:7420",
			       (int)bb_min(length_of(name), 100), name.at);
	}
	if (cluster_check_name(name.at, (size_t)length_of(name), error) != 0) {
		return -EINVAL;
	}
	memcpy(line->name, name.at, (size_t)length_of(name));
	line->shard = bb_shard_of_name(name.at, (size_t)length_of(name));
	if (parse_address(address, line, error) != 0) {
		return -EINVAL;
	}
	if (length_of(extra) > 0) {
		return bb_fail(error, -EINVAL,
			       "target \"%s\": \"%.*s\" follows its address; start a comment with #",
			       line->name, (int)bb_min(length_of(extra), 100), extra.at);
	}
	return 0;
}

int
cluster_line_next(struct cluster_reader *reader, struct cluster_line *line, struct bb_error *error)
{
	struct span rest = {reader->at, reader->end};
	struct bb_error why;

	if (reader->lines_read == 0 && memchr(rest.at, '\0', (size_t)length_of(rest)) != NULL) {
		return bb_fail(error, -EINVAL, "%s is not text in UTF-8; if it is UTF-16, save it as UTF-8",
			       reader->path);
	}
	while (rest.at < rest.end) {
		struct span words = take_line(&rest);
		struct span name = take_word(&words);

		reader->at = rest.at;
		*line = (struct cluster_line){.number = ++reader->lines_read};
		if (length_of(name) == 0) {
			continue;
		}
		if (parse_line(name, words, line, &why) != 0) {
			return bb_fail(error, -EINVAL, "%s:%u: %s", reader->path, line->number, why.text);
		}
		reader->targets_read++;
		return 1;
	}
	if (reader->targets_read == 0) {
		return bb_fail(error, -EINVAL, "%s lists no target; write a line NAME HOST:PORT for each",
			       reader->path);
	}
	return 0;
}
