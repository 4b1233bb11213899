/* A row-major walk over a box, which keeps the offsets of up to three strided operands.
 *
 *     walk_start(&walk);
 *     walk_add(&walk, axis);                  for each axis, outermost first
 *     walk_axis row = walk_take(&walk);       what an inner loop will cover
 *     do ... walk.offsets ... while (walk_next(&walk));
 */
#pragma once

#include "base/shape.h"

/* The operands of a walk, as indices of its strides and offsets. */
enum { TO, FROM, INDEX, WALK_OPERANDS };

typedef struct walk_axis {
    int64_t length;
    int64_t strides[WALK_OPERANDS]; /* in elements */
} walk_axis;

typedef struct walk {
    int rank;
    int64_t offsets[WALK_OPERANDS];
    int64_t place[MAX_RANK];
    walk_axis axes[MAX_RANK];
} walk;

/* Clearing the whole structure would cost more than a small step does. */
static inline void walk_start(walk *walk)
{
    walk->rank = 0;
    for (int i = 0; i < WALK_OPERANDS; i++)
        walk->offsets[i] = 0;
}

/* Drops an axis of length 1, and merges one that continues the axis before it. */
static inline void walk_add(walk *walk, walk_axis axis)
{
    if (axis.length == 1)
        return;
    bool continues = walk->rank > 0;
    for (int i = 0; continues && i < WALK_OPERANDS; i++)
        continues = walk->axes[walk->rank - 1].strides[i] == axis.length * axis.strides[i];
    if (continues)
        axis.length *= walk->axes[--walk->rank].length;
    walk->place[walk->rank] = 0;
    walk->axes[walk->rank++] = axis;
}

/* Removes the last axis. When there is none, that is an axis of length 1. */
static inline walk_axis walk_take(walk *walk)
{
    return walk->rank ? walk->axes[--walk->rank] : (walk_axis){1, {1, 1, 0}};
}

/* False after the last place, and then the walk is back at its first. */
static inline bool walk_next(walk *walk)
{
    for (int i = walk->rank - 1; i >= 0; i--) {
        const walk_axis *axis = &walk->axes[i];
        bool wraps = ++walk->place[i] == axis->length;
        for (int j = 0; j < WALK_OPERANDS; j++)
            walk->offsets[j] += (wraps ? 1 - axis->length : 1) * axis->strides[j];
        if (!wraps)
            return true;
        walk->place[i] = 0;
    }
    return false;
}
