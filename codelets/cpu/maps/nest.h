/* Loop nests: what the CPU makes of a map or a piecewise step before it runs one.
 *
 * A map is one nest. A piecewise step has one for each piece, a box in which every choice is
 * decided. A nest has only the values that its result depends on, no choices, and as few axes as
 * its operands allow. Unlike a step's result, a nest's may have gaps. */
#pragma once

#include "base/error.h"
#include "base/step.h"

enum { MAX_VALUES = MAX_OPERANDS + MAX_INSTRUCTIONS };

typedef struct nest_operand {
    weft_dtype dtype;
    int source;       /* which of the step's operands it is a part of */
    int64_t size;     /* of an element */
    int64_t offset;   /* in bytes, from the first element of the source */
    int64_t *strides; /* in elements */
} nest_operand;

/* Values are numbered as a map's are. A nest without instructions copies its one input. */
typedef struct nest {
    struct nest *next;
    int rank; /* at least 1 */
    int operand_count, instruction_count;
    /* If not 0, the piece has rows this many elements apart, and the nest goes through them as
     * through one, over the narrow gaps between them. Later nests write those gaps again. */
    int64_t bridged_pitch;
    /* Bridging would spoil an input that the result replaces. So such a piece has a second nest,
     * which does not bridge, and which stands in for the first in a step that works in place. */
    bool is_stand_in;
    int64_t *dims;
    nest_operand *operands;
    instruction *program;
} nest;

/* Gives a step's nests, in the order in which they must run. The caller frees them. */
weft_error *nests_of_step(const step *step, nest **first);
void nests_free(nest *first);

static inline weft_dtype nest_value_dtype(const nest *nest, int value)
{
    return value < nest->operand_count ? nest->operands[value].dtype
                                       : nest->program[value - nest->operand_count].dtype;
}

/* The product of the dimensions from `first_axis` on. */
static inline int64_t nest_span(const nest *nest, int first_axis)
{
    int64_t count = 1;
    for (int axis = first_axis; axis < nest->rank; axis++)
        count *= nest->dims[axis];
    return count;
}

/* Moves `place` to the next index of the first `axes` axes, and the operands' `data` with it.
 * False after the last. */
static inline bool nest_advance(const nest *nest, int axes, int64_t *place, char **data)
{
    for (int axis = axes - 1; axis >= 0; axis--) {
        bool wraps = ++place[axis] == nest->dims[axis];
        for (int i = 0; i < nest->operand_count; i++)
            data[i] += (wraps ? 1 - nest->dims[axis] : 1) * nest->operands[i].strides[axis] *
                       nest->operands[i].size;
        if (!wraps)
            return true;
        place[axis] = 0;
    }
    return false;
}
