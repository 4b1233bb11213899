/* Launching matmul and conv: by the vendor's library where it takes them, else by our kernels. */
#include "base/memory.h"
#include "codelets/gpu/kernels.h"
#include "codelets/gpu/launch.h"
#include "codelets/gpu/move.h"
#include "codelets/gpu/rows.h"
#include "codelets/gpu/window.h"

_Static_assert(sizeof(product_parameters) + 5 * sizeof(device_pointer) <= 1024 &&
                   sizeof(map_parameters) + (MAX_INPUTS + 1) * sizeof(device_pointer) <= 1024 &&
                   sizeof(piecewise_parameters) + (MAX_INPUTS + 1) * sizeof(device_pointer) <= 1024,
               "OpenCL promises no more room for arguments");

enum {
    LEAST_BLOCKED_SIDE = 8,
    LEAST_LIBRARY_WORK = 1 << 20, /* multiplications; below it one fused launch is quicker */
    LEAST_PATCH_ROWS = 64,
    PADDED_SIDE = 128, /* CLBlast copies matrices to sides that are multiples of up to this */
    MOST_MATMUL_WORKSPACE = 48 << 20,
    MOST_CONV_WORKSPACE = 256 << 20,
    FEW_BLOCKS = 16,
    LONG_SUM = 4096
};

static void describe_matmul(const step *step, product_parameters *p)
{
    const operand *a = &step->operands[1];
    operand b = step->operands[2];
    int batch_rank = a->shape.rank - 2;
    p->batch = divisor_of(shape_span(&a->shape, 0, batch_rank));
    p->m = divisor_of(a->shape.dims[batch_rank]);
    p->n = divisor_of(last_dim(&b));
    p->k = (uint32_t)last_dim(a);
    p->a_rows = view_of(a, 0, batch_rank + 1);
    device_view a_terms = view_of(a, batch_rank + 1, batch_rank + 2);
    p->a_stride = a_terms.outer_stride;
    p->a_terms_adjoin = view_closeness(&a_terms) <= view_closeness(&p->a_rows);
    p->b_terms = view_of(&b, batch_rank, batch_rank + 1);

    /* If the whole stack has the same b, its left factors are one tall matrix. */
    device_view b_stack = view_of(&b, 0, batch_rank);
    if (!b_stack.inner_count && !b_stack.outer_stride) {
        p->m = divisor_of((int64_t)p->batch.value * p->m.value);
        p->batch = divisor_of(1);
    }
    b.shape.dims[batch_rank] = 1;
    p->b_columns = view_whole(&b);
    p->row_pitch = p->n.value;
    p->batch_pitch = p->m.value * p->n.value;
}

static void describe_conv(const step *step, product_parameters *p)
{
    const operand *result = &step->operands[0];
    const operand *w = &step->operands[2];
    p->batch = divisor_of(step->groups);
    p->m = divisor_of(shape_span(&result->shape, 0, result->shape.rank - 1));
    p->n = divisor_of(last_dim(result) / step->groups);
    p->k = (uint32_t)shape_span(&w->shape, 1, w->shape.rank);
    p->window = sliding_of(&step->window, &step->operands[1], result);
    p->group_channels = divisor_of(last_dim(w));
    p->a_terms_adjoin = last_dim(w) > 1;
    p->b_columns = view_of(w, 0, 1);
    p->b_terms = view_of(w, 1, w->shape.rank);
    p->row_pitch = (uint32_t)last_dim(result);
    p->batch_pitch = p->n.value;
}

static product_parameters describe(const step *step)
{
    const epilogue *epilogue = &step->epilogue;
    product_parameters p = {.finish = {epilogue->bias != 0, epilogue->residual != 0, epilogue->relu,
                                       divisor_of(last_dim(&step->operands[0]))}};
    (step->primitive == PRIMITIVE_CONV ? describe_conv : describe_matmul)(step, &p);
    p.b_terms_adjoin = view_closeness(&p.b_terms) <= view_closeness(&p.b_columns);
    p.row_blocks = divisor_of(divide_up(p.m.value, PRODUCT_BLOCK));
    p.column_blocks = divisor_of(divide_up(p.n.value, PRODUCT_BLOCK));
    /* In a thin product, the larger factor is the one to read in order. */
    p.teams = teams_split(shape_count(&step->operands[0].shape), p.k,
                          p.m.value > p.n.value ? p.a_terms_adjoin : p.b_terms_adjoin);
    return p;
}

static int64_t block_count(const product_parameters *p)
{
    return (int64_t)p->batch.value * p->row_blocks.value * p->column_blocks.value;
}

static bool is_thin(const product_parameters *p)
{
    return min_int(p->m.value, p->n.value) < LEAST_BLOCKED_SIDE;
}

static bool suits_blocks(const product_parameters *p)
{
    return !is_thin(p) && (block_count(p) >= FEW_BLOCKS || p->k < LONG_SUM);
}

static bool suits_library(const step *step, const product_parameters *p)
{
    return dtype_in(step_dtype(step), DTYPES_REAL_OR_HALF) &&
           shape_count(&step->operands[0].shape) * p->k >= LEAST_LIBRARY_WORK;
}

/* Whether the image is its own matrix of patches. */
static bool is_pointwise(const product_parameters *p)
{
    for (int i = 0; i < WINDOW_AXES; i++) {
        const window_axis *axis = &p->window.axes[i];
        if (axis->size.value != 1 || axis->stride.value != 1 || axis->pad ||
            axis->image.value != axis->positions.value)
            return false;
    }
    return true;
}

/* How many positions of a convolution are unfolded at a time, in half of the workspace; 0 if none
 * are. */
static int64_t patch_rows(const product_parameters *p, int64_t size, int64_t workspace_bytes)
{
    int64_t rows = workspace_bytes / 2 / size / p->k;
    return p->batch.value > 1 || is_thin(p) || rows < LEAST_PATCH_ROWS ? 0
                                                                       : min_int(p->m.value, rows);
}

static size_t dense_weight_bytes(const step *step)
{
    const operand *w = &step->operands[2];
    return operand_is_dense(w) ? 0 : memory_round_up(shape_bytes(&w->shape, w->dtype));
}

/* A library says what it needs only on a device, and there is none while a step is prepared. So it
 * gets room to copy its operands, and at the launch chooses a method that fits. */
static int64_t wanted_workspace(const step *step, const product_parameters *p)
{
    int64_t m = divide_up(p->m.value, PADDED_SIDE), n = divide_up(p->n.value, PADDED_SIDE),
            k = divide_up(p->k, PADDED_SIDE);
    int64_t size = (int64_t)weft_dtype_size(step_dtype(step));
    int64_t copies = (m * k + k * n + m * n) * PADDED_SIDE * PADDED_SIDE * size;
    return step->primitive == PRIMITIVE_MATMUL ? min_int(copies, MOST_MATMUL_WORKSPACE)
                                               : min_int(2 * copies, MOST_CONV_WORKSPACE);
}

/* The scratch of a product that suits a library holds a convolution's dense weights, and then the
 * workspace. */
typedef struct product_state {
    size_t weight_bytes;
    int64_t workspace_bytes;
} product_state;

/* The bytes of one sum for each element of the result. */
static int64_t sums_bytes(const step *step, const product_parameters *p)
{
    return (int64_t)weft_dtype_size(weft_dtype_wide(step_dtype(step))) * p->teams.count;
}

weft_error *prepare_product(const step *step, kernel_setup *setup)
{
    product_parameters p = describe(step);
    product_state state = {0};
    if (suits_library(step, &p))
        state =
            (product_state){step->primitive == PRIMITIVE_CONV ? dense_weight_bytes(step) : 0,
                            min_int(wanted_workspace(step, &p), (int64_t)setup->most_workspace)};
    int64_t bytes = (int64_t)state.weight_bytes + state.workspace_bytes;
    if (!suits_blocks(&p) && p.teams.parts.value > 1)
        bytes = max_int(bytes, sums_bytes(step, &p) * (p.teams.parts.value + 1));
    setup->scratch_bytes = (size_t)bytes;
    return kernel_keep_state(setup, &state, sizeof state);
}

static library_workspace workspace_of(const device_call *call)
{
    const product_state *state = call->state;
    return (library_workspace){device_advance(call->scratch, (int64_t)state->weight_bytes),
                               state->workspace_bytes};
}

static device_pointer optional(const device_call *call, int operand)
{
    return operand ? call->data[operand] : (device_pointer){0};
}

static bool has_work(finish finish)
{
    return finish.has_bias || finish.has_residual || finish.has_relu;
}

/* Makes the result from sums of this type. */
static weft_error *launch_epilogue(const device_call *call, finish finish, device_pointer sums,
                                   weft_dtype dtype)
{
    const step *step = call->step;
    epilogue_parameters p = {(uint32_t)shape_count(&step->operands[0].shape), finish};
    return device_launch(call->device, PROGRAM_EPILOGUE, dtype,
                         LAUNCH_INTO(step->operands[0].dtype, groups_for(p.count), p, call->data[0],
                                     sums, optional(call, step->epilogue.bias),
                                     optional(call, step->epilogue.residual)));
}

static weft_error *launch_own(const device_call *call, product_parameters p, program_id blocked,
                              program_id direct)
{
    const step *step = call->step;
    weft_dtype result = step->operands[0].dtype, wide = weft_dtype_wide(result);
    launch *launch =
        LAUNCH_INTO(result, block_count(&p), p, call->data[0], call->data[1], call->data[2],
                    optional(call, step->epilogue.bias), optional(call, step->epilogue.residual));
    bool done = false;
    if (suits_blocks(&p))
        TRY(device_launch_full(call->device, blocked, step_dtype(step), launch, &done));
    if (done)
        return NULL;
    if (suits_blocks(&p)) /* so it has no scratch for parts */
        p.teams = teams_whole(p.teams.count, p.teams.length, p.teams.lanes_adjoin);
    launch->group_count = teams_group_count(&p.teams);
    if (p.teams.parts.value == 1)
        return device_launch(call->device, direct, step_dtype(step), launch);
    finish postponed = p.finish;
    p.finish = (finish){0};
    launch->buffers[0] = call->scratch;
    launch->result = wide;
    TRY(device_launch(call->device, direct, step_dtype(step), launch));
    if (!has_work(postponed))
        return launch_second_pass(call, &p.teams, SCALAR_ADD, call->data[0], result);
    device_pointer sums = device_advance(call->scratch, sums_bytes(step, &p) * p.teams.parts.value);
    TRY(launch_second_pass(call, &p.teams, SCALAR_ADD, sums, wide));
    return launch_epilogue(call, postponed, sums, wide);
}

/* Describes a stack of matrices as BLAS takes one, if its strides allow. */
static bool as_matrix(device_view stack, device_view rows, int64_t row_count, device_view columns,
                      int64_t column_count, device_matrix *matrix)
{
    if (stack.inner_count || stack.outer_stride < 0 || rows.inner_count)
        return false;
    matrix->batch_stride = stack.outer_stride;
    matrix->transposed = column_count > 1 && columns.outer_stride != 1;
    if (!matrix->transposed) {
        matrix->leading = row_count > 1 ? rows.outer_stride : column_count;
        return matrix->leading >= column_count;
    }
    matrix->leading = columns.outer_stride;
    return (row_count == 1 || rows.outer_stride == 1) && matrix->leading >= row_count;
}

/* One way to have a library compute a product, with this much of its epilogue. */
typedef weft_error *library_method(const device_call *call, const product_parameters *p,
                                   device_epilogue epilogue, bool *done);

/* How much of an epilogue is asked of a library. A kernel of weft's does the rest. */
typedef enum fusion { FUSE_ALL, FUSE_SUMS, FUSE_NOTHING } fusion;

static finish fused_part(finish whole, fusion level)
{
    whole.has_relu &= level == FUSE_ALL;
    whole.has_bias &= level != FUSE_NOTHING;
    whole.has_residual &= level != FUSE_NOTHING;
    return whole;
}

/* A half must not be rounded before its bias and its residual are added. */
static fusion least_fusion(const step *step)
{
    return dtype_in(step->operands[0].dtype, DTYPES_HALF) ? FUSE_SUMS : FUSE_NOTHING;
}

/* Tries the method with ever less of the epilogue, from `level` on. */
static weft_error *by_library(const device_call *call, const product_parameters *p,
                              library_method *method, fusion level, bool *done)
{
    const epilogue *epilogue = &call->step->epilogue;
    for (; level <= least_fusion(call->step); level++) {
        finish fused = fused_part(p->finish, level), rest = p->finish;
        bool repeats = level == FUSE_ALL ? !fused.has_relu : level == FUSE_SUMS && !has_work(fused);
        if (repeats && level < least_fusion(call->step))
            continue;
        TRY(method(call, p,
                   (device_epilogue){optional(call, fused.has_bias ? epilogue->bias : 0),
                                     optional(call, fused.has_residual ? epilogue->residual : 0),
                                     fused.has_relu},
                   done));
        rest.has_bias -= fused.has_bias;
        rest.has_residual -= fused.has_residual;
        rest.has_relu -= fused.has_relu;
        if (*done)
            return has_work(rest)
                       ? launch_epilogue(call, rest, call->data[0], call->step->operands[0].dtype)
                       : NULL;
    }
    return NULL;
}

/* A product of the call's first two inputs, with its result and without its strides. */
static device_product product_of(const device_call *call, const product_parameters *p,
                                 device_epilogue epilogue)
{
    return (device_product){step_dtype(call->step),
                            p->batch.value,
                            p->m.value,
                            p->n.value,
                            p->k,
                            {call->data[1]},
                            {call->data[2]},
                            {call->data[0], p->row_pitch, p->batch_pitch},
                            call->allow_tf32,
                            workspace_of(call),
                            call->step->operands[0].dtype != step_dtype(call->step),
                            epilogue};
}

static weft_error *multiply_matrices(const device_call *call, const product_parameters *p,
                                     device_epilogue epilogue, bool *done)
{
    const operand *a = &call->step->operands[1];
    const operand *b = &call->step->operands[2];
    int rank = a->shape.rank;
    int stacked = p->batch.value > 1 ? rank - 2 : 0;
    device_product product = product_of(call, p, epilogue);
    if (as_matrix(view_of(a, 0, stacked), view_of(a, stacked, rank - 1), product.m,
                  view_of(a, rank - 1, rank), product.k, &product.a) &&
        as_matrix(view_of(b, 0, stacked), p->b_terms, product.k, view_of(b, rank - 1, rank),
                  product.n, &product.b))
        return device_multiply(call->device, &product, done);
    return NULL;
}

weft_error *launch_matmul(const device_call *call)
{
    product_parameters p = describe(call->step);
    bool done = false;
    if (suits_library(call->step, &p))
        TRY(by_library(call, &p, multiply_matrices, FUSE_ALL, &done));
    return done ? NULL : launch_own(call, p, PROGRAM_MATMUL_BLOCKED, PROGRAM_MATMUL_DIRECT);
}

static device_pointer dense_weights(const device_call *call)
{
    return dense_weight_bytes(call->step) ? call->scratch : call->data[2];
}

/* A convolution of one group, as the product of its patches and its dense weights. */
static device_product product_of_patches(const device_call *call, const product_parameters *p,
                                         device_epilogue epilogue)
{
    device_product product = product_of(call, p, epilogue);
    product.a.leading = p->k;
    product.b = (device_matrix){dense_weights(call), p->k, .transposed = true};
    return product;
}

static weft_error *convolve_image(const device_call *call, const product_parameters *p,
                                  device_epilogue epilogue, bool *done)
{
    device_convolution convolution = {call->step,          call->data[0],    call->data[1],
                                      dense_weights(call), call->allow_tf32, workspace_of(call),
                                      CONVOLUTION_Y,       epilogue};
    TRY(device_convolve(call->device, &convolution, done));
    if (*done || p->batch.value > 1 || !is_pointwise(p))
        return NULL;
    device_product product = product_of_patches(call, p, epilogue);
    return device_multiply(call->device, &product, done);
}

static weft_error *multiply_patches(const device_call *call, const product_parameters *p,
                                    device_epilogue epilogue, bool *done)
{
    int64_t size = (int64_t)weft_dtype_size(step_dtype(call->step));
    device_product product = product_of_patches(call, p, epilogue);
    int64_t rows = patch_rows(p, size, product.workspace.bytes);
    if (!rows)
        return NULL;
    /* Equal shares, so that the last is not too small for the library. */
    rows = divide_up(p->m.value, divide_up(p->m.value, rows));
    int64_t patch_bytes = (int64_t)memory_round_up((size_t)(rows * p->k * size));
    int64_t share_bytes =
        rows * product.n * (int64_t)weft_dtype_size(call->step->operands[0].dtype);
    product.a.data = product.workspace.data;
    product.workspace = (library_workspace){device_advance(product.a.data, patch_bytes),
                                            product.workspace.bytes - patch_bytes};
    for (int64_t first = 0; first < p->m.value && (!first || *done); first += rows) {
        product.m = min_int(rows, p->m.value - first);
        *done = false;
        TRY(launch_patches(call, product.a.data, first, product.m));
        TRY(device_multiply(call->device, &product, done));
        product.c.data.offset += share_bytes;
        product.epilogue.residual.offset += epilogue.residual.buffer ? share_bytes : 0;
    }
    return NULL;
}

weft_error *launch_conv(const device_call *call)
{
    const step *step = call->step;
    product_parameters p = describe(step);
    bool done = false;
    if (suits_library(step, &p) && device_has_multiply(call->device, step_dtype(step))) {
        if (dense_weight_bytes(step))
            TRY(launch_densify(call->device, call->scratch, &step->operands[2], call->data[2]));
        TRY(by_library(call, &p, convolve_image, FUSE_ALL, &done));
        /* Unfolding comes before the library can refuse, so it is asked for the least. */
        if (!done)
            TRY(by_library(call, &p, multiply_patches, least_fusion(step), &done));
    }
    return done ? NULL : launch_own(call, p, PROGRAM_CONV_BLOCKED, PROGRAM_CONV_DIRECT);
}
