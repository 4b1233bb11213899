/* What the C tests share, on top of CUnit.
 *
 *   weft-tests                     runs every test
 *   weft-tests SUITE[.NAME] ...    runs some
 *   weft-tests --list              names them
 *
 * WEFT_TEST_SEED=N replays a run, and WEFT_TEST_SEED=random draws new cases. WEFT_TEST_QUICK=1
 * asks for the part that suits each commit. Checks belong on the thread that the test began on.
 *
 * StarPU is already running, with four workers however few the cores, except in a TEST_ALONE. */
#pragma once

#include <CUnit/CUnit.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* TEST(suite, name) { ... } defines a test and registers it. */
#define TEST(suite, name) DEFINE_TEST(suite, name, false)
/* As TEST, in a new process: for a test that changes or inspects the state of the whole process. */
#define TEST_ALONE(suite, name) DEFINE_TEST(suite, name, true)

/* Ends the test, with the error's text, unless `call` succeeds. */
#define ASSERT_OK(call) (test_succeeded((call), __FILE__, __LINE__) ? (void)0 : test_stop())
/* `call` must return an error whose text contains `text`. The error is freed. */
#define ASSERT_FAILS(call, text) test_expect_error((call), (text), __FILE__, __LINE__)
/* Records a failure, worded like printf, and goes on. */
#define FAIL(...) test_fail(__FILE__, __LINE__, __VA_ARGS__)
/* Ends the test, which is shown and counted as skipped unless it has already failed. */
#define SKIP(why) test_skip(why)

bool test_quick(void);
/* The devices for the tests that can run anywhere: $WEFT_TEST_DEVICES, or else "cpu". */
const char *test_devices(void);
/* For a TEST_ALONE: starts CPU workers and those of a kind of device, until the process ends. Skips
 * the test if there is no such device. */
void test_hold_device(const char *kind);
/* A session with these options: names and values in turn, from WEFT_NAMES. A NULL value is skipped.
 */
weft_session *test_session(const weft_model *model, const char *const *settings);

/* An empty folder, removed when the test ends unless WEFT_TEST_KEEP is set. */
const char *test_folder(void);
/* A path in that folder. It lives until the test ends. */
const char *test_path(const char *name);
/* Makes a text file there, and the folders that lead to it. */
void test_write(const char *name, const char *text);
/* How many files and folders are directly in test_folder(). */
int test_file_count(void);

/* The run's seed. Each test's generator starts from it and from the test's name, so a test draws
 * the same cases whether or not it runs with others. */
uint64_t test_seed(void);
void test_reseed(uint64_t seed);
uint64_t test_random(void);
int64_t test_random_int(int64_t lowest, int64_t highest); /* both included */
double test_random_real(double lowest, double highest);

/* Adds a test at start-up, from a constructor: for tests made from the entries of a table. The
 * strings are kept, not copied. */
void test_register(const char *suite, const char *name, void (*body)(void), bool alone);
/* The name, within its suite, of the test that is running. */
const char *test_name(void);

/* For the macros above. */

bool test_succeeded(weft_error *error, const char *file, int line);
void test_expect_error(weft_error *error, const char *text, const char *file, int line);
void test_fail(const char *file, int line, const char *format, ...) PRINTF_LIKE(3);
_Noreturn void test_skip(const char *why);
_Noreturn void test_stop(void);

#define DEFINE_TEST(suite, name, alone)                                                            \
    static void test_##suite##_##name(void);                                                       \
    __attribute__((constructor)) static void register_##suite##_##name(void)                       \
    {                                                                                              \
        test_register(#suite, #name, test_##suite##_##name, alone);                                \
    }                                                                                              \
    static void test_##suite##_##name(void)

/* CUnit does not declare that a fatal assertion ends the test. */
#ifdef __clang_analyzer__
#define CU_assertImplementation(holds, line, text, file, function, fatal)                          \
    (!(holds) && (fatal) ? test_stop() : (void)((line), (text), (file)))
#endif
