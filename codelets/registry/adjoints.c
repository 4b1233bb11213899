#include "codelets/registry/adjoints.h"

#include "base/memory.h"
#include "codelets/gpu/launch.h"
#include "codelets/registry/nested.h"

enum { Y, X, W };
enum { CPU_PATCH_BYTES = 4 << 20, MOST_WORKSPACE = 256 << 20 };
/* cuDNN may sum a gradient of the weights in so many parts. */
enum { LIBRARY_PARTS = 32 };

typedef enum stage { WINDOW, PRODUCT, ADDITION, ROUNDING, STAGE_COUNT } stage;
/* The scratch holds these in turn. A term is one share's part of the weights' gradient, and sums
 * wait there to be rounded to a half. */
typedef enum room { PATCHES, TERM, SUMS, KERNELS_OWN, ROOM_COUNT } room;

typedef struct adjoint {
    int64_t share_count; /* the images of each part are taken in so many equal shares */
    int64_t bytes[3];    /* of one share of y and of x, and of w */
    int places[3];       /* of y, x and w among the step's operands */
    nested_step stages[STAGE_COUNT];
    int64_t rooms[ROOM_COUNT];
    int64_t scratch_bytes;
} adjoint;

static bool gives_weights(const step *step)
{
    return step->primitive == PRIMITIVE_CONV_WEIGHTS;
}

static int64_t image_count(const step *step)
{
    return step->operands[1].shape.dims[gives_weights(step)];
}

static operand dense(weft_dtype dtype, const weft_shape *shape, int follows)
{
    operand made = {dtype, follows, .shape = *shape};
    operand_make_dense(&made);
    return made;
}

static int64_t bytes_of(operand x)
{
    return (int64_t)shape_bytes(&x.shape, x.dtype);
}

/* The weights' gradient reads patches of x's own type. The input's sums them, in float32 at least.
 */
static operand patches_of(const step *adjoint, const operand *conv)
{
    weft_shape shape = conv[Y].shape;
    shape.dims[shape.rank - 1] = shape_span(&conv[W].shape, 1, shape.rank - 1);
    shape.dims[shape.rank++] = last_dim(&conv[W]);
    return dense(gives_weights(adjoint) ? conv[X].dtype : weft_dtype_wide(conv[X].dtype), &shape,
                 1);
}

static weft_error *prepare_stage(adjoint *state, stage which, const step *step, kernel_setup *setup)
{
    kernel_setup own = {setup->limits, .most_workspace = setup->most_workspace / 2};
    if (which == ROUNDING)
        TRY(nested_prepare_cast(&state->stages[which], step->operands[0], step->operands[1], &own));
    else
        TRY(nested_prepare(&state->stages[which], step, &own));
    state->scratch_bytes = max_int(state->scratch_bytes, (int64_t)own.scratch_bytes);
    return NULL;
}

/* `conv` has the operands of the convolution, for one share. */
static weft_error *prepare_stages(adjoint *state, const step *step, const operand *conv,
                                  kernel_setup *setup)
{
    static const instruction additions[] = {{SCALAR_ADD, WEFT_FLOAT32, {1, 2}},
                                            {SCALAR_ADD, WEFT_FLOAT64, {1, 2}}};
    weft_dtype given = step_dtype(step), wide = weft_dtype_wide(given);
    operand patches = patches_of(step, conv), result = conv[gives_weights(step) ? W : X];
    operand sums = dense(wide, &result.shape, result.follows);
    int64_t filters = conv[W].shape.dims[0], depth = shape_count(&conv[W].shape) / filters;
    int64_t rows = shape_count(&conv[Y].shape) / filters;
    operand by_input[] = {dense(wide, SHAPE(rows, depth), 1), dense(given, SHAPE(rows, filters), 1),
                          dense(given, SHAPE(filters, depth), 0)};
    operand by_weights[] = {dense(wide, SHAPE(filters, depth), 1),
                            {given, 1, false, *SHAPE(filters, rows), {1, filters}},
                            dense(given, SHAPE(rows, depth), 0)};
    struct step unfold = {PRIMITIVE_UNFOLD, 1, 2, (operand[]){patches, conv[X]},
                          .window = step->window};
    struct step fold = {PRIMITIVE_FOLD, 1, 2, (operand[]){sums, patches}, .window = step->window};
    TRY(prepare_stage(state, WINDOW, gives_weights(step) ? &unfold : &fold, setup));
    TRY(prepare_stage(
        state, PRODUCT,
        &(struct step){PRIMITIVE_MATMUL, 1, 3, gives_weights(step) ? by_weights : by_input},
        setup));
    operand flat = dense(wide, SHAPE(shape_count(&sums.shape)), 1);
    bool adds = gives_weights(step) && state->share_count > 1, rounds = result.dtype != wide;
    if (adds)
        TRY(prepare_stage(state, ADDITION,
                          &(struct step){PRIMITIVE_MAP, 1, 3, (operand[]){flat, flat, flat},
                                         &additions[wide == WEFT_FLOAT64], 1},
                          setup));
    if (rounds)
        TRY(prepare_stage(state, ROUNDING, &(struct step){.operands = (operand[]){result, sums}},
                          setup));
    const int64_t sizes[] = {[PATCHES] = bytes_of(patches),
                             [TERM] = adds * bytes_of(sums),
                             [SUMS] = rounds * bytes_of(sums)};
    for (room room = PATCHES; room < KERNELS_OWN; room++)
        state->rooms[room + 1] = state->rooms[room] + (int64_t)memory_round_up((size_t)sizes[room]);
    state->scratch_bytes += state->rooms[KERNELS_OWN];
    return NULL;
}

static void release(void *given)
{
    adjoint *state = given;
    for (stage stage = 0; stage < STAGE_COUNT; stage++)
        nested_release(&state->stages[stage]);
    memory_free(state);
}

static weft_error *prepare(const step *step, kernel_setup *setup)
{
    adjoint *state = memory_zeroed(1, sizeof *state);
    if (!state)
        return error_no_memory();
    operand conv[3];
    int64_t images = image_count(step),
            workspace = min_int((int64_t)setup->most_workspace, MOST_WORKSPACE);
    step_adjoined(step, 1, conv, state->places);
    int64_t for_library =
        images * (bytes_of(conv[X]) + bytes_of(conv[Y])) + LIBRARY_PARTS * bytes_of(conv[W]);
    workspace = setup->limits.device == DEVICE_CPU ? 0 : min_int(workspace, for_library);
    int64_t share = clamp_int(
        (workspace ? workspace : CPU_PATCH_BYTES) / bytes_of(patches_of(step, conv)), 1, images);
    while (images % share)
        share--;
    state->share_count = images / share;
    step_adjoined(step, share, conv, state->places);
    for (int i = Y; i <= W; i++)
        state->bytes[i] = bytes_of(conv[i]);
    weft_error *error = prepare_stages(state, step, conv, setup);
    if (error) {
        release(state);
        return error;
    }
    state->scratch_bytes = max_int(state->scratch_bytes, workspace);
    setup->scratch_bytes = (size_t)state->scratch_bytes;
    setup->state = state;
    return NULL;
}

/* One part of a call, on a device or else on the CPU, whose addresses are then in host memory. */
typedef struct adjoint_call {
    const adjoint *state;
    const device_call *device;
    device_pointer conv[3], scratch;
} adjoint_call;

static device_pointer room_of(const adjoint_call *call, room room)
{
    return device_advance(call->scratch, call->state->rooms[room]);
}

static weft_error *run_stage(const adjoint_call *call, stage which, device_pointer result,
                             device_pointer a, device_pointer b)
{
    const device_pointer data[] = {result, a, b, room_of(call, KERNELS_OWN)};
    if (call->device)
        return nested_launch(&call->state->stages[which], call->device, data, data[3]);
    void *addresses[COUNT_OF(data)];
    for (size_t i = 0; i < COUNT_OF(data); i++)
        addresses[i] = (char *)data[i].buffer + data[i].offset;
    return nested_run(&call->state->stages[which], addresses, addresses[3]);
}

static weft_error *run_shares(adjoint_call call, bool gives_weights)
{
    const adjoint *state = call.state;
    bool rounds = state->stages[ROUNDING].kernel;
    device_pointer patches = room_of(&call, PATCHES), term = room_of(&call, TERM),
                   *conv = call.conv;
    for (int64_t share = 0; share < state->share_count; share++) {
        device_pointer result = conv[gives_weights ? W : X],
                       sums = rounds ? room_of(&call, SUMS) : result;
        if (gives_weights) {
            TRY(run_stage(&call, WINDOW, patches, conv[X], patches));
            TRY(run_stage(&call, PRODUCT, share ? term : sums, conv[Y], patches));
            if (share)
                TRY(run_stage(&call, ADDITION, sums, sums, term));
        } else {
            TRY(run_stage(&call, PRODUCT, patches, conv[Y], conv[W]));
            TRY(run_stage(&call, WINDOW, sums, patches, patches));
        }
        if (rounds && (!gives_weights || share + 1 == state->share_count))
            TRY(run_stage(&call, ROUNDING, result, sums, sums));
        conv[X].offset += state->bytes[X];
        conv[Y].offset += state->bytes[Y];
    }
    return NULL;
}

static weft_error *by_library(const step *step, const adjoint_call *call, bool *done)
{
    operand operands[3];
    int places[3];
    struct step conv = step_adjoined(step, image_count(step), operands, places);
    device_convolution convolution = {&conv,
                                      call->conv[Y],
                                      call->conv[X],
                                      call->conv[W],
                                      call->device->allow_tf32,
                                      {call->scratch, call->state->scratch_bytes},
                                      gives_weights(step) ? CONVOLUTION_W : CONVOLUTION_X};
    return device_convolve(call->device->device, &convolution, done);
}

static weft_error *run_parts(const step *step, adjoint_call call, const device_pointer *data)
{
    const adjoint *state = call.state;
    for (int64_t part = 0; part < (gives_weights(step) ? step->operands[0].shape.dims[0] : 1);
         part++) {
        for (int i = Y; i <= W; i++)
            call.conv[i] = device_advance(
                data[state->places[i]], part * state->bytes[i] * (i == W ? 1 : state->share_count));
        bool done = false;
        if (call.device)
            TRY(by_library(step, &call, &done));
        if (!done)
            TRY(run_shares(call, gives_weights(step)));
    }
    return NULL;
}

static weft_error *run(const kernel_call *call)
{
    const device_pointer data[] = {{call->data[0]}, {call->data[1]}, {call->data[2]}};
    return run_parts(call->step, (adjoint_call){call->state, .scratch = {call->scratch}}, data);
}

static weft_error *launch_adjoint(const device_call *call)
{
    return run_parts(call->step, (adjoint_call){call->state, call, .scratch = call->scratch},
                     call->data);
}

/* clang-format off */
#define ENTRY(ID, KIND, backend, ...) \
    {PRIMITIVE_##ID, DTYPES_REAL_OR_HALF, DEVICE_##KIND, BACKEND_##backend, .prepare = prepare, \
     .release = release, __VA_ARGS__}
/* clang-format on */

kernel_list adjoint_kernels = {
    ENTRY(CONV_INPUT, CPU, SIMD, .run = run), ENTRY(CONV_WEIGHTS, CPU, SIMD, .run = run), {0}};
kernel_list cuda_adjoint_kernels = {ENTRY(CONV_INPUT, CUDA, CUDA, .launch = launch_adjoint),
                                    ENTRY(CONV_WEIGHTS, CUDA, CUDA, .launch = launch_adjoint),
                                    {0}};
