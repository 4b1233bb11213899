/* What the devices have been asked to do. A test in C calls stand_in_total, and one in Python reads
 * the log that $CUDA_STAND_IN_LOG names (tests/python/stand_in.py). Work counts when it is queued.
 *
 * Each line of the log is "PROCESS DEVICE EVENT BYTES DETAIL". DEVICE is the number in the whole
 * machine, whatever CUDA_VISIBLE_DEVICES shows the process. Processes can share one log. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* clang-format off */
#define EVENTS(X) \
    X(CONTEXT, context)   /* a context was opened */ \
    X(RESET, reset) \
    X(ALLOCATE, allocate) \
    X(FREE, free) \
    X(PIN, pin)           /* host memory was registered, or allocated pinned */ \
    X(UPLOAD, upload)     /* from the host */ \
    X(DOWNLOAD, download) /* to the host */ \
    X(PAGEABLE, pageable) /* an upload or download again, if its host memory was not pinned */ \
    X(PEER, peer)         /* to this device from another, which the detail names */ \
    X(COPY, copy)         /* within the device */ \
    X(LAUNCH, launch)     /* a kernel, or a library's call; the detail names it */ \
    X(WAIT, wait)         /* the host blocked on a stream, an event or the whole device */
/* clang-format on */

typedef enum event_kind {
#define EVENT_ENUMERATOR(ID, name) EVENT_##ID,
    EVENTS(EVENT_ENUMERATOR) EVENT_KIND_COUNT
} event_kind;

enum { ALL_DEVICES = -1 };

typedef struct event_total {
    int64_t count, bytes;
} event_total;

/* `detail` is one word, or NULL. */
void count_event(int device, event_kind kind, size_t bytes, const char *detail);

/* The total since the process began, for one device or ALL_DEVICES. It is weak, so that its address
 * is null in a test that does not run on the stand-in. */
__attribute__((weak, visibility("default"))) event_total stand_in_total(int device,
                                                                        event_kind kind);
