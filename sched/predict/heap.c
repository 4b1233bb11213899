#include "sched/predict/heap.h"

#include "base/memory.h"

static bool precedes(heap_item a, heap_item b)
{
    return a.key < b.key || (a.key == b.key && a.value < b.value);
}

static void rise(heap *heap, size_t place, heap_item item)
{
    for (; place && precedes(item, heap->items[(place - 1) / 2]); place = (place - 1) / 2)
        heap->items[place] = heap->items[(place - 1) / 2];
    heap->items[place] = item;
}

bool heap_push(heap *heap, heap_item item)
{
    if (heap->count == heap->capacity &&
        !memory_reserve(&heap->items, &heap->capacity, heap->count + 1, sizeof item))
        return false;
    rise(heap, heap->count++, item);
    return true;
}

heap_item heap_pop(heap *heap)
{
    heap_item *items = heap->items, least = items[0];
    size_t count = --heap->count, hole = 0;
    for (size_t child = 1; child < count; child = 2 * hole + 1) {
        child += child + 1 < count && precedes(items[child + 1], items[child]);
        items[hole] = items[child];
        hole = child;
    }
    rise(heap, hole, items[count]);
    return least;
}
