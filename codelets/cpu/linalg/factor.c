#include "codelets/cpu/linalg/factor.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "codelets/cpu/linalg/trsm.h"
#include "codelets/cpu/lists.h"
#include "codelets/cpu/vendor/openblas.h"

enum {
    MANY_COLUMNS = 16,
    SMALL_MATRIX = 128 /* elements */,
    SMALL_QR = 24 * 24,
    SMALL_QR_ROWS = 64
};

/* One matrix of a step's batch. */
typedef struct problem {
    const step *step;
    const factor_routines *routines;
    const microkernel *micro; /* for a solve that is weft's own */
    sheet a;                  /* a copy of operand 1 */
    matrix b;
    sheet result; /* its transpose, since results are stored row by row */
    char *spare;
    int *integers;
    panel_trouble trouble; /* these two after a failure */
    int64_t pivot;
} problem;

static int64_t item_of(sheet a)
{
    return (int64_t)weft_dtype_size(a.dtype);
}

/* The elements of scratch beyond the copy of the matrix: other results, and LAPACK's workspace. */
static int64_t spare_count(const step *step)
{
    matrix result = operand_matrix(&step->operands[0], NULL, 0);
    primitive primitive = step->primitive;
    int64_t n = result.columns;
    return primitive == PRIMITIVE_SVD || primitive == PRIMITIVE_EIGH ? 6 * n * n + 256 * n
           : primitive == PRIMITIVE_REFLECT                          ? 2 * n * n
           : step->from_right                                        ? result.rows * n
                                                                     : 0;
}

static sheet take_spare(problem *problem, int64_t rows, int64_t columns)
{
    sheet taken = {problem->a.dtype, (int)rows, (int)columns, problem->spare};
    problem->spare += rows * columns * item_of(taken);
    return taken;
}

static workroom take_the_rest(problem *problem)
{
    int64_t n = problem->a.columns;
    int64_t count = problem->step->primitive == PRIMITIVE_REFLECT ? n * n : 4 * n * n + 255 * n;
    return (workroom){take_spare(problem, count, 1), problem->integers};
}

/* Writes `a` to the result's first columns, from this row down. */
static void give(const problem *problem, sheet a, int64_t first_row)
{
    int64_t width = problem->result.rows;
    matrix_copy((char *)problem->result.data + first_row * width * item_of(a), width,
                (matrix){a.data, item_of(a), a.rows, a.columns, 1, a.rows});
}

static void clear_column(sheet a, int64_t column, int64_t first, int64_t end)
{
    memset((char *)a.data + (column * a.rows + first) * item_of(a), 0,
           (size_t)((end - first) * item_of(a)));
}

static void clear_triangle(sheet a, bool upper)
{
    for (int j = 0; j < a.columns; j++)
        clear_column(a, j, upper ? 0 : j + 1, upper ? j : a.rows);
}

weft_error *panel_error(const step *step, panel_trouble trouble, int64_t matrix, int64_t pivot)
{
    static const char *const texts[] = {[TROUBLE_NOT_FINITE] =
                                            "holds or leads to a NaN or an infinity",
                                        [TROUBLE_INDEFINITE] = "is not positive definite",
                                        [TROUBLE_SINGULAR] = "is singular",
                                        [TROUBLE_INFINITE_PIVOT] = "holds a NaN or an infinity"};
    const panel_context *context = &step->panel;
    weft_shape place = {(int)context->batch_rank};
    matrix = (context->first_matrix + matrix) / max_int(context->leaves, 1);
    for (int axis = place.rank; axis-- > 0; matrix /= context->batch[axis])
        place.dims[axis] = matrix % context->batch[axis];
    char name[sizeof shape_text(&place).text + sizeof "matrix  of the batch"] = "the matrix";
    if (place.rank)
        (void)snprintf(name, sizeof name, "matrix %s of the batch", shape_text(&place).text);
    if (trouble == TROUBLE_UNCONVERGED)
        return error_new(WEFT_NUMERIC, "the values of %s did not converge", name);
    return error_new(WEFT_NUMERIC, "%s %s, at pivot %" PRId64, name, texts[trouble],
                     context->first_pivot + pivot);
}

/* Returns false, as the functions below do for a matrix that they cannot take. */
static bool fail(problem *problem, panel_trouble trouble, int64_t pivot)
{
    problem->trouble = trouble;
    problem->pivot = pivot;
    return false;
}

/* Adding 1 to an exponent that is all ones carries into the sign. Unlike a sum of reals, this does
 * not wait for the element before. */
static bool column_is_finite(sheet a, int64_t column)
{
    typedef uint32_t single_bits __attribute__((may_alias));
    typedef uint64_t double_bits __attribute__((may_alias));
    uint32_t narrow = 0;
    uint64_t wide = 0;
    if (a.dtype == WEFT_FLOAT32) {
        const single_bits *singles = (const single_bits *)a.data + column * a.rows;
#pragma omp simd reduction(| : narrow)
        for (int i = 0; i < a.rows; i++)
            narrow |= (singles[i] & 0x7F800000U) + (1U << 23);
    } else {
        const double_bits *doubles = (const double_bits *)a.data + column * a.rows;
#pragma omp simd reduction(| : wide)
        for (int i = 0; i < a.rows; i++)
            wide |= (doubles[i] & UINT64_C(0x7FF) << 52) + (UINT64_C(1) << 52);
    }
    return !(narrow >> 31) && !(wide >> 63);
}

/* LAPACK's iterations need not end on a NaN, and its pivoting may pass over one. */
static bool check_finite(problem *problem, sheet a)
{
    for (int j = 0; j < a.columns; j++) {
        if (!column_is_finite(a, j))
            return fail(problem, TROUBLE_NOT_FINITE, j);
    }
    return true;
}

static bool cholesky(problem *problem)
{
    clear_triangle(problem->a, true);
    if (!check_finite(problem, problem->a))
        return false;
    int failed = problem->routines->potrf(problem->a);
    if (failed)
        return fail(problem, TROUBLE_INDEFINITE, failed - 1);
    give(problem, problem->a, 0);
    return true;
}

/* Read by columns, the result is x', and x' a' = b'. So `a` is loaded as its transpose. A solve
 * from the right is the transpose of one from the left, which is made in the spare memory. */
static bool substitute(problem *problem)
{
    const step *step = problem->step;
    for (int i = 0; i < problem->a.rows && !step->unit; i++) {
        double pivot = sheet_get(problem->a, i, i);
        if (pivot == 0 || isinf(pivot))
            return fail(problem, pivot == 0 ? TROUBLE_SINGULAR : TROUBLE_INFINITE_PIVOT, i);
    }
    sheet a = problem->a;
    matrix b = step->from_right ? matrix_transposed(problem->b) : problem->b;
    sheet x = step->from_right ? take_spare(problem, b.columns, b.rows) : problem->result;
    bool upper = step->upper != step->from_right;
    if (problem->micro) {
        substitute_by_panels(problem->micro, dense_matrix(a.data, item_of(a), a.rows, a.rows),
                             upper, step->unit, b, x.data, problem->integers);
    } else {
        matrix_copy(x.data, b.columns, b);
        problem->routines->trsm(a, x, !upper, step->unit);
    }
    if (step->from_right)
        give(problem, x, 0);
    return check_finite(problem, x);
}

static bool lu(problem *problem)
{
    sheet a = problem->a;
    if (!check_finite(problem, a))
        return false;
    problem->routines->getrf(a, problem->integers);
    give(problem, a, 0);
    for (int i = 0; i < a.rows; i++)
        sheet_set(problem->result, a.columns, i, i);
    double sign = 1;
    for (int i = 0; i < a.columns; i++) {
        int other = problem->integers[i] - 1;
        double moved = sheet_get(problem->result, a.columns, other);
        sheet_set(problem->result, a.columns, other, sheet_get(problem->result, a.columns, i));
        sheet_set(problem->result, a.columns, i, moved);
        sign = other == i ? sign : -sign;
    }
    for (int i = 0; i < a.rows; i++)
        sheet_set(problem->result, a.columns + 1, i, sign);
    return true;
}

static bool reflect(problem *problem)
{
    sheet a = problem->a;
    if (!check_finite(problem, a))
        return false;
    sheet square = take_spare(problem, a.columns, a.columns);
    problem->routines->geqrt(a, square, take_the_rest(problem));
    clear_triangle(square, false);
    give(problem, square, a.rows);
    for (int j = 0; j < a.columns; j++)
        for (int i = 0; i <= j; i++) {
            sheet_set(square, i, j, sheet_get(a, i, j));
            sheet_set(a, i, j, i == j);
        }
    give(problem, a, 0);
    give(problem, square, a.rows + a.columns);
    return true;
}

/* A vector's sign is free. So that every back end agrees, its first large element is positive. */
static double sign_for(sheet vectors, int column)
{
    double largest = 0;
    for (int i = 0; i < vectors.rows; i++)
        largest = fmax(largest, fabs(sheet_get(vectors, i, column)));
    int first = 0;
    while (first + 1 < vectors.rows &&
           fabs(sheet_get(vectors, first, column)) < LARGE_SHARE * largest)
        first++;
    return copysign(1, sheet_get(vectors, first, column));
}

static bool svd(problem *problem)
{
    int n = problem->a.rows;
    if (!check_finite(problem, problem->a))
        return false;
    sheet u = take_spare(problem, n, n);
    sheet values = take_spare(problem, 1, n);
    sheet vt = take_spare(problem, n, n);
    if (problem->routines->gesdd(problem->a, u, values, vt, take_the_rest(problem)))
        return fail(problem, TROUBLE_UNCONVERGED, 0);
    /* V decides the signs, since it stays the same when a tall matrix is first reduced to its R. */
    sheet v = problem->a;
    matrix_copy(v.data, n, (matrix){vt.data, item_of(v), n, n, 1, n});
    for (int j = 0; j < n; j++) {
        double sign = sign_for(v, j);
        for (int i = 0; i < n && sign < 0; i++) {
            sheet_set(u, i, j, -sheet_get(u, i, j));
            sheet_set(vt, j, i, -sheet_get(vt, j, i));
        }
    }
    give(problem, u, 0);
    give(problem, values, n);
    give(problem, vt, n + 1);
    return true;
}

static bool eigh(problem *problem)
{
    sheet a = problem->a;
    clear_triangle(a, true);
    if (!check_finite(problem, a))
        return false;
    sheet values = take_spare(problem, 1, a.rows);
    if (problem->routines->syevd(a, values, take_the_rest(problem)))
        return fail(problem, TROUBLE_UNCONVERGED, 0);
    for (int j = 0; j < a.columns; j++) {
        double sign = sign_for(a, j);
        for (int i = 0; i < a.rows && sign < 0; i++)
            sheet_set(a, i, j, -sheet_get(a, i, j));
    }
    give(problem, values, 0);
    give(problem, a, 1);
    return true;
}

static size_t reals_bytes(const step *step)
{
    matrix a = operand_matrix(&step->operands[1], NULL, 0);
    return memory_round_up((size_t)((a.rows * a.columns + spare_count(step)) * a.item));
}

size_t factor_scratch_bytes(const step *step)
{
    matrix a = operand_matrix(&step->operands[1], NULL, 0);
    return reals_bytes(step) + 8 * (size_t)(a.columns + 1) * sizeof(int);
}

/* Later steps take rows by LU's order, so that must still be a permutation. */
static void give_nan(const problem *problem)
{
    sheet result = problem->result;
    int order = problem->step->primitive == PRIMITIVE_LU ? problem->a.columns : -1;
    for (int row = 0; row < result.columns; row++)
        for (int column = 0; column < result.rows; column++)
            sheet_set(result, column, row, column == order ? (double)row : NAN);
}

static weft_error *run_matrix(const kernel_call *call, int64_t index,
                              const factor_routines *routines, const microkernel *micro)
{
    static bool (*const solvers[PRIMITIVE_COUNT])(problem *) = {[PRIMITIVE_CHOLESKY] = cholesky,
                                                                [PRIMITIVE_SUBSTITUTE] = substitute,
                                                                [PRIMITIVE_LU] = lu,
                                                                [PRIMITIVE_REFLECT] = reflect,
                                                                [PRIMITIVE_SVD] = svd,
                                                                [PRIMITIVE_EIGH] = eigh};
    const step *step = call->step;
    weft_dtype dtype = step_dtype(step);
    matrix result = operand_matrix(&step->operands[0], call->data[0], index);
    matrix a = operand_matrix(&step->operands[1], call->data[1], index);
    problem problem = {
        step,
        routines,
        micro,
        {dtype, (int)a.rows, (int)a.columns, call->scratch},
        .result = {dtype, (int)result.columns, (int)result.rows, (void *)result.data},
        .spare = (char *)call->scratch + a.rows * a.columns * a.item,
        .integers = (int *)((char *)call->scratch + reals_bytes(step))};
    if (step->primitive == PRIMITIVE_SUBSTITUTE)
        problem.b = operand_matrix(&step->operands[2], call->data[2], index);
    bool is_by_rows = step->primitive == PRIMITIVE_SUBSTITUTE && !step->from_right;
    matrix_copy(call->scratch, a.rows, is_by_rows ? a : matrix_transposed(a));
    if (solvers[step->primitive](&problem))
        return NULL;
    if (!step->panel.gives_nan)
        return panel_error(step, problem.trouble, index, problem.pivot);
    give_nan(&problem);
    return NULL;
}

weft_error *factor_one_matrix(const kernel_call *call, int64_t index)
{
    return run_matrix(call, index, &plain_routines, NULL);
}

static weft_error *run_with(const kernel_call *call, const factor_routines *routines,
                            const microkernel *micro)
{
    const weft_shape *shape = &call->step->operands[0].shape;
    for (int64_t i = 0, count = shape_span(shape, 0, shape->rank - 2); i < count; i++)
        TRY(run_matrix(call, i, routines, micro));
    return NULL;
}

static weft_error *run(const kernel_call *call)
{
    return run_with(call, call->state, NULL);
}

static weft_error *run_panels(const kernel_call *call)
{
    return run_with(call, &plain_routines, call->state);
}

static weft_error *prepare_plain(const step *step, kernel_setup *setup)
{
    matrix result = operand_matrix(&step->operands[0], NULL, 0);
    /* LAPACK counts in ints, and LU gives row numbers as reals. */
    if (max_int(result.rows, result.columns) > 1 << 24 || spare_count(step) > INT_MAX)
        return error_new(WEFT_UNSUPPORTED, "a matrix of shape %s is past LAPACK's limits",
                         shape_text(&step->operands[1].shape).text);
    setup->scratch_bytes = factor_scratch_bytes(step);
    setup->state = (void *)&plain_routines;
    return NULL;
}

static weft_error *prepare_lapack(const step *step, kernel_setup *setup)
{
    TRY(prepare_plain(step, setup));
    setup->state = (void *)&lapack_routines;
    return openblas_load();
}

bool step_has_tiny_matrices(const step *step)
{
    int count = step->primitive == PRIMITIVE_MATMUL ? 2 : step->operand_count - 1;
    bool has = step->primitive != PRIMITIVE_SVD;
    for (int i = 1; has && i <= count; i++) {
        matrix a = operand_matrix(&step->operands[i], NULL, 0);
        has = max_int(a.rows, a.columns) <= TINY_SIDE;
    }
    return has;
}

/* Each call of OpenBLAS takes its allocator's lock, for which a batch of small matrices would keep
 * the workers waiting. The plain SVD is too slow even so. LAPACK's QR makes such
 * calls for each column, so there the plain one is as quick for longer, even on one worker. */
static bool suits_lapack(const step *step)
{
    matrix a = operand_matrix(&step->operands[1], NULL, 0);
    if (step_has_tiny_matrices(step))
        return false;
    if (step->primitive == PRIMITIVE_REFLECT && a.rows <= SMALL_QR_ROWS)
        return a.rows * a.columns > SMALL_QR;
    return a.rows * a.columns > SMALL_MATRIX || step->primitive == PRIMITIVE_SVD;
}

static bool has_many_columns(const step *step)
{
    matrix b = operand_matrix(&step->operands[2], NULL, 0);
    return (step->from_right ? b.rows : b.columns) >= MANY_COLUMNS && !step_has_tiny_matrices(step);
}

static weft_error *prepare_panels(const step *step, kernel_setup *setup)
{
    TRY(prepare_plain(step, setup));
    const microkernel *micro =
        microkernel_for(step_dtype(step), min_int(setup->limits.level, vector_level_detect()));
    setup->scratch_bytes +=
        substitute_scratch_bytes(micro, operand_matrix(&step->operands[1], NULL, 0));
    setup->state = (void *)micro;
    return NULL;
}

#define ENTRIES(primitive)                                                                         \
    {primitive, DTYPES_REAL, .prepare = prepare_plain, .run = run},                                \
    {                                                                                              \
        primitive, DTYPES_REAL, DEVICE_CPU, BACKEND_BLAS, .applies = suits_lapack,                 \
                                                          .prepare = prepare_lapack, .run = run    \
    }

kernel_list factor_kernels = {
    /* weft's own solve ranks in OpenBLAS's family and comes before it, since it is the faster. */
    {PRIMITIVE_SUBSTITUTE, DTYPES_REAL, DEVICE_CPU, BACKEND_BLAS, .applies = has_many_columns,
     .prepare = prepare_panels, .run = run_panels},
    ENTRIES(PRIMITIVE_CHOLESKY),
    ENTRIES(PRIMITIVE_SUBSTITUTE),
    ENTRIES(PRIMITIVE_LU),
    ENTRIES(PRIMITIVE_REFLECT),
    ENTRIES(PRIMITIVE_SVD),
    ENTRIES(PRIMITIVE_EIGH),
    {0},
};
