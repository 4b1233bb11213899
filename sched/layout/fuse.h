/* Fusion: the choice of the nodes that are computed inside a later node's program, and so are never
 * stored. A program is one step with one result, that of its root.
 *
 * A map joins its readers' programs where that repeats little work. Views, concats and embeds join
 * as index arithmetic (sched/layout/index_map.h), so a stencil is one step however it is spelled,
 * and so is its adjoint. sched/layout/fused_step.h writes the steps. */
#pragma once

#include "sched/layout/index_map.h"
#include "sched/layout/layout.h"

/* A node as one program reads it, through one index map. */
struct fused_value {
    node *x;
    fused_program *program;
    const index_map *map; /* NULL if x is one number throughout */
    /* NULL for an operand. A member has one for each of x's inputs, NULL where it reads none. */
    fused_value **inputs;
    fused_value *next_of_node, *next_in_program, *next_member;
    int number; /* among the step's values, once that is written */
};

/* What a program holds so far. The lists only grow at their heads, so a copy can undo a change. */
typedef struct program_contents {
    fused_value *values;
    int value_count;
    fused_value *members;                 /* each before its readers */
    struct patch_side *sides;             /* of the patches, within the result */
    int instruction_count, operand_count; /* upper bounds */
    dtype_set zeros;                      /* that embeds need, as operands */
} program_contents;

struct fused_program {
    fused_value root;
    index_map identity;
    program_contents contents, accepted;
};

/* Sets each node's `values`, `is_stored` and `program`. `nodes` are in an order in which they can
 * be computed. */
void fuse_choose(layout *layout, node *const *nodes, size_t count);
