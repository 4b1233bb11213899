#include "base/memory.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/probe.h"

enum { ARENA_ALIGNMENT = 16, SMALLEST_BLOCK = 4096, LARGEST_BLOCK = 1 << 20 };

/* Checking for room takes system calls, so a thread does it once per LOOK_BYTES that it
 * requests. */
enum { MARGIN_BYTES = 16 << 20, LOOK_BYTES = 256 << 10 };

struct arena_block {
    _Alignas(ARENA_ALIGNMENT) struct arena_block *next;
};

memory_probe the_memory_probe;

static bool is_refused(void)
{
    memory_probe *probe = &the_memory_probe;
    if (!probe->is_on)
        return false;
    int64_t number = ++probe->requests;
    return number >= probe->first_refused && number <= probe->last_refused;
}

bool memory_is_capped(void)
{
    struct rlimit limit;
    return (!getrlimit(RLIMIT_AS, &limit) && limit.rlim_cur != RLIM_INFINITY) ||
           (!getrlimit(RLIMIT_DATA, &limit) && limit.rlim_cur != RLIM_INFINITY);
}

static bool can_map(size_t bytes)
{
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start != MAP_FAILED && !munmap(start, bytes);
}

bool memory_has_room(size_t bytes)
{
    static _Thread_local size_t granted;
    if (bytes < granted) {
        granted -= bytes;
        return true;
    }
    bool has_room = !memory_is_capped() || (bytes <= PTRDIFF_MAX && can_map(bytes + MARGIN_BYTES));
    granted = has_room ? LOOK_BYTES : 0;
    return has_room;
}

static bool size_of_array(size_t count, size_t size, size_t *bytes)
{
    return !__builtin_mul_overflow(count, size, bytes) && *bytes <= PTRDIFF_MAX / 2;
}

void *memory_zeroed(size_t count, size_t size)
{
    size_t bytes = 0;
    if (!size_of_array(count, size, &bytes) || is_refused() || !memory_has_room(bytes))
        return NULL;
    return calloc(1, bytes ? bytes : 1);
}

/* Many systems give huge pages only on request. They spare a large tensor most of its page faults,
 * and reads by index most of their misses in the TLB, though in a virtual machine fresh ones can be
 * slower to fill. Only those wholly inside the block are asked for, so that no more is resident
 * than a memory limit has counted. */
static void ask_for_huge_pages(char *memory, size_t bytes)
{
#ifdef MADV_HUGEPAGE
    enum { HUGE_PAGE_BYTES = 2 << 20 };
    size_t before = -(uintptr_t)memory % HUGE_PAGE_BYTES;
    if (bytes >= 2 * (size_t)HUGE_PAGE_BYTES)
        (void)madvise(memory + before, (bytes - before) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES,
                      MADV_HUGEPAGE);
#else
    (void)memory, (void)bytes;
#endif
}

void *memory_aligned(size_t bytes)
{
    void *memory = NULL;
    if (is_refused() || !memory_has_room(bytes) ||
        posix_memalign(&memory, MEMORY_ALIGNMENT, bytes ? bytes : 1))
        return NULL;
    ask_for_huge_pages(memory, bytes);
    return memory;
}

void memory_free(void *memory)
{
    free(memory);
}

bool arena_reserve(arena *arena, void *items, size_t *capacity, size_t count, size_t item_size)
{
    if (count <= *capacity)
        return true;
    size_t wanted = count > 2 * *capacity ? count : 2 * *capacity;
    void *grown = arena ? arena_alloc(arena, wanted, item_size) : memory_zeroed(wanted, item_size);
    if (!grown)
        return false;
    void *old = NULL;
    memcpy(&old, items, sizeof old);
    if (old)
        memcpy(grown, old, *capacity * item_size);
    if (!arena)
        memory_free(old);
    memcpy(items, &grown, sizeof grown);
    *capacity = wanted;
    return true;
}

bool memory_reserve(void *items, size_t *capacity, size_t count, size_t item_size)
{
    return arena_reserve(NULL, items, capacity, count, item_size);
}

static char *add_block(arena *arena, size_t bytes)
{
    struct arena_block *block = memory_zeroed(1, sizeof *block + bytes);
    if (!block)
        return NULL;
    block->next = arena->blocks;
    arena->blocks = block;
    arena->total += bytes;
    PROBE_FORBID(block + 1, bytes);
    return (char *)(block + 1);
}

static void *carve(arena *arena, size_t bytes)
{
    bytes =
        bytes ? (bytes + ARENA_ALIGNMENT - 1) / ARENA_ALIGNMENT * ARENA_ALIGNMENT : ARENA_ALIGNMENT;
    if (bytes > arena->left) {
        size_t block_size =
            arena->total < LARGEST_BLOCK ? arena->total + SMALLEST_BLOCK : LARGEST_BLOCK;
        if (bytes > block_size / 4)
            return add_block(arena, bytes);
        char *block = add_block(arena, block_size);
        if (!block)
            return NULL;
        arena->next = block;
        arena->left = block_size;
    }
    void *memory = arena->next;
    arena->next += bytes;
    arena->left -= bytes;
    return memory;
}

void *arena_alloc(arena *arena, size_t count, size_t size)
{
    size_t bytes = 0;
    if (!size_of_array(count, size, &bytes) || is_refused())
        return NULL;
    void *memory = carve(arena, bytes + PROBE_GAP);
    if (memory)
        PROBE_ALLOW(memory, bytes);
    return memory;
}

void *arena_copy(arena *arena, const void *source, size_t bytes)
{
    void *copy = arena_alloc(arena, 1, bytes);
    return copy && bytes ? memcpy(copy, source, bytes) : copy;
}

char *arena_string(arena *arena, const char *text)
{
    return arena_copy(arena, text, strlen(text) + 1);
}

char *arena_format_list(arena *arena, const char *format, va_list arguments)
{
    va_list measured;
    va_copy(measured, arguments);
    int length = vsnprintf(NULL, 0, format, measured);
    va_end(measured);
    char *text = length < 0 ? NULL : arena_alloc(arena, (size_t)length + 1, 1);
    if (text)
        (void)vsnprintf(text, (size_t)length + 1, format, arguments);
    return text;
}

char *arena_format(arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = arena_format_list(arena, format, arguments);
    va_end(arguments);
    return text;
}

void arena_free(arena *arena)
{
    while (arena->blocks) {
        struct arena_block *next = arena->blocks->next;
        memory_free(arena->blocks);
        arena->blocks = next;
    }
    *arena = (struct arena){0};
}
