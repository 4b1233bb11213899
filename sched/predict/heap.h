/* A priority queue of numbers. All zeros is an empty one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct heap_item {
    double key;
    int64_t value;
} heap_item;

typedef struct heap {
    heap_item *items; /* the owner frees these */
    size_t count, capacity;
} heap;

/* Returns false if there is no memory. */
bool heap_push(heap *heap, heap_item item);
/* Removes the item with the least key, and among those the least value. */
heap_item heap_pop(heap *heap);
