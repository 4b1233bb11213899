/* Hooks that let tests make allocations fail, and let AddressSanitizer see inside arenas and
 * mappings. They cost an ordinary run no more than one load for each allocation. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* While `is_on`, requests are counted and some are refused. A request is any allocation through
 * base/memory.h, including one from an arena. */
typedef struct memory_probe {
    atomic_bool is_on;
    _Atomic int64_t requests;
    _Atomic int64_t first_refused, last_refused; /* the requests that fail, counted from 1 */
} memory_probe;

extern memory_probe the_memory_probe;

/* AddressSanitizer knows only the ends of heap blocks. These tell it of other ends, such as those
 * within an arena's block or a mapped file's last page. */
#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define HAS_ADDRESS_SANITIZER 1
#endif
#endif
#if defined __SANITIZE_ADDRESS__ || defined HAS_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#define PROBE_FORBID(bytes, size) ASAN_POISON_MEMORY_REGION(bytes, size)
#define PROBE_ALLOW(bytes, size) ASAN_UNPOISON_MEMORY_REGION(bytes, size)
enum { PROBE_GAP = 16 };
#else
#define PROBE_FORBID(bytes, size) ((void)(bytes), (void)(size))
#define PROBE_ALLOW(bytes, size) ((void)(bytes), (void)(size))
enum { PROBE_GAP = 0 };
#endif
