/* Where a run keeps the patterns of its sparse matrices.
 *
 * A matrix comes from an initializer or from an input, and whatever stays sparse keeps its pattern.
 * So a pattern is known by a slot: the initializer's own, or else the first of the slots in which
 * the frame has the input's parts. Those come after the answers, and stay until the run ends. */
#pragma once

#include "graph/ir/emit_sparse.h"
#include "graph/program/lower.h"

enum { PATTERN_STARTS, PATTERN_COLUMNS, PATTERN_OUTLINE, PATTERN_PARTS };

/* The pattern of an input, by its place. The one past the last is the length of the frame. */
static inline size_t pattern_of_input(const program *program, size_t place)
{
    return program->slot_count + MAX_ANSWERS + PATTERN_PARTS * place;
}

/* The initializer that a pattern is of, or NULL for an input's. */
static inline const model_tensor *pattern_initializer(const program *program, sparse_form form)
{
    return form.pattern < program->slot_count ? program->slots[form.pattern].stored : NULL;
}

static inline bool stored_is_sparse_matrix(const model_tensor *stored)
{
    return stored->values && stored->shape.rank == 2 &&
           dtype_in(stored->dtype, DTYPES_ANY | DTYPES_NARROW);
}

/* The matrix with these values and an initializer's pattern. */
node *emit_stored_pattern(const model_tensor *stored, node *values, sparse_form form);
/* The same with an input's pattern, whose outline is known. */
node *emit_fed_pattern(node *starts, node *columns, const sparse_outline *outline, node *values,
                       sparse_form form);
