#include "codelets/registry/widened.h"

#include "base/memory.h"
#include "codelets/registry/nested.h"

typedef struct widened {
    nested_step wide;
    /* For each operand that is a half and is not packed: its cast, and its float32 copy's place. */
    nested_step casts[NESTED_OPERANDS];
    size_t places[NESTED_OPERANDS];
    size_t copies_bytes; /* the kernels' own scratch comes after the copies */
} widened;

/* The operand with one element along each axis on which it is broadcast. */
static operand distinct_part(operand x)
{
    for (int axis = 0; axis < x.shape.rank; axis++)
        if (!x.strides[axis])
            x.shape.dims[axis] = 1;
    return x;
}

static operand dense_float32(operand x)
{
    x.dtype = WEFT_FLOAT32;
    operand_make_dense(&x);
    return x;
}

static size_t copy_bytes(const operand *x)
{
    operand distinct = distinct_part(*x);
    return memory_round_up(shape_bytes(&distinct.shape, WEFT_FLOAT32));
}

static operand widened_operand(const operand *x)
{
    operand wide = dense_float32(distinct_part(*x));
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (wide.shape.dims[axis] < x->shape.dims[axis])
            wide.strides[axis] = 0;
    wide.shape = x->shape;
    return wide;
}

/* Prepares the cast of an input to its copy, or of a result from its copy. */
static weft_error *prepare_cast(nested_step *cast, const operand *x, bool is_result,
                                kernel_setup *setup)
{
    operand half = distinct_part(*x), wide = dense_float32(half);
    return nested_prepare_cast(cast, is_result ? half : wide, is_result ? wide : half, setup);
}

/* What the float32 kernel is prepared with. Its packed weights are made from the halves. */
typedef struct wide_setup {
    kernel_setup setup; /* first, so that the kernel's pointer to it leads back here */
    kernel_setup *outer;
    const step *step;
    bool is_packed[NESTED_OPERANDS];
    /* The arguments of the current call of `pack`. */
    const operand *operand;
    packer packer;
} wide_setup;

static weft_error *pack_from_copy(const wide_setup *setup, const nested_step *cast,
                                  const void *plain, char *room, void *packed)
{
    TRY(nested_run(cast, (void *[]){room, (void *)plain}, room + copy_bytes(setup->operand)));
    for (int64_t part = 0; part < setup->packer.part_count; part++)
        TRY(setup->packer.fill(room, packed, setup->packer.context, part));
    return NULL;
}

static weft_error *widen_and_pack(const void *plain, void *packed, const void *context,
                                  int64_t part)
{
    (void)part;
    const wide_setup *setup = context;
    kernel_setup own = {setup->setup.limits};
    nested_step cast;
    TRY(prepare_cast(&cast, setup->operand, false, &own));
    char *room = memory_aligned(copy_bytes(setup->operand) + own.scratch_bytes);
    weft_error *error =
        room ? pack_from_copy(setup, &cast, plain, room, packed) : error_no_memory();
    memory_free(room);
    nested_release(&cast);
    return error;
}

static weft_error *pack(kernel_setup *given, int index, digest layout, size_t bytes, packer packer,
                        const void **packed)
{
    wide_setup *setup = (wide_setup *)given;
    setup->is_packed[index] = true;
    setup->operand = &setup->step->operands[index];
    setup->packer = packer;
    if (setup->operand->dtype != WEFT_FLOAT32)
        packer = (struct packer){widen_and_pack, setup, 1};
    return setup->outer->pack(setup->outer, index, layout, bytes, packer, packed);
}

static weft_error *prepare_steps(widened *state, const step *step, kernel_limits limits,
                                 kernel_setup *setup)
{
    operand operands[NESTED_OPERANDS];
    for (int i = 0; i < step->operand_count; i++)
        operands[i] = step->operands[i].dtype == WEFT_FLOAT32 ? step->operands[i]
                                                              : widened_operand(&step->operands[i]);
    struct step wide = *step;
    wide.operands = operands;
    wide_setup inner = {{limits, pack}, setup, step};
    TRY(nested_prepare(&state->wide, &wide, &inner.setup));
    size_t most = inner.setup.scratch_bytes;
    for (int i = 0; i < step->operand_count; i++) {
        if (step->operands[i].dtype == WEFT_FLOAT32 || inner.is_packed[i])
            continue;
        kernel_setup own = {limits};
        TRY(prepare_cast(&state->casts[i], &step->operands[i], i == 0, &own));
        most = own.scratch_bytes > most ? own.scratch_bytes : most;
        state->places[i] = state->copies_bytes;
        state->copies_bytes += copy_bytes(&step->operands[i]);
    }
    setup->scratch_bytes = state->copies_bytes + most;
    setup->saving = inner.setup.saving;
    return NULL;
}

static void release(void *given)
{
    widened *state = given;
    nested_release(&state->wide);
    for (int i = 0; i < NESTED_OPERANDS; i++)
        nested_release(&state->casts[i]);
    memory_free(state);
}

static weft_error *prepare(const step *step, kernel_setup *setup)
{
    widened *state = memory_zeroed(1, sizeof *state);
    if (!state)
        return error_no_memory();
    weft_error *error = prepare_steps(state, step, setup->limits, setup);
    if (error)
        release(state);
    else
        setup->state = state;
    return error;
}

static weft_error *run(const kernel_call *call)
{
    const widened *state = call->state;
    char *scratch = (char *)call->scratch + state->copies_bytes;
    void *data[NESTED_OPERANDS] = {0};
    for (int i = 0; i < call->step->operand_count; i++) {
        const nested_step *cast = &state->casts[i];
        data[i] = cast->kernel ? (char *)call->scratch + state->places[i] : call->data[i];
        if (cast->kernel && i > 0)
            TRY(nested_run(cast, (void *[]){data[i], call->data[i]}, scratch));
    }
    TRY(nested_run(&state->wide, data, scratch));
    return state->casts[0].kernel
               ? nested_run(&state->casts[0], (void *[]){call->data[0], data[0]}, scratch)
               : NULL;
}

/* The two entries differ only in their rank: the session's limits choose the float32 kernel. */
/* clang-format off */
#define ENTRY(ID, backend) \
    {PRIMITIVE_##ID, DTYPES_HALF, DEVICE_CPU, BACKEND_##backend, .prepare = prepare, \
     .release = release, .run = run}
#define ENTRIES(ID) ENTRY(ID, REFERENCE), ENTRY(ID, SIMD)
/* clang-format on */

kernel_list widened_kernels = {
    ENTRIES(REDUCE),  ENTRIES(MATMUL),    ENTRIES(CONV),      ENTRIES(POOL),
    ENTRIES(SOFTMAX), ENTRIES(NORMALIZE), ENTRIES(ATTENTION), {0}};
