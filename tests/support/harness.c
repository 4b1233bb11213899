#include "tests/support/harness.h"

#include <dirent.h>
#include <ftw.h>
#include <inttypes.h>
#include <setjmp.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/table.h"
#include "sched/machine/options.h"

enum { DEFAULT_SEED = 1, WORKERS = 4, FAILURES_SHOWN = 10, MESSAGE_LIMIT = 2048 };

/* The numbers are the exit statuses of a test that runs alone. */
typedef enum outcome { PASSED = 0, FAILED = 1, SKIPPED = 77 } outcome;

typedef struct test {
    const char *suite, *name;
    void (*body)(void);
    bool alone;
    bool chosen;
} test;

static struct {
    test *tests;
    size_t count, capacity;
    uint64_t seed;
    bool is_child;
} run;

static struct {
    const test *test;
    jmp_buf end;
    const char *skipped_why;
    const char *folder;
    arena strings;
    uint64_t random_state;
} current;

static _Noreturn void give_up(const char *what)
{
    perror(what);
    exit(2);
}

/* A text that lives until the test ends. */
static char *join(const char *first, const char *separator, const char *second)
{
    size_t size = strlen(first) + strlen(separator) + strlen(second) + 1;
    char *text = arena_alloc(&current.strings, 1, size);
    if (!text)
        give_up("weft-tests");
    (void)snprintf(text, size, "%s%s%s", first, separator, second);
    return text;
}

void test_register(const char *suite, const char *name, void (*body)(void), bool alone)
{
    if (!memory_reserve(&run.tests, &run.capacity, run.count + 1, sizeof *run.tests))
        give_up("weft-tests");
    run.tests[run.count++] = (test){suite, name, body, alone};
}

const char *test_name(void)
{
    return current.test->name;
}

bool test_quick(void)
{
    const char *quick = getenv("WEFT_TEST_QUICK");
    return quick && strcmp(quick, "1") == 0;
}

/* Checks */

void test_fail(const char *file, int line, const char *format, ...)
{
    char message[MESSAGE_LIMIT];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    (void)(CU_assertImplementation)(CU_FALSE, (unsigned)line, message, file, "", CU_FALSE);
}

bool test_succeeded(weft_error *error, const char *file, int line)
{
    if (!error)
        return true;
    test_fail(file, line, "unexpected error: %s", weft_error_text(error));
    weft_error_free(error);
    return false;
}

void test_expect_error(weft_error *error, const char *text, const char *file, int line)
{
    if (!error || !strstr(weft_error_text(error), text))
        test_fail(file, line, "expected an error with \"%s\", got: %s", text,
                  weft_error_text(error));
    weft_error_free(error);
}

void test_stop(void)
{
    longjmp(current.end, 1);
}

void test_skip(const char *why)
{
    current.skipped_why = join(why, "", "");
    test_stop();
}

/* Files */

const char *test_folder(void)
{
    if (!current.folder) {
        const char *parent = getenv("TMPDIR");
        current.folder = mkdtemp(join(parent && *parent ? parent : "/tmp", "/", "weft-XXXXXX"));
        if (!current.folder)
            give_up("weft-tests: temporary folder");
    }
    return current.folder;
}

const char *test_path(const char *name)
{
    return join(test_folder(), "/", name);
}

void test_write(const char *name, const char *text)
{
    char *path = join(test_folder(), "/", name);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, S_IRWXU);
        *slash = '/';
    }
    FILE *file = fopen(path, "we");
    if (!file || fputs(text, file) < 0 || fclose(file) != 0)
        give_up(path);
}

int test_file_count(void)
{
    DIR *folder = opendir(test_folder());
    CU_ASSERT_FATAL(folder != NULL);
    int count = 0;
    while (readdir(folder))
        count++;
    (void)closedir(folder);
    return count - 2;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

/* Random numbers */

uint64_t test_seed(void)
{
    return run.seed;
}

void test_reseed(uint64_t seed)
{
    current.random_state = seed;
}

uint64_t test_random(void)
{
    /* A step that is large and odd keeps the sequences of neighbouring seeds apart. */
    current.random_state += UINT64_C(0x9e3779b97f4a7c15);
    return digest_of(&current.random_state, sizeof current.random_state).low;
}

int64_t test_random_int(int64_t lowest, int64_t highest)
{
    uint64_t span = (uint64_t)highest - (uint64_t)lowest + 1;
    return (int64_t)((uint64_t)lowest + (span ? test_random() % span : test_random()));
}

double test_random_real(double lowest, double highest)
{
    return lowest + (highest - lowest) * 0x1p-53 * (double)(test_random() >> 11);
}

/* Workers and sessions */

const char *test_devices(void)
{
    const char *devices = getenv("WEFT_TEST_DEVICES");
    return devices ? devices : "cpu";
}

static weft_error *hold_workers(const char *devices)
{
    weft_options options = options_default();
    options.workers = WORKERS;
    options.has_workers = true;
    TRY(weft_options_set(&options, "devices", devices));
    options.devices |= KIND_BIT(DEVICE_CPU);
    return weft_workers_hold(&options);
}

void test_hold_device(const char *kind)
{
    weft_error *error = hold_workers(kind);
    if (weft_error_code(error) == WEFT_UNSUPPORTED) {
        const char *why = join(weft_error_text(error), "", "");
        weft_error_free(error);
        SKIP(why);
    }
    ASSERT_OK(error);
    CU_ASSERT_EQUAL(atexit(weft_workers_release), 0);
}

weft_session *test_session(const weft_model *model, const char *const *settings)
{
    weft_options *options = NULL;
    weft_session *session = NULL;
    ASSERT_OK(weft_options_create(&options));
    for (; settings[0]; settings += 2)
        if (settings[1])
            ASSERT_OK(weft_options_set(options, settings[0], settings[1]));
    ASSERT_OK(weft_session_create(model, options, &session));
    weft_options_free(options);
    return session;
}

/* Running one test */

static const char *full_name(const test *test)
{
    return join(test->suite, ".", test->name);
}

static void call_body(void)
{
    if (!setjmp(current.end))
        current.test->body();
}

static void show_failures(void)
{
    int shown = 0;
    for (CU_pFailureRecord failure = CU_get_failure_list(); failure; failure = failure->pNext) {
        if (shown++ == FAILURES_SHOWN) {
            printf("  and %u more\n", CU_get_number_of_failure_records() - FAILURES_SHOWN);
            break;
        }
        printf("  %s:%u: %s\n", failure->strFileName, failure->uiLineNumber, failure->strCondition);
    }
}

static outcome run_here(const test *test)
{
    if (CU_initialize_registry() != CUE_SUCCESS)
        give_up("weft-tests: CUnit");
    CU_pSuite suite = CU_add_suite(test->suite, NULL, NULL);
    test_reseed(digest_add(digest_of_text(full_name(test)), &run.seed, sizeof run.seed).low);
    if (CU_run_test(suite, CU_add_test(suite, test->name, call_body)) != CUE_SUCCESS)
        give_up(CU_get_error_msg());

    outcome outcome = CU_get_failure_list() ? FAILED : current.skipped_why ? SKIPPED : PASSED;
    if (outcome == SKIPPED)
        printf("SKIP %s: %s\n", full_name(test), current.skipped_why);
    show_failures();
    CU_cleanup_registry();
    return outcome;
}

static outcome run_in_child(const test *test)
{
    const char *arguments[] = {program_invocation_name, "--child", full_name(test), NULL};
    pid_t child = 0;
    int status = 0;
    if (posix_spawnp(&child, arguments[0], NULL, NULL, (char *const *)arguments, environ) ||
        waitpid(child, &status, 0) < 0)
        give_up(arguments[0]);
    if (WIFSIGNALED(status)) {
        printf("  ended by signal: %s\n", strsignal(WTERMSIG(status)));
        return FAILED;
    }
    int code = WEXITSTATUS(status);
    return code == PASSED || code == SKIPPED ? (outcome)code : FAILED;
}

static outcome run_test(const test *test)
{
    current.test = test;
    outcome outcome = test->alone && !run.is_child ? run_in_child(test) : run_here(test);
    if (outcome == FAILED && !run.is_child)
        printf("FAIL %s\n  replay: WEFT_TEST_SEED=%" PRIu64 " %s%s %s\n", full_name(test), run.seed,
               test_quick() ? "WEFT_TEST_QUICK=1 " : "", program_invocation_name, full_name(test));
    if (current.folder && !getenv("WEFT_TEST_KEEP"))
        (void)nftw(current.folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    arena_free(&current.strings);
    memset(&current, 0, sizeof current);
    return outcome;
}

/* The program */

static void set_up_environment(void)
{
    /* A minute in which no task ends is a hang, and fails the run. */
    (void)setenv("STARPU_WATCHDOG_TIMEOUT", "60000000", false);
    (void)setenv("STARPU_WATCHDOG_CRASH", "1", false);

    const char *seed = getenv("WEFT_TEST_SEED");
    run.seed = !seed                         ? DEFAULT_SEED
               : strcmp(seed, "random") == 0 ? (uint64_t)time(NULL) * 1000 + getpid() % 1000
                                             : strtoull(seed, NULL, 0);
    char number[24];
    (void)snprintf(number, sizeof number, "%" PRIu64, run.seed);
    (void)setenv("WEFT_TEST_SEED", number, true);
}

static int compare_tests(const void *first, const void *second)
{
    const test *a = first;
    const test *b = second;
    int order = strcmp(a->suite, b->suite);
    return order ? order : strcmp(a->name, b->name);
}

/* False when the pattern, SUITE or SUITE.NAME, names no test. */
static bool choose(const char *pattern)
{
    bool found = false;
    for (test *test = run.tests; test < run.tests + run.count; test++)
        if (strcmp(pattern, test->suite) == 0 || strcmp(pattern, full_name(test)) == 0)
            found = test->chosen = true;
    return found;
}

static int run_chosen(bool all)
{
    int passed = 0, failed = 0, skipped = 0;
    for (const test *test = run.tests; test < run.tests + run.count; test++) {
        if (!all && !test->chosen)
            continue;
        outcome outcome = run_test(test);
        if (run.is_child)
            return (int)outcome;
        passed += outcome == PASSED;
        failed += outcome == FAILED;
        skipped += outcome == SKIPPED;
    }
    printf("%d passed, %d failed", passed, failed);
    if (skipped)
        printf(", %d skipped", skipped);
    printf("\n");
    return failed > 0;
}

int main(int argc, char **argv)
{
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    set_up_environment();
    qsort(run.tests, run.count, sizeof *run.tests, compare_tests);
    if (argc == 2 && strcmp(argv[1], "--list") == 0) {
        for (size_t i = 0; i < run.count; i++)
            puts(full_name(&run.tests[i]));
        return 0;
    }
    run.is_child = argc == 3 && strcmp(argv[1], "--child") == 0;
    for (int i = 1 + run.is_child; i < argc; i++)
        if (!choose(argv[i])) {
            (void)fprintf(stderr, "weft-tests: no test is named '%s'; try --list\n", argv[i]);
            return 2;
        }
    /* The workers stay to the end, since each shutdown waits up to a second for the watchdog. */
    weft_error *error = run.is_child ? NULL : hold_workers(test_devices());
    if (error) {
        (void)fprintf(stderr, "weft-tests: %s\n", weft_error_text(error));
        return 2;
    }
    return run_chosen(argc == 1);
}
