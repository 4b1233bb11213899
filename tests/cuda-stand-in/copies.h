/* Copies between the host and the devices, in rows. */
#pragma once

#include "tests/cuda-stand-in/streams.h"

typedef struct copy {
    void *to;
    const void *from;
    size_t width, height; /* the bytes of a row, and the rows */
    size_t to_pitch, from_pitch;
    enum cudaMemcpyKind kind;
} copy;

/* Checks a copy, counts it, and queues it on a caller's stream. */
void copy_post(copy request, cudaStream_t stream);
/* As copy_post on the default stream, and then waits as far as cudaMemcpy does. That is not at all
 * between devices, and only until the source has been read from pageable memory. */
void copy_blocking(copy request);
/* Queues the setting of each of `size` bytes to `value`. */
void fill_post(void *to, int value, size_t size, cudaStream_t stream);
