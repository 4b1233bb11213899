/* The tree that factors a tall panel. At each level the rows are cut into leaves, which are one
 * batch. A leaf passes on as many rows as the panel has columns.
 *
 * The first level has so many leaves that all the others divide evenly. So a level reads the
 * results of the one before where they lie. The few rows that are in no leaf of the first level go
 * straight to the root, as do those of the panel's diagonal block. */
#pragma once

#include "graph/tiled/blocking.h"

/* Each level has at most half the rows of the one before. */
enum { MOST_TREE_LEVELS = 64 };

typedef struct tree_level {
    int64_t leaves; /* 0 if the rows are few enough for the root */
    int64_t height; /* of a leaf */
} tree_level;

tree_level tree_level_of(const node *rows, site at);
/* A view of the first rows as a batch, with a new axis before the matrices'. */
node *tree_leaves(node *rows, tree_level level);
/* The reverse of tree_leaves: the matrices along that axis, one below the other. */
node *tree_stacked(node *leaves);
/* Returns the rows of the root, in one tile: the first `width` of the panel x, then what the last
 * level has passed on, then the rows of x that the level `first` left out. */
node *tree_root(node *x, int64_t width, node *passed, tree_level first, site at);
