#include "sched/memory/rss_watch.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/files/mapping.h"
#include "base/memory.h"

enum {
    /* However full the rest of memory is, this much may be mapped between two sweeps. */
    LEAST_WINDOW = 32 << 20,
    /* In nanoseconds. A core touches some tens of MiB in the longer one. */
    SHORTEST_NAP = 1000000,
    LONGEST_NAP = 8000000
};

struct rss_watch {
    int statm;
    size_t ceiling;
    pthread_t thread;
    atomic_bool is_stopping;
};

typedef struct residence {
    size_t total, from_files;
} residence;

static residence measure(const rss_watch *rss_watch)
{
    char text[128] = "";
    if (pread(rss_watch->statm, text, sizeof text - 1, 0) < 0)
        return (residence){0};
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *next = text;
    (void)strtoull(next, &next, 10);
    size_t total = strtoull(next, &next, 10) * page;
    return (residence){total, strtoull(next, &next, 10) * page};
}

static void *watch(void *argument)
{
    rss_watch *rss_watch = argument;
    residence last = measure(rss_watch);
    size_t unswept = last.from_files; /* such as the libraries */
    for (long nap = SHORTEST_NAP; !atomic_load(&rss_watch->is_stopping);) {
        (void)nanosleep(&(struct timespec){.tv_nsec = nap}, NULL);
        residence now = measure(rss_watch);
        nap = now.from_files > last.from_files ? SHORTEST_NAP : nap < LONGEST_NAP ? 2 * nap : nap;
        if (now.total > rss_watch->ceiling && now.from_files > unswept + LEAST_WINDOW) {
            mappings_drop_all_pages();
            now = measure(rss_watch);
            unswept = now.from_files;
        }
        unswept = now.from_files < unswept ? now.from_files : unswept;
        last = now;
    }
    return NULL;
}

/* The program's signals are for its own threads. */
static bool start_thread(rss_watch *rss_watch)
{
    sigset_t all, before;
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &before);
    bool is_started = !pthread_create(&rss_watch->thread, NULL, watch, rss_watch);
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    return is_started;
}

weft_error *rss_watch_start(size_t limit, rss_watch **started)
{
    *started = NULL;
    int statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (statm < 0)
        return NULL;
    rss_watch *rss_watch = memory_zeroed(1, sizeof *rss_watch);
    if (rss_watch) {
        rss_watch->statm = statm;
        rss_watch->ceiling = measure(rss_watch).total + limit;
    }
    if (rss_watch && start_thread(rss_watch)) {
        *started = rss_watch;
        return NULL;
    }
    (void)close(statm);
    memory_free(rss_watch);
    return error_no_memory();
}

void rss_watch_stop(rss_watch *rss_watch)
{
    if (!rss_watch)
        return;
    atomic_store(&rss_watch->is_stopping, true);
    (void)pthread_join(rss_watch->thread, NULL);
    (void)close(rss_watch->statm);
    memory_free(rss_watch);
}
