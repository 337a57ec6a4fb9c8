#include "sim/cluster/machine/trace.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "sim/cluster/machine/process.h"

#define FNV_PRIME UINT64_C(0x100000001b3)

struct trace g_trace;

void
trace_line(const char *format, ...)
{
	char line[1024];
	va_list arguments;
	int length = snprintf(line, sizeof(line), "%11.6f %-5s ", seconds(g_now_ns),
			      g_process != NULL ? g_process->name : "");

	va_start(arguments, format);
	vsnprintf(line + length, sizeof(line) - length, format, arguments);
	va_end(arguments);
	for (const char *at = line; *at != '\0'; at++) {
		g_trace.hash = (g_trace.hash ^ (uint8_t)*at) * FNV_PRIME;
	}
	if (!g_trace.is_silent) {
		puts(line);
	}
}

void
sim_fail(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	printf("at %.6f s: ", seconds(g_now_ns));
	vprintf(format, arguments);
	putchar('\n');
	va_end(arguments);
	fflush(stdout);
	_exit(EXIT_FAILURE);
}

void *
sim_alloc(size_t size)
{
	void *memory = calloc(1, size);

	if (memory == NULL) {
		sim_fail("the simulator is out of memory");
	}
	return memory;
}
