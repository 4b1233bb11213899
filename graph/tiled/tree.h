/* The tree that factors a tall panel. At each level the rows are cut into leaves, which are one
 * batch. A leaf passes on as many rows as the panel has columns. The few rows that are in no leaf
 * pass on as they are, and the rows of the panel's diagonal block go straight to the root. */
#pragma once

#include "graph/tiled/blocking.h"

typedef struct tree_level {
    int64_t leaves; /* 0 if the rows are few enough for the root */
    int64_t height; /* of a leaf */
} tree_level;

tree_level tree_level_of(const node *rows, site at);
/* A view of the first rows as a batch, with a new axis before the matrices'. */
node *tree_leaves(node *rows, tree_level level);
/* The reverse of tree_leaves: the matrices along that axis, one below the other. */
node *tree_stacked(node *leaves);
/* Returns the next level's rows: the leaves' results, and then the rows that were in no leaf. */
node *tree_next_rows(node *results, node *rows, tree_level level, site at);
/* Returns the rows of the root, in one tile. */
node *tree_root(node *top, node *rows, site at);
