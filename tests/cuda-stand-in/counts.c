#include "tests/cuda-stand-in/counts.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/cuda-stand-in/machine.h"

static event_total totals[MAX_DEVICES][EVENT_KIND_COUNT];

/* The log's descriptor, or -1 if there is none. */
static int log_file(void)
{
    static bool has_looked;
    static int file = -1;
    const char *path = has_looked ? NULL : getenv("CUDA_STAND_IN_LOG");
    has_looked = true;
    if (path && *path) {
        file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, S_IRUSR | S_IWUSR);
        if (file < 0)
            misuse("cannot write %s", path);
    }
    return file;
}

void count_event(int device, event_kind kind, size_t bytes, const char *detail)
{
#define EVENT_NAME(ID, name) #name,
    static const char *const names[] = {EVENTS(EVENT_NAME)};
    totals[device][kind].count++;
    totals[device][kind].bytes += (int64_t)bytes;
    if (log_file() >= 0)
        (void)dprintf(log_file(), "%d %d %s %zu %s\n", getpid(), the_machine()->physical[device],
                      names[kind], bytes, detail ? detail : "-");
}

event_total stand_in_total(int device, event_kind kind)
{
    LOCKED;
    event_total sum = {0};
    for (int i = 0; i < MAX_DEVICES; i++)
        if (device == i || device == ALL_DEVICES) {
            sum.count += totals[i][kind].count;
            sum.bytes += totals[i][kind].bytes;
        }
    return sum;
}
