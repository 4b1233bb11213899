/* Device memory, and the host memory that is pinned.
 *
 * A device's address lies in pages that cannot be read or written, so the host faults on it. The
 * bytes are elsewhere, in its *storage*, which only copies, kernels and the libraries reach. New
 * storage has every bit set, which is NaN in each real type, and it ends at a page that faults. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { HOST = -1 };

typedef struct region {
    char *address;
    size_t size;
    int device;        /* HOST for pinned memory */
    char *storage;     /* for pinned memory, the address itself */
    bool is_allocated; /* by the stand-in, and not registered by the caller */
} region;

/* NULL if the device is full. */
void *memory_allocate(int device, size_t size);
void *memory_allocate_pinned(size_t size);
/* False if some of the bytes are pinned already. */
bool memory_register(void *address, size_t size);
/* Frees or unregisters a region. */
void memory_release(const region *released);
void memory_release_device(int device);
size_t memory_used(int device);

/* The region that holds an address; NULL for pageable memory. */
const region *region_at(const void *address);
/* As region_at, for bytes that must not pass the region's end. `user` is for the message. */
const region *region_of(const void *address, size_t size, const char *user);
/* Where work on `device` finds these bytes, which must be that device's own or pinned. */
void *storage_of(int device, const void *address, size_t size, const char *user);

/* Whether the process may write all these bytes of host memory. */
bool host_is_writable(const void *address, size_t size);
