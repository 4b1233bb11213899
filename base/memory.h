/* Every allocation of the library goes through here. Each function returns NULL on failure. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum { MEMORY_ALIGNMENT = 64 };

/* Whether `ulimit -v` and `ulimit -d` leave room for this many more bytes, plus a margin. The
 * margin is for the libraries underneath, which abort when an allocation fails. The functions below
 * check this themselves; call it before a library allocates. */
bool memory_has_room(size_t bytes);
/* Whether `ulimit -v` or `ulimit -d` is set. */
bool memory_is_capped(void);

void *memory_zeroed(size_t count, size_t size);
/* Uninitialised and aligned to MEMORY_ALIGNMENT, for tensors. Zero bytes is a valid request. */
void *memory_aligned(size_t bytes);
void memory_free(void *memory);
/* Makes room for `count` items in the heap array that `*(T **)items` points to. New room is
 * zeroed. On failure the array is unchanged. */
bool memory_reserve(void *items, size_t *capacity, size_t count, size_t item_size);

static inline size_t memory_round_up(size_t bytes)
{
    return (bytes + MEMORY_ALIGNMENT - 1) / MEMORY_ALIGNMENT * MEMORY_ALIGNMENT;
}

/* Zeroed allocations that are freed all at once. An arena of all zeros is empty. */
typedef struct arena {
    struct arena_block *blocks;
    char *next;
    size_t left;
    size_t total;
} arena;

void *arena_alloc(arena *arena, size_t count, size_t size);
void *arena_copy(arena *arena, const void *source, size_t bytes);
char *arena_string(arena *arena, const char *text);
char *arena_format(arena *arena, const char *format, ...) __attribute__((format(printf, 2, 3)));
char *arena_format_list(arena *arena, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));
/* Does memory_reserve for an array that lives in the arena, or on the heap if `arena` is NULL. */
bool arena_reserve(arena *arena, void *items, size_t *capacity, size_t count, size_t item_size);
void arena_free(arena *arena);
