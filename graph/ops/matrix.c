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

const op_row matrix_ops[] = {
    {"MatMul", NULL, 1, 0, 2, 2, 1, DTYPES_NUMBER, 1, 0, lower_matmul,
     "Matrix product, with NumPy's vectors and batch axes"},
    {"Gemm", NULL, 6, 0, 2, 3, 1, DTYPES_NUMBER, 2, 0, lower_gemm,
     "alpha A B + beta C, with either factor transposed"},
    {0},
};
