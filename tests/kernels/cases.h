/* Random valid steps of each primitive, with their operands' elements, for the kernel tests. */
#pragma once

#include "base/step.h"

/* What an operand's elements are drawn from. */
typedef enum value_kind {
    VALUES_WILD,     /* the whole range, with NaN, infinities, zeros and ties */
    VALUES_TAME,     /* reals within [-1, 1], whose sums have a bounded error */
    VALUES_HOLED,    /* tame, but now and then NaN or infinite */
    VALUES_NEAR_ONE, /* whose products neither overflow nor vanish */
    VALUES_LOGITS,   /* far apart, and often masked */
    VALUES_MASK,     /* tame, or more often so low as to hide a score */
    VALUES_DOMINANT, /* square matrices with a large diagonal, whose eigenvalues lie well apart */
    VALUES_INDEX,    /* valid on an axis of length `index_limit` */
    VALUES_PLACE,    /* the same, and not negative */
    VALUES_ROW       /* places along the operand's own first axis */
} value_kind;

/* A step and its inputs. It points into itself, so it cannot be copied. */
typedef struct kernel_case {
    step step;
    operand operands[MAX_OPERANDS];
    instruction program[MAX_INSTRUCTIONS];
    extent patches[(MAX_OPERANDS + MAX_INSTRUCTIONS) * MAX_RANK];
    int64_t starts[MAX_RANK], steps[MAX_RANK];
    value_kind values[MAX_OPERANDS];
    int64_t index_limit;
    /* A real result is judged relative to its size or to this, whichever is more. It is not zero
     * where terms can cancel. */
    double scale;
    double slack;             /* an error that a kernel's documented rounding adds */
    void *data[MAX_OPERANDS]; /* of the inputs, after case_fill */
    void *blocks[MAX_OPERANDS];
} kernel_case;

/* Starts a case with no operands but its result, which is dense. */
void case_start(kernel_case *drawn, primitive primitive, weft_dtype dtype, const weft_shape *shape);
/* Adds a dense operand. */
operand *case_add(kernel_case *drawn, weft_dtype dtype, const weft_shape *shape, value_kind values);
/* Makes the next-to-last axis the contiguous one. */
void store_by_columns(operand *matrix);
/* Draws a step whose step_dtype is `dtype`. */
void case_draw(kernel_case *drawn, primitive primitive, weft_dtype dtype);
/* Gives a step on halves a result of float32. */
void case_widen_result(kernel_case *drawn);
/* A map of one instruction on dense vectors. Only a cast heeds `cast_to`. */
void case_of_function(kernel_case *drawn, scalar_id function, weft_dtype dtype, weft_dtype cast_to,
                      int64_t count);
/* Allocates and draws the inputs. case_free releases them. */
void case_fill(kernel_case *drawn);
void case_free(kernel_case *drawn);

/* True once in so many times. */
bool chance(int odds);
weft_dtype draw_dtype(dtype_set types);
