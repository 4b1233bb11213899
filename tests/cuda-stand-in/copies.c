#include "tests/cuda-stand-in/copies.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda-stand-in/counts.h"
#include "tests/cuda-stand-in/machine.h"
#include "tests/cuda-stand-in/memory.h"

/* When the stand-in only counts it still makes copies up to this size, since the host reads back
 * flags and sizes that it has written. */
enum { SMALL_BYTES = 4096 };

typedef struct copy_end {
    int device;
    bool is_pageable;
    char *storage;
} copy_end;

typedef struct queued_copy {
    copy request;
    int to_device, from_device;
    void *staged; /* the rows of a pageable source, which CUDA reads before the call returns */
} queued_copy;

static copy_end find_end(const void *address, size_t pitch, const copy *request)
{
    const region *found =
        region_of(address, (request->height - 1) * pitch + request->width, "a copy");
    if (!found)
        return (copy_end){HOST, true, (char *)address};
    return (copy_end){found->device, false,
                      found->storage + ((const char *)address - found->address)};
}

static void copy_rows(char *to, const char *from, const copy *request)
{
    for (size_t row = 0; row < request->height; row++)
        memcpy(to + row * request->to_pitch, from + row * request->from_pitch, request->width);
}

static void run_copy(int device, void *arguments)
{
    (void)device;
    const queued_copy *queued = arguments;
    const copy *request = &queued->request;
    copy_end to = find_end(request->to, request->to_pitch, request);
    copy_end from = find_end(request->from, request->from_pitch, request);
    if (to.device != queued->to_device || from.device != queued->from_device)
        misuse("device memory was freed before a copy that uses it had ended");
    copy_rows(to.storage, from.storage, request);
    free(queued->staged);
}

static void stage_source(queued_copy *queued)
{
    copy *request = &queued->request;
    copy packing = *request;
    packing.to_pitch = request->width;
    queued->staged = allocate(request->height, request->width);
    copy_rows(queued->staged, request->from, &packing);
    request->from = queued->staged;
    request->from_pitch = request->width;
}

static void check_direction(enum cudaMemcpyKind kind, copy_end to, copy_end from)
{
    bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
    bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
    if (kind != cudaMemcpyDefault &&
        (to_device != (to.device != HOST) || from_device != (from.device != HOST)))
        misuse("a copy from %s to %s is given %s and %s memory", from_device ? "device" : "host",
               to_device ? "device" : "host", from.device == HOST ? "host" : "device",
               to.device == HOST ? "host" : "device");
}

static void count_copy(copy_end to, copy_end from, size_t bytes)
{
    if (to.device == HOST && from.device == HOST)
        return;
    int device = to.device == HOST ? from.device : to.device;
    if (to.device == from.device) {
        count_event(device, EVENT_COPY, bytes, NULL);
    } else if (to.device == HOST || from.device == HOST) {
        count_event(device, to.device == HOST ? EVENT_DOWNLOAD : EVENT_UPLOAD, bytes, NULL);
    } else {
        char source[16];
        (void)snprintf(source, sizeof source, "%d", the_machine()->physical[from.device]);
        count_event(device, EVENT_PEER, bytes, source);
    }
    if (to.is_pageable || from.is_pageable)
        count_event(device, EVENT_PAGEABLE, bytes, to.is_pageable ? "download" : "upload");
}

void copy_post(copy request, cudaStream_t stream)
{
    (void)device_enter();
    stream = stream_resolve(stream);
    size_t bytes = request.width * request.height;
    if (!bytes)
        return;
    if (request.width > request.to_pitch || request.width > request.from_pitch)
        misuse("a copy's rows of %zu bytes are longer than their pitch", request.width);
    copy_end to = find_end(request.to, request.to_pitch, &request);
    copy_end from = find_end(request.from, request.from_pitch, &request);
    check_direction(request.kind, to, from);
    count_copy(to, from, bytes);
    if (the_machine()->only_counts && bytes > SMALL_BYTES)
        return;
    queued_copy queued = {request, to.device, from.device};
    if (from.is_pageable)
        stage_source(&queued);
    stream_post(stream, run_copy, &queued, sizeof queued);
}

void copy_blocking(copy request)
{
    copy_post(request, NULL);
    const region *to = region_at(request.to);
    const region *from = region_at(request.from);
    if (!to || to->device == HOST || (from && from->device == HOST))
        mark_reach(stream_end(stream_resolve(NULL)));
}

typedef struct fill {
    void *to;
    int value;
    size_t size;
} fill;

static void run_fill(int device, void *arguments)
{
    const fill *queued = arguments;
    memset(storage_of(device, queued->to, queued->size, "a fill"), queued->value, queued->size);
}

void fill_post(void *to, int value, size_t size, cudaStream_t stream)
{
    stream = stream_resolve(stream);
    if (!size)
        return;
    (void)storage_of(stream_device(stream), to, size, "a fill");
    if (!the_machine()->only_counts || size <= SMALL_BYTES)
        stream_post(stream, run_fill, &(fill){to, value, size}, sizeof(fill));
}
