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
    /* However full the rest of memory is, this much may be mapped between two drops. */
    LEAST_WINDOW = 32 << 20,
    /* Between two measurements, in nanoseconds. A core touches tens of MiB in the longest. */
    SHORTEST_INTERVAL = 1000000,
    LONGEST_INTERVAL = 8000000
};

struct rss_watch {
    int statm;
    size_t ceiling;
    pthread_t thread;
    atomic_bool is_stopping;
};

typedef struct resident_size {
    size_t total, from_files;
} resident_size;

static resident_size measure(const rss_watch *watch)
{
    char text[128] = "";
    if (pread(watch->statm, text, sizeof text - 1, 0) < 0)
        return (resident_size){0};
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *next = text;
    (void)strtoull(next, &next, 10);
    size_t total = strtoull(next, &next, 10) * page;
    return (resident_size){total, strtoull(next, &next, 10) * page};
}

static void *poll_resident_size(void *argument)
{
    rss_watch *watch = argument;
    resident_size last = measure(watch);
    size_t undroppable = last.from_files; /* such as the libraries */
    for (long interval = SHORTEST_INTERVAL; !atomic_load(&watch->is_stopping);) {
        (void)nanosleep(&(struct timespec){.tv_nsec = interval}, NULL);
        resident_size now = measure(watch);
        interval = now.from_files > last.from_files ? SHORTEST_INTERVAL
                   : interval < LONGEST_INTERVAL    ? 2 * interval
                                                    : interval;
        if (now.total > watch->ceiling && now.from_files > undroppable + LEAST_WINDOW) {
            mappings_drop_all_pages();
            now = measure(watch);
            undroppable = now.from_files;
        }
        undroppable = now.from_files < undroppable ? now.from_files : undroppable;
        last = now;
    }
    return NULL;
}

/* Starts the thread with all signals blocked: the host program expects them on its own threads. */
static bool start_thread(rss_watch *watch)
{
    sigset_t all, before;
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &before);
    bool is_started = !pthread_create(&watch->thread, NULL, poll_resident_size, watch);
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    return is_started;
}

weft_error *rss_watch_start(size_t limit, rss_watch **started)
{
    *started = NULL;
    int statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (statm < 0)
        return NULL;
    rss_watch *watch = memory_zeroed(1, sizeof *watch);
    if (watch) {
        watch->statm = statm;
        watch->ceiling = measure(watch).total + limit;
    }
    if (watch && start_thread(watch)) {
        *started = watch;
        return NULL;
    }
    (void)close(statm);
    memory_free(watch);
    return error_no_memory();
}

void rss_watch_stop(rss_watch *watch)
{
    if (!watch)
        return;
    atomic_store(&watch->is_stopping, true);
    (void)pthread_join(watch->thread, NULL);
    (void)close(watch->statm);
    memory_free(watch);
}
