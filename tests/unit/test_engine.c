/* How StarPU starts, rests and stops in a process that is not weft's own. */
#include <fcntl.h>
#include <glob.h>
#include <link.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <starpu.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/table.h"
#include "codelets/cpu/vendor/openblas.h"
#include "sched/engine/engine.h"
#include "sched/engine/history.h"
#include "sched/engine/parallel.h"
#include "sched/machine/machine.h"
#include "tests/support/harness.h"

/* Only a test that has hung waits this long. */
enum { HANG_SECONDS = 120, POLL_MICROSECONDS = 2000 };

/* A user who has set nothing, with an empty home. */
static void begin_as_new_user(void)
{
    (void)alarm(HANG_SECONDS);
    const char *home = test_path("home");
    CU_ASSERT_FATAL(clearenv() == 0 && mkdir(home, S_IRWXU) == 0);
    (void)setenv("HOME", home, true);
    (void)setenv("TMPDIR", test_folder(), true);
}

typedef struct worker_report {
    pid_t thread;
    int openmp_threads;
    cpu_set_t mask;
} worker_report;

static worker_report reports[STARPU_MAXCPUS];

static void report(void *count)
{
    worker_report *own = &reports[starpu_worker_get_id()];
    own->thread = gettid();
    own->openmp_threads = omp_get_max_threads();
    (void)sched_getaffinity(0, sizeof own->mask, &own->mask);
    atomic_fetch_add((atomic_int *)count, 1);
}

/* Runs a task on each worker, which fills in its report. Returns how many ran. */
static int ask_workers(void)
{
    atomic_int count = 0;
    engine_enter();
    starpu_execute_on_each_worker(report, &count, STARPU_CPU);
    engine_leave();
    return count;
}

/* The workers that ran in one whole life of the engine, or -1 if it did not start. */
static int run_once(int workers)
{
    weft_error *error = engine_acquire(workers);
    if (error) {
        FAIL("%s", weft_error_text(error));
        weft_error_free(error);
        return -1;
    }
    int count = ask_workers();
    engine_release();
    return count;
}

static size_t count_matches(const char *pattern)
{
    glob_t found = {0};
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

static size_t count_files(const char *pattern)
{
    return count_matches(test_path(pattern));
}

/* Workers */

TEST_ALONE(engine, starts_again_with_any_number_of_workers)
{
    begin_as_new_user();
    for (int workers = 1; workers <= 4; workers++) {
        CU_ASSERT_EQUAL(run_once(workers), workers);
        CU_ASSERT(!starpu_is_initialized());
    }
    CU_ASSERT_EQUAL(run_once(1000000), STARPU_MAXCPUS);
}

TEST_ALONE(engine, later_references_share_the_first_ones_workers)
{
    begin_as_new_user();
    ASSERT_OK(engine_acquire(2));
    CU_ASSERT_EQUAL(run_once(3), 2);
    CU_ASSERT_EQUAL(ask_workers(), 2);
    engine_release();
}

TEST(engine, is_set_up_for_kernels)
{
    int workers = ask_workers();
    for (int worker = 0; worker < workers; worker++)
        CU_ASSERT_EQUAL(reports[worker].openmp_threads, 1);
    void *buffers[8];
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        CU_ASSERT_FATAL(starpu_malloc(&buffers[i], 8) == 0);
        CU_ASSERT_EQUAL((uintptr_t)buffers[i] % MEMORY_ALIGNMENT, 0);
    }
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        starpu_free_flags(buffers[i], 8, STARPU_MALLOC_PINNED);
}

TEST_ALONE(engine, stays_inside_the_process_mask)
{
    begin_as_new_user();
    cpu_set_t mask;
    CU_ASSERT_FATAL(sched_getaffinity(0, sizeof mask, &mask) == 0);
    if (CPU_COUNT(&mask) < 2)
        SKIP("needs two processors");
    for (int processor = 0; CPU_COUNT(&mask) > 1; processor++)
        CPU_CLR(processor, &mask);
    CU_ASSERT_FATAL(sched_setaffinity(0, sizeof mask, &mask) == 0);
    CU_ASSERT_EQUAL(machine_describe()->cores, 1);
    for (int workers = 1; workers <= 2; workers++) {
        CU_ASSERT_EQUAL(run_once(workers), workers);
        for (int worker = 0; worker < workers; worker++)
            CU_ASSERT(CPU_EQUAL(&reports[worker].mask, &mask));
    }
}

TEST_ALONE(engine, pins_only_one_worker_to_each_core)
{
    begin_as_new_user();
    cpu_set_t all, both = {0};
    CU_ASSERT_FATAL(sched_getaffinity(0, sizeof all, &all) == 0);
    for (int processor = 0; processor < CPU_SETSIZE && CPU_COUNT(&both) < 2; processor++)
        if (CPU_ISSET(processor, &all))
            CPU_SET(processor, &both);
    CU_ASSERT_FATAL(sched_setaffinity(0, sizeof both, &both) == 0);
    if (machine_describe()->cores != 2)
        SKIP("the first two processors are not two whole cores");

    CU_ASSERT(run_once(1) == 1 && CPU_EQUAL(&reports[0].mask, &both));
    CU_ASSERT(run_once(3) == 3 && CPU_EQUAL(&reports[0].mask, &both));
    CU_ASSERT_EQUAL(run_once(2), 2);
    CU_ASSERT(CPU_COUNT(&reports[0].mask) == 1 && CPU_COUNT(&reports[1].mask) == 1);
    CU_ASSERT(!CPU_EQUAL(&reports[0].mask, &reports[1].mask));
    CU_ASSERT(sched_getaffinity(0, sizeof all, &all) == 0 && CPU_EQUAL(&all, &both));

    (void)setenv("STARPU_WORKERS_NOBIND", "1", true);
    CU_ASSERT(run_once(2) == 2 && CPU_EQUAL(&reports[0].mask, &both));
}

/* Loops */

enum { PARTS = 1000 };

typedef struct part_tally {
    atomic_int calls[PARTS], by_workers;
    int failing_part;
    bool awaits_worker;
} part_tally;

static weft_error *count_part(void *context, int64_t part)
{
    part_tally *tally = context;
    tally->by_workers += starpu_worker_get_id() >= 0;
    while (tally->awaits_worker && !tally->by_workers)
        (void)usleep(POLL_MICROSECONDS);
    tally->calls[part]++;
    return tally->failing_part >= 0 && part >= tally->failing_part
               ? error_new(WEFT_SYSTEM, "part %d", (int)part)
               : NULL;
}

TEST(engine, shares_a_loop_with_the_workers_and_runs_each_part_once)
{
    const int counts[] = {2, 3, 5, 64, PARTS};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        part_tally tally = {.failing_part = -1, .awaits_worker = true};
        ASSERT_OK(parallel_for(counts[i], 1000, count_part, &tally));
        for (int part = 0; part < PARTS; part++)
            CU_ASSERT_EQUAL(tally.calls[part], part < counts[i]);
    }
    for (int helpers = 0; helpers <= 3; helpers += 3)
        ASSERT_FAILS(parallel_for(PARTS, helpers, count_part, &(part_tally){.failing_part = 107}),
                     "part 107");
}

static void loop_on_worker(void *finished)
{
    part_tally tally = {.failing_part = -1};
    weft_error *error = parallel_for(PARTS, 4, count_part, &tally);
    atomic_fetch_add((atomic_int *)finished, !error && tally.by_workers == PARTS);
    weft_error_free(error);
}

TEST_ALONE(engine, ends_a_loop_though_no_worker_is_free)
{
    begin_as_new_user();
    ASSERT_OK(engine_acquire(1));
    atomic_int finished = 0;
    engine_enter();
    starpu_execute_on_each_worker(loop_on_worker, &finished, STARPU_CPU);
    engine_leave();
    engine_release();
    CU_ASSERT_EQUAL(finished, 1);
}

/* Rest */

static bool is_asleep(pid_t thread)
{
    char text[256];
    (void)snprintf(text, sizeof text, "/proc/self/task/%d/stat", (int)thread);
    FILE *file = fopen(text, "re");
    CU_ASSERT_PTR_NOT_NULL_FATAL(file);
    bool asleep = fgets(text, sizeof text, file) && strstr(text, ") S ");
    (void)fclose(file);
    return asleep;
}

TEST_ALONE(engine, rests_when_idle_and_wakes_for_work)
{
    begin_as_new_user();
    ASSERT_OK(engine_acquire(2));
    for (int round = 0; round < 3; round++) {
        engine_enter();
        CU_ASSERT_EQUAL(ask_workers(), 2);
        (void)usleep(10 * POLL_MICROSECONDS);
        CU_ASSERT(!engine_is_resting());
        engine_leave();
        while (!engine_is_resting() || !is_asleep(reports[0].thread) ||
               !is_asleep(reports[1].thread))
            (void)usleep(POLL_MICROSECONDS);
    }
    engine_release();
    CU_ASSERT(!starpu_is_initialized());
}

static void *come_and_go(void *failures)
{
    for (int round = 0; round < 10; round++) {
        weft_error *error = engine_acquire(1);
        atomic_fetch_add((atomic_int *)failures, error || ask_workers() != 1);
        (void)usleep((unsigned)round * 1000);
        if (!error)
            engine_release();
        weft_error_free(error);
    }
    return NULL;
}

TEST_ALONE(engine, serves_threads_that_come_and_go)
{
    begin_as_new_user();
    atomic_int failures = 0;
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CU_ASSERT_FATAL(pthread_create(&threads[i], NULL, come_and_go, &failures) == 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    CU_ASSERT(failures == 0 && !starpu_is_initialized());
}

/* The host program and the user */

static digest process_state(void)
{
    digest state = {0};
    for (char **entry = environ; *entry; entry++)
        state = digest_join(state, digest_of_text(*entry));
    for (int number = 1; number < SIGSYS; number++) {
        struct sigaction action = {0};
        (void)sigaction(number, NULL, &action);
        state = digest_add(state, &action.sa_handler, sizeof action.sa_handler);
    }
    return state;
}

static int is_driver_or_plugin(struct dl_phdr_info *library, size_t size, void *unused)
{
    (void)size, (void)unused;
    return strstr(library->dlpi_name, "pocl") || strstr(library->dlpi_name, "/hwloc/");
}

TEST_ALONE(engine, leaves_signals_and_environment_alone_and_prints_nothing)
{
    begin_as_new_user();
    (void)setenv("XDG_CACHE_HOME", test_path("cache"), true);
    int log = open(test_path("log"), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRWXU);
    int saved = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    CU_ASSERT_FATAL(dup2(log, STDERR_FILENO) >= 0);

    digest before = process_state();
    ASSERT_OK(engine_acquire(STARPU_MAXCPUS + 1));
    CU_ASSERT(digest_equal(process_state(), before));
    CU_ASSERT_EQUAL(dl_iterate_phdr(is_driver_or_plugin, NULL), 0);
    engine_release();
    CU_ASSERT(digest_equal(process_state(), before));
    CU_ASSERT_EQUAL(lseek(log, 0, SEEK_END), 0);
    (void)dup2(saved, STDERR_FILENO);
}

static size_t count_threads(void)
{
    return count_matches("/proc/self/task/*");
}

TEST_ALONE(engine, is_not_joined_by_threads_of_openblas)
{
    begin_as_new_user();
    CU_ASSERT_EQUAL(count_threads(), 1);
    (void)setenv("OPENBLAS_NUM_THREADS", "2", true);
    ASSERT_OK(openblas_load());
    CU_ASSERT(openblas.get_num_threads() == 1 && count_threads() == 1);
}

static bool runs_policy(const char *name)
{
    ASSERT_OK(engine_acquire(1));
    bool same = strcmp(starpu_sched_ctx_get_sched_policy(0)->policy_name, name) == 0;
    engine_release();
    return same;
}

TEST_ALONE(engine, obeys_the_users_variables)
{
    begin_as_new_user();
    CU_ASSERT(runs_policy("lws"));
    (void)setenv("STARPU_SCHED", "eager", true);
    CU_ASSERT(runs_policy("eager"));

    (void)setenv("STARPU_NCPU", "many", true);
    ASSERT_FAILS(engine_acquire(1), "STARPU_NCPU: expected a whole number");
    (void)setenv("STARPU_NCPU", "0", true);
    ASSERT_FAILS(engine_acquire(1), "expected a whole number from 1, got '0'");
    (void)setenv("STARPU_NCPU", "3", true);
    CU_ASSERT_EQUAL(run_once(1), 3);
}

TEST_ALONE(engine, leaves_a_hosts_own_starpu_running)
{
    begin_as_new_user();
    (void)setenv("STARPU_SILENT", "1", true);
    (void)setenv("STARPU_NCPU", "2", true);
    (void)setenv("HWLOC_PLUGINS_PATH", "", true);
    (void)setenv("OCL_ICD_VENDORS", test_path("home"), true);
    CU_ASSERT_FATAL(starpu_init(NULL) == 0);
    (void)unsetenv("STARPU_NCPU");
    CU_ASSERT_EQUAL(run_once(1), 2);
    CU_ASSERT(starpu_is_initialized());

    ASSERT_OK(engine_acquire(1));
    (void)usleep(10 * POLL_MICROSECONDS);
    CU_ASSERT(!engine_is_resting());
    starpu_shutdown();
    CU_ASSERT_EQUAL(ask_workers(), 2);
    engine_release();
    CU_ASSERT(!starpu_is_initialized());
}

/* Files */

TEST_ALONE(engine, starts_with_no_home_and_leaves_no_file)
{
    begin_as_new_user();
    /* Permissions do not stop root, but nobody can make a folder inside a file. */
    test_write("file", "");
    (void)setenv("HOME", test_path("file"), true);
    (void)setenv("STARPU_PERF_MODEL_DIR", test_path("file/models"), true);
    CU_ASSERT_EQUAL(run_once(1), 1);
    CU_ASSERT_EQUAL(test_file_count(), 2);
    CU_ASSERT_EQUAL(count_files("home/*") + count_files("home/.[a-z]*"), 0);
}

static bool history_is_in(const char *folder)
{
    char path[PATH_MAX];
    history_find_file(path);
    return strncmp(path, test_path(folder), strlen(test_path(folder))) == 0;
}

TEST_ALONE(engine, keeps_times_in_the_first_folder_that_is_safe)
{
    begin_as_new_user();
    test_write("file", "");
    test_write("cache/weft/file", "");
    (void)setenv("XDG_CACHE_HOME", test_path("cache"), true);
    (void)setenv("STARPU_PERF_MODEL_DIR", test_path("new/models"), true);
    CU_ASSERT(history_is_in("new/models/"));
    (void)setenv("STARPU_PERF_MODEL_DIR", test_path("file/models"), true);
    CU_ASSERT(history_is_in("cache/weft/"));
    CU_ASSERT_FATAL(chmod(test_path("cache/weft"), ACCESSPERMS) == 0);
    CU_ASSERT(history_is_in("home/.cache/weft/"));
    (void)setenv("HOME", test_path("file"), true);
    CU_ASSERT(history_is_in("weft-"));
}

static bool succeeded(pid_t child)
{
    int status = 0;
    return waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

TEST_ALONE(engine, many_processes_start_at_once)
{
    begin_as_new_user();
    pid_t children[8];
    for (size_t i = 0; i < COUNT_OF(children); i++) {
        children[i] = fork();
        if (children[i] == 0)
            _exit(run_once(1) != 1 || run_once(2) != 2);
    }
    for (size_t i = 0; i < COUNT_OF(children); i++)
        CU_ASSERT(succeeded(children[i]));
}
