/* Products of matrices. */
#include "graph/ops/support.h"

static void lower_matmul(lowering *op)
{
    op->outputs[0] = emit_matmul(op->inputs[0], op->inputs[1]);
}

/* From opset 29 on, A may be a vector, or have batch axes. */
static node *gemm_operand(lowering *op, size_t index, const char *what, const char *transposed)
{
    node *x = op->inputs[index];
    int rank = x->shape.rank;
    if (rank != 2 && (index > 0 || op->opset < 29))
        LOWER_FAIL(op, "%s has the wrong shape: expected a matrix, got %s", what,
                   shape_text(&x->shape).text);
    return op_int(op, transposed, 0) && rank > 1 ? emit_move_axis(x, rank - 2, rank - 1) : x;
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
    op->outputs[0] = result;
}

/* Returns where each row goes when the rows are sorted by group, and each group starts a new
 * block. */
static node *places_in_blocks(node *groups, int64_t group_count, int64_t block_rows)
{
    graph *graph = groups->graph;
    node *counts = emit_scatter(SCALAR_ADD, emit_fill(graph, WEFT_INT64, SHAPE(group_count), 0),
                                groups, emit_fill(graph, WEFT_INT64, &groups->shape, 1), 0);
    node *gaps = FORMULA("mod(-a, b)", counts, emit_integer(graph, WEFT_INT64, block_rows));
    node *ranks = emit_scatter(SCALAR_CAST, emit_zeros_like(groups), emit_sort(groups, 0, false),
                               emit_iota(graph, node_count(groups)), 0);
    return FORMULA("a + b", ranks,
                   emit_take(FORMULA("a - b", emit_prefix(gaps, 0), gaps), groups, 0));
}

/* Multiplies each row by its group's matrix. A block holds as many rows as the mean group has, so
 * twice as many blocks as groups are enough, and one plan serves however the rows fall into
 * groups. */
static node *product_by_groups(node *rows, node *weights, node *groups)
{
    graph *graph = rows->graph;
    const int64_t *dims = weights->shape.dims;
    int64_t count = node_count(groups), block_rows = divide_up(count, dims[0]);
    int64_t blocks = min_int(count, (count + dims[0] * (block_rows - 1)) / block_rows);
    node *places = places_in_blocks(groups, dims[0], block_rows);
    node *owners = emit_scatter(
        SCALAR_MAX, emit_fill(graph, WEFT_INT64, SHAPE(blocks), 0),
        FORMULA("a / b", places, emit_integer(graph, WEFT_INT64, block_rows)), groups, 0);
    node *blocked = emit_scatter(
        SCALAR_ADD, emit_fill(graph, rows->dtype, SHAPE(blocks * block_rows, dims[1]), 0),
        emit_broadcast(emit_insert_axis(places, 1), &rows->shape), rows, 0);
    node *products = emit_matmul(emit_reshape(blocked, SHAPE(blocks, block_rows, dims[1])),
                                 emit_take(weights, owners, 0));
    return emit_take(emit_reshape(products, SHAPE(blocks * block_rows, dims[2])), places, 0);
}

static void lower_grouped_matmul(lowering *op)
{
    node *x = op->inputs[0], *weights = op->inputs[1];
    expect_rank(op, "input", x, 2);
    expect_rank(op, "weights", weights, 3);
    expect_rank(op, "group_indices", op->inputs[2], 2);
    expect_dtype(op, "weights", weights, x->dtype);
    weights = op_int(op, "transB", 0) ? emit_move_axis(weights, 1, 2) : weights;
    const int64_t *dims = weights->shape.dims;
    int64_t tokens = x->shape.dims[0], picks = op->inputs[2]->shape.dims[1];
    expect_shape(op, "input", x, SHAPE(tokens, dims[1]));
    node *groups = op_indices(op, 2, "group_indices", SHAPE(tokens, picks));
    node *bias = op_operand(op, 3, "bias", SHAPE(dims[0], dims[2]));
    op->outputs[0] = emit_fill(op->graph, x->dtype, SHAPE(tokens, picks, dims[2]), 0);
    if (node_count(op->outputs[0]) == 0)
        return;
    expect_range(op, "the number of groups", dims[0], 1, MAX_ELEMENTS);
    groups = unsigned_index(merge_axes_from(groups, 0), dims[0]);
    node *y = product_by_groups(repeat_each(x, 0, picks), weights, groups);
    y = bias ? emit_binary(SCALAR_ADD, y, emit_take(bias, groups, 0)) : y;
    op->outputs[0] = emit_reshape(y, &op->outputs[0]->shape);
}

const op_entry matrix_ops[] = {
    {"MatMul", NULL, 1, 0, 2, 2, 1, DTYPES_NUMBER, 1, 0, lower_matmul,
     "Matrix product, with NumPy's vectors and batch axes"},
    {"Gemm", NULL, 6, 0, 2, 3, 1, DTYPES_NUMBER, 1, 0, lower_gemm,
     "alpha A B + beta C, with either factor transposed",
     .attributes = "int broadcast<7 transA transB; float alpha beta"},
    {"GroupedMatMul", NULL, 29, 0, 3, 4, 1, DTYPES_REAL, 2, 0, lower_grouped_matmul,
     "Each row times the matrices of the groups that it selects", .signature = "T T _ T -> T",
     .attributes = "int transB"},
    {0},
};
