#include "sched/memory/rss_watch.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/mapping.h"
#include "base/memory.h"

enum {
    /* However full the rest of memory is, this much may be mapped between two sweeps. */
    LEAST_WINDOW = 32 << 20,
    /* In nanoseconds. A core touches some tens of MiB in the longer one. */
    SHORTEST_NAP = 1000000,
    LONGEST_NAP = 8000000
};

struct sweeper {
    int statm;
    size_t ceiling;
    pthread_t thread;
    atomic_bool is_stopping;
};

typedef struct residence {
    size_t total, from_files;
} residence;

static residence measure(const sweeper *sweeper)
{
    char text[128] = "";
    if (pread(sweeper->statm, text, sizeof text - 1, 0) < 0)
        return (residence){0};
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *next = text;
    (void)strtoull(next, &next, 10);
    size_t total = strtoull(next, &next, 10) * page;
    return (residence){total, strtoull(next, &next, 10) * page};
}

static void *watch(void *argument)
{
    sweeper *sweeper = argument;
    residence last = measure(sweeper);
    size_t unswept = last.from_files; /* such as the libraries */
    for (long nap = SHORTEST_NAP; !atomic_load(&sweeper->is_stopping);) {
        (void)nanosleep(&(struct timespec){.tv_nsec = nap}, NULL);
        residence now = measure(sweeper);
        nap = now.from_files > last.from_files ? SHORTEST_NAP : nap < LONGEST_NAP ? 2 * nap : nap;
        if (now.total > sweeper->ceiling && now.from_files > unswept + LEAST_WINDOW) {
            mappings_drop_all_pages();
            now = measure(sweeper);
            unswept = now.from_files;
        }
        unswept = now.from_files < unswept ? now.from_files : unswept;
        last = now;
    }
    return NULL;
}

/* The program's signals are for its own threads. */
static bool start_thread(sweeper *sweeper)
{
    sigset_t all, before;
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &before);
    bool is_started = !pthread_create(&sweeper->thread, NULL, watch, sweeper);
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    return is_started;
}

weft_error *sweeper_start(size_t limit, sweeper **started)
{
    *started = NULL;
    int statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (statm < 0)
        return NULL;
    sweeper *sweeper = memory_zeroed(1, sizeof *sweeper);
    if (sweeper) {
        sweeper->statm = statm;
        sweeper->ceiling = measure(sweeper).total + limit;
    }
    if (sweeper && start_thread(sweeper)) {
        *started = sweeper;
        return NULL;
    }
    (void)close(statm);
    memory_free(sweeper);
    return error_no_memory();
}

void sweeper_stop(sweeper *sweeper)
{
    if (!sweeper)
        return;
    atomic_store(&sweeper->is_stopping, true);
    (void)pthread_join(sweeper->thread, NULL);
    (void)close(sweeper->statm);
    memory_free(sweeper);
}
