/* Streams, which are as lazy as CUDA allows: work runs only when something waits for it. So a
 * missing wait gives wrong numbers every time, where on a GPU it would do so now and then. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

/* A place in a stream: all the work that was queued before some moment. */
typedef struct stream_mark {
    cudaStream_t stream; /* NULL for a mark that is always reached */
    uint64_t position;
    int polls;
} stream_mark;

typedef void work_function(int device, void *arguments);

cudaStream_t stream_create(int device, bool is_blocking);
void stream_destroy(cudaStream_t stream);
/* Checks a caller's stream, and turns the names of the default stream into the current device's.
 * The functions below take only what this has returned. */
cudaStream_t stream_resolve(cudaStream_t stream);
int stream_device(cudaStream_t stream);

/* Queues a call of `run` on a copy of the arguments. */
void stream_post(cudaStream_t stream, work_function *run, const void *arguments, size_t size);
/* For a library's call: checks that the caller's stream is the current device's, and counts a
 * launch under `name`. Unless the stand-in only counts, it then does as stream_post. */
void stream_launch(cudaStream_t stream, const char *name, work_function *run, const void *arguments,
                   size_t size);

stream_mark stream_end(cudaStream_t stream);
/* Runs the work before the mark. */
void mark_reach(stream_mark mark);
/* Whether the mark is reached. It is not at the first few polls, so that callers meet both answers.
 */
bool mark_poll(stream_mark *mark);
bool stream_poll(cudaStream_t stream);

void streams_finish(int device);
void streams_destroy(int device);
