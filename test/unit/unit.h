/*
 * The frame of every CUnit program: write TEST(behaviour_in_words) { ... } in any of its files.
 * Run it with part of a test's name to run only the tests that match.
 */
#pragma once

#include <CUnit/CUnit.h>
#include <stdint.h>

void unit_register(const char *file, const char *name, void (*test)(void));

#define TEST(name) \
	static void name(void); \
	__attribute__((constructor)) static void register_##name(void) \
	{ \
		unit_register(__FILE__, #name, name); \
	} \
	static void name(void)

/* Ends the test unless the two integers are equal, and shows both. */
#define ASSERT_EQ(actual, expected) \
	unit_assert_eq((int64_t)(actual), (int64_t)(expected), #actual, __FILE__, __LINE__)

void unit_assert_eq(int64_t actual, int64_t expected, const char *what, const char *file, int line);
