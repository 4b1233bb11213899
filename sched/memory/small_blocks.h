/* Small blocks of memory that are kept for reuse. Each call of a function makes and frees a few
 * tensors and arrays, and in a loop over small values malloc would take a third of the time. */
#pragma once

#include <string.h>

#include "base/memory.h"
#include "base/probe.h"

enum { SMALL_BLOCK_SIZES = 64, MOST_KEPT_BLOCKS = 32 };

/* All zeros is empty. List i has blocks of i + 1 times MEMORY_ALIGNMENT bytes. */
typedef struct small_blocks {
    struct kept_block {
        struct kept_block *next;
        size_t count; /* from this one to the end of its list */
    } * lists[SMALL_BLOCK_SIZES];
} small_blocks;

static inline size_t small_block_list(size_t bytes)
{
    return bytes ? (bytes - 1) / MEMORY_ALIGNMENT : 0;
}

/* As memory_aligned. A block of any size may be asked for, but only small ones are kept. */
static inline void *small_block_take(small_blocks *blocks, size_t bytes)
{
    size_t list = small_block_list(bytes);
    if (list >= SMALL_BLOCK_SIZES || !blocks->lists[list])
        return memory_aligned(PROBE_GAP ? bytes : (list + 1) * MEMORY_ALIGNMENT);
    struct kept_block *block = blocks->lists[list];
    blocks->lists[list] = block->next;
    return block;
}

static inline void *small_block_zeroed(small_blocks *blocks, size_t bytes)
{
    void *block = small_block_take(blocks, bytes);
    return block ? memset(block, 0, bytes) : NULL;
}

/* `bytes` is what was asked for. NULL is allowed. Under AddressSanitizer no block is kept, so that
 * it sees every use of a freed one. */
static inline void small_block_give(small_blocks *blocks, void *block, size_t bytes)
{
    size_t list = small_block_list(bytes);
    struct kept_block *first = list < SMALL_BLOCK_SIZES ? blocks->lists[list] : NULL;
    size_t count = first ? first->count : 0;
    if (PROBE_GAP || !block || list >= SMALL_BLOCK_SIZES || count == MOST_KEPT_BLOCKS) {
        memory_free(block);
        return;
    }
    blocks->lists[list] = block;
    *blocks->lists[list] = (struct kept_block){first, count + 1};
}

static inline void small_blocks_free(small_blocks *blocks)
{
    for (size_t list = 0; list < SMALL_BLOCK_SIZES; list++)
        while (blocks->lists[list])
            memory_free(small_block_take(blocks, (list + 1) * MEMORY_ALIGNMENT));
}
