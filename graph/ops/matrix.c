/* Products of matrices. */
#include "graph/ops/support.h"

static void lower_matmul(lowering *op)
{
    op->outputs[0] = emit_matmul(op->inputs[0], op->inputs[1]);
}

static node *gemm_operand(lowering *op, size_t index, const char *what, const char *transposed)
{
    node *x = op->inputs[index];
    if (x->shape.rank != 2)
        LOWER_FAIL(op, "%s has the wrong shape: expected a matrix, got %s", what,
                   shape_text(&x->shape).text);
    return op_flag(op, transposed, false) ? emit_move_axis(x, 0, 1) : x;
}

static node *scaled(node *x, weft_dtype dtype, double factor)
{
    x = emit_cast(x, dtype);
    return factor == 1 ? x : emit_binary(SCALAR_MUL, x, scalar_like(x, factor));
}

static void lower_gemm(lowering *op)
{
    node *a = gemm_operand(op, 0, "A", "transA"), *b = gemm_operand(op, 1, "B", "transB");
    node *product = emit_matmul(a, b), *addend = op_optional(op, 2);
    double alpha = op_real(op, "alpha", 1), beta = addend ? op_real(op, "beta", 1) : 0;
    if (addend) {
        expect_dtype(op, "C", addend, a->dtype);
        expect_broadcast(op, "C", addend, &product->shape);
    }
    /* The factors are real even where the matrices are not. */
    bool native = dtype_in(a->dtype, DTYPES_REAL) || (alpha == 1 && (beta == 1 || beta == 0));
    weft_dtype dtype = native ? a->dtype : WEFT_FLOAT64;
    node *result = scaled(product, dtype, alpha);
    /* As in BLAS, a beta of 0 leaves C unread, NaNs and all. */
    if (addend && beta != 0)
        result = emit_binary(SCALAR_ADD, result, scaled(addend, dtype, beta));
    op->outputs[0] = emit_cast(result, a->dtype);
}

/* Swaps the first slice along an axis with the one at `place`, which differs between matrices. */
static node *bring_first(node *x, int axis, node *place)
{
    node *sources =
        FORMULA("where(equal(a, 0), b, where(equal(a, b), 0, a))", places_along(x, axis), place);
    return emit_gather(x, emit_broadcast(sources, &x->shape), axis);
}

/* Gaussian elimination. With complete pivoting, a pivot is 0 only where all that is left is 0, and
 * that keeps the gradient right for singular matrices. */
static void lower_determinant(lowering *op)
{
    enum { LARGEST_SIZE = 1024 }; /* each row takes its own nodes */
    weft_shape batch = op->inputs[0]->shape;
    batch.rank -= 2;
    int64_t size = batch.dims[batch.rank], count = shape_count(&batch);
    expect_length(op, "the last axis", (size_t)batch.dims[batch.rank + 1], (size_t)size);
    if (size > LARGEST_SIZE)
        LOWER_UNSUPPORTED(op, "a matrix of %" PRId64 " rows is past the limit of %d", size,
                          LARGEST_SIZE);
    node *x = emit_reshape(op->inputs[0], SHAPE(count, size, size));
    node *result = emit_fill(op->graph, x->dtype, SHAPE(count, 1, 1), 1);
    for (; size > 0; size--) {
        node *best = emit_insert_axis(
            emit_argreduce(SCALAR_MAX, merge_axes_from(FORMULA("abs(a)", x), 1), 1, false), 2);
        node *length = scalar_like(best, (double)size);
        node *row = FORMULA("a / b", best, length), *column = FORMULA("mod(a, b)", best, length);
        x = bring_first(bring_first(x, 1, row), 2, column);
        node *top = emit_slice_axis(x, 1, 0, 1, 1), *below = emit_slice_axis(x, 1, 1, 1, size - 1);
        node *pivot = emit_slice_axis(top, 2, 0, 1, 1);
        result = FORMULA("a * where(c, b, -b)", result, pivot,
                         FORMULA("equal(equal(a, 0), equal(b, 0))", row, column));
        x = FORMULA("a - b / where(equal(d, 0), 1, d) * c",
                    emit_slice_axis(below, 2, 1, 1, size - 1), emit_slice_axis(below, 2, 0, 1, 1),
                    emit_slice_axis(top, 2, 1, 1, size - 1), pivot);
    }
    op->outputs[0] = emit_reshape(result, &batch);
}

const op_row matrix_ops[] = {
    {"MatMul", NULL, 1, 0, 2, 2, 1, DTYPES_NUMBER, 1, 0, lower_matmul,
     "Matrix product, with NumPy's vectors and batch axes"},
    {"Gemm", NULL, 6, 0, 2, 3, 1, DTYPES_NUMBER, 2, 0, lower_gemm,
     "alpha A B + beta C, with either factor transposed"},
    {"Det", NULL, 11, 0, 1, 1, 1, DTYPES_REAL, 2, 0, lower_determinant,
     "Determinant of each matrix"},
    {0},
};
