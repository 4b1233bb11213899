/* Index maps: which element of a node each element of a fused program's result reads. Slices,
 * transposes, broadcasts, concats and embeds change the map on the way from the result to the
 * operands, and so cost nothing. */
#pragma once

#include "sched/layout/view.h"

/* Along one of the node's axes, the result's element i reads `start + step * i[along]`. */
typedef struct index_rule {
    int64_t along, start, step;
} index_rule;

/* The struct has no padding, and what it does not use is zero, so equal maps are equal bytes. */
typedef struct index_map {
    int64_t rank;           /* of the result */
    extent patch[MAX_RANK]; /* the box of the result that reads the node; never empty */
    index_rule rules[MAX_RANK];
} index_map;

index_map index_map_identity(const weft_shape *shape);
int64_t index_map_volume(const index_map *map);
bool patches_equal(const index_map *a, const index_map *b);

/* Whether x only moves its inputs' elements, in a way that an index map can follow. */
bool node_maps_indices(const node *x);
/* From the map of such a node, gives that of one input. False if no element reads that input. */
bool index_map_follow(const index_map *map, const node *x, int input, index_map *followed);
/* The node's elements in the order in which the patch reads them, in the patch's shape. */
view index_map_view(const index_map *map, const view *source);
