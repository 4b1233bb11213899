#include "tests/cuda-stand-in/streams.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "tests/cuda-stand-in/counts.h"
#include "tests/cuda-stand-in/machine.h"

enum { POLLS_BEFORE_READY = 2 };

typedef struct work {
    STAILQ_ENTRY(work) link;
    work_function *run;
    alignas(max_align_t) char arguments[];
} work;

/* A destroyed stream's record is kept, since events may mark it, and so that its use is caught. */
struct CUstream_st {
    LIST_ENTRY(CUstream_st) link;
    STAILQ_HEAD(, work) queue;
    uint64_t posted, done;
    int device;
    int polls;
    bool is_blocking; /* it takes turns with the default stream */
    bool is_destroyed;
};

static LIST_HEAD(, CUstream_st) live[MAX_DEVICES];
static cudaStream_t defaults[MAX_DEVICES];

cudaStream_t stream_create(int device, bool is_blocking)
{
    cudaStream_t stream = allocate(1, sizeof *stream);
    STAILQ_INIT(&stream->queue);
    stream->device = device;
    stream->is_blocking = is_blocking;
    LIST_INSERT_HEAD(&live[device], stream, link);
    return stream;
}

void stream_destroy(cudaStream_t stream)
{
    mark_reach(stream_end(stream));
    LIST_REMOVE(stream, link);
    stream->is_destroyed = true;
}

cudaStream_t stream_resolve(cudaStream_t stream)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): CUDA names these streams by small numbers. */
    if (stream && stream != cudaStreamLegacy && stream != cudaStreamPerThread) {
        if (stream->is_destroyed)
            misuse("a stream is used after it was destroyed, or after its device was reset");
        return stream;
    }
    int device = device_enter();
    if (!defaults[device])
        defaults[device] = stream_create(device, true);
    return defaults[device];
}

int stream_device(cudaStream_t stream)
{
    return stream->device;
}

/* The default stream waits for the blocking streams, and each of those waits for it. */
static void take_turn(cudaStream_t stream)
{
    cudaStream_t legacy = defaults[stream->device];
    if (!stream->is_blocking)
        return;
    for (cudaStream_t other = LIST_FIRST(&live[stream->device]); other;
         other = LIST_NEXT(other, link))
        if (other != stream && other->is_blocking && (stream == legacy || other == legacy))
            mark_reach((stream_mark){other, other->posted});
}

void stream_post(cudaStream_t stream, work_function *run, const void *arguments, size_t size)
{
    take_turn(stream);
    work *posted = allocate(1, sizeof *posted + size);
    posted->run = run;
    memcpy(posted->arguments, arguments, size);
    STAILQ_INSERT_TAIL(&stream->queue, posted, link);
    stream->posted++;
    stream->polls = 0;
}

void stream_launch(cudaStream_t stream, const char *name, work_function *run, const void *arguments,
                   size_t size)
{
    stream = stream_resolve(stream);
    expect_current(stream->device, "a launch's stream");
    count_event(stream->device, EVENT_LAUNCH, 0, name);
    if (!the_machine()->only_counts)
        stream_post(stream, run, arguments, size);
}

stream_mark stream_end(cudaStream_t stream)
{
    take_turn(stream);
    return (stream_mark){stream, stream->posted};
}

void mark_reach(stream_mark mark)
{
    cudaStream_t stream = mark.stream;
    while (stream && stream->done < mark.position) {
        work *next = STAILQ_FIRST(&stream->queue);
        STAILQ_REMOVE_HEAD(&stream->queue, link);
        next->run(stream->device, next->arguments);
        stream->done++;
        free(next);
    }
}

bool mark_poll(stream_mark *mark)
{
    if (mark->polls++ >= POLLS_BEFORE_READY)
        mark_reach(*mark);
    return !mark->stream || mark->stream->done >= mark->position;
}

bool stream_poll(cudaStream_t stream)
{
    stream_mark end = stream_end(stream);
    end.polls = stream->polls;
    bool is_idle = mark_poll(&end);
    stream->polls = is_idle ? 0 : end.polls;
    return is_idle;
}

void streams_finish(int device)
{
    for (cudaStream_t stream = LIST_FIRST(&live[device]); stream; stream = LIST_NEXT(stream, link))
        mark_reach(stream_end(stream));
}

void streams_destroy(int device)
{
    while (!LIST_EMPTY(&live[device]))
        stream_destroy(LIST_FIRST(&live[device]));
    defaults[device] = NULL;
}
