#include "sched/plan/prepare.h"

#include "base/fork.h"
#include "codelets/registry/registry.h"
#include "sched/plan/fold.h"

typedef struct preparation {
    kernel_setup setup; /* first, so that a kernel's pointer to it leads back here */
    planner *planner;
    const narrowed_step *narrowed;
    uint32_t packed;  /* a bit for each operand that has been packed */
    uint32_t refused; /* the bit of the operand for which the weights had no room */
    /* The arguments of the kernel's current call of `pack`. */
    int operand;
    int64_t offset;
    packer packer;
    size_t bytes;
    const char *plain;
    void *copy;
    const node *spent; /* as constant_borrow gives it */
} preparation;

static weft_error *fill_part(void *context, int64_t part)
{
    const preparation *preparation = context;
    if (part == 0 && preparation->spent)
        constant_drop_pages(preparation->spent);
    return preparation->packer.fill(preparation->plain, preparation->copy,
                                    preparation->packer.context, part);
}

static weft_error *make_packed(void *data, void *context)
{
    preparation *preparation = context;
    const buffer *buffer = preparation->narrowed->buffers[preparation->operand];
    const char *plain = NULL;
    TRY(constant_borrow(preparation->planner, buffer->constant, &plain, &preparation->spent));
    preparation->plain = plain + preparation->offset * (int64_t)weft_dtype_size(buffer->dtype);
    preparation->copy = data;
    return weights_fill(preparation->planner->plan->weights,
                        (weight_parts){data, preparation->bytes, preparation->packer.part_count,
                                       fill_part, preparation});
}

static weft_error *pack(kernel_setup *setup, int index, digest layout, size_t bytes, packer packer,
                        const void **packed)
{
    preparation *preparation = (struct preparation *)setup;
    const narrowed_step *narrowed = preparation->narrowed;
    const operand *operand = setup->packs_whole ? setup->whole_weights : &narrowed->operands[index];
    preparation->offset = setup->packs_whole ? 0 : narrowed->offsets[index];
    /* A packed operand is the same for all rows, so the axes that follow those do not count. */
    size_t axes_size = (size_t)(operand->shape.rank - operand->follows) * sizeof(int64_t);
    digest key = digest_join(narrowed->buffers[index]->constant->digest, layout);
    key = digest_add(key, &preparation->offset, sizeof preparation->offset);
    key = digest_add(key, operand->shape.dims + operand->follows, axes_size);
    key = digest_add(key, operand->strides + operand->follows, axes_size);
    plan *plan = preparation->planner->plan;
    /* Leaving an operand unpacked may select another kernel, with other bits. So a reproducible
     * plan packs whatever the limit, and spills or is refused. */
    if (!preparation->planner->options->is_reproducible &&
        !weights_have_room(plan->weights, key, bytes)) {
        preparation->refused = 1U << index;
        return error_no_memory();
    }
    preparation->packed |= 1U << index;
    preparation->operand = index;
    preparation->packer = packer;
    preparation->bytes = bytes;
    if (preparation->planner->options->is_dry_plan) {
        *packed = plan; /* anything but NULL */
        return weights_borrow(plan->weights, &plan->held, key, bytes, NULL);
    }
    TRY(constant_check_room(preparation->planner, key, bytes));
    /* Packing may start the workers, which a thread must not do while it holds off forks. */
    fork_release();
    weft_error *error =
        weights_hold(plan->weights, &plan->held, key, bytes, make_packed, preparation, packed);
    fork_hold();
    return error;
}

/* Where a matmul reads some columns of a constant matrix, offers the kernel the whole matrix, so
 * that all its tiles can share one packed copy. `whole` is room for the offer. Nothing is offered
 * on several ranks, since each packs only its own columns. */
static void offer_whole(const planner *planner, const narrowed_step *narrowed, operand *whole,
                        kernel_setup *setup)
{
    enum { MOST_PARTS = 32 };
    const scheduled_step *scheduled = narrowed->buffers[0]->writer;
    if (scheduled->step.primitive != PRIMITIVE_MATMUL || !scheduled->buffers[2]->constant ||
        scheduled->step.operands[2].shape.rank != 2 ||
        narrowed->buffers[2] != scheduled->buffers[2] || planner->options->rank_count > 1)
        return;
    *whole = scheduled->step.operands[2];
    int64_t rows = whole->shape.dims[0], count = shape_count(&scheduled->buffers[2]->shape);
    int64_t columns = count / rows, own_columns = whole->shape.dims[1];
    const int64_t *strides = whole->strides;
    bool has_all_rows = count % rows == 0 && ((strides[0] == columns && strides[1] == 1) ||
                                              (strides[0] == 1 && strides[1] == rows));
    bool is_fair_part = own_columns * MOST_PARTS >= columns;
    if (!has_all_rows || !is_fair_part || scheduled->offsets[2] % strides[1] ||
        scheduled->offsets[2] / strides[1] + own_columns > columns)
        return;
    whole->shape.dims[1] = columns;
    setup->whole_weights = whole;
    setup->first_column = narrowed->offsets[2] / strides[1];
}

/* A library's workspace comes on top of the values that the tiles are sized for, so it gets a small
 * share of the smallest device. */
static size_t most_workspace(const planner *planner, device_kind kind)
{
    enum { SHARE = 32 };
    int64_t most = INT64_MAX;
    for (int i = 0; i < planner->device_set.count; i++) {
        const accelerator *member = planner->device_set.members[i];
        if (member->kind != kind)
            continue;
        most = min_int(most, (int64_t)(accelerator_room(member) / SHARE));
        if (member->is_cpu)
            most = min_int(most, (int64_t)(planner->options->memory_limit / SHARE));
    }
    return (size_t)most;
}

/* LLVM's 60 MiB would come on top of a memory limit, and be a large share of a small one. */
static kernel_limits limits_on(const weft_options *options, device_kind kind)
{
    enum { LEAST_TO_COMPILE = 512 << 20 };
    kernel_limits limits = options->limits;
    limits.device = kind;
    if (limits.compile == COMPILE_AUTO && options->memory_limit < LEAST_TO_COMPILE)
        limits.compile = COMPILE_OFF;
    return limits;
}

/* Tries the kernels from the best down. Returns false if none takes the step, or if one asks to
 * pack an operand for which there is no room. `*refused` then has that operand's bit. */
static bool prepare(planner *planner, const narrowed_step *narrowed, prepared_step *prepared,
                    device_kind kind, uint32_t *refused)
{
    const step *step = &prepared->step;
    kernel_limits limits = limits_on(planner->options, kind);
    for (const kernel *kernel = NULL; (kernel = kernel_select(step, limits, kernel));) {
        prepared->kernel = kernel;
        if (planner->options->is_dry_plan && kind != DEVICE_CPU)
            return true;
        prepared->first_held = planner->plan->held.count;
        preparation preparation = {
            {limits, pack, .most_workspace = most_workspace(planner, kind)}, planner, narrowed};
        operand whole;
        offer_whole(planner, narrowed, &whole, &preparation.setup);
        fork_hold();
        weft_error *error = kernel->prepare ? kernel->prepare(step, &preparation.setup) : NULL;
        fork_release();
        *refused = preparation.refused;
        if (*refused) {
            weft_error_free(error);
            return false;
        }
        graph_check(planner->graph, error);
        if (preparation.setup.declined)
            continue;
        prepared->state = preparation.setup.state;
        prepared->packed = preparation.packed;
        prepared->held_count = planner->plan->held.count - prepared->first_held;
        prepared->saving = preparation.setup.saving;
        prepared->next = planner->plan->prepared_steps;
        planner->plan->prepared_steps = prepared;
        if (preparation.setup.scratch_bytes > planner->kernel_scratch)
            planner->kernel_scratch = preparation.setup.scratch_bytes;
        return true;
    }
    return false;
}

/* All in which two narrowed forms of one step can differ, as a kernel sees them. */
static digest narrowed_key(const narrowed_step *narrowed, device_kind kind)
{
    const step *step = &narrowed->step;
    int64_t words[11 + MAX_RANK * (2 + 2 * MAX_OPERANDS)];
    int64_t *next = words;
    *next++ = (int64_t)narrowed->buffers[0]->writer->index * DEVICE_KIND_COUNT + kind;
    *next++ = step->primitive;
    *next++ = step->window.pad[0];
    *next++ = step->first_index;
    *next++ = step->panel.first_matrix;
    *next++ = step->first_entry;
    *next++ = step->first_column;
    /* A kernel may pack a product's weights, and so each range of them has a state of its own. */
    if (step_is_product(step) && narrowed->buffers[2]->constant) {
        *next++ = narrowed->first_column;
        *next++ = (int64_t)narrowed->buffers[2]->constant->id;
    }
    for (int axis = 0; axis < step->operands[0].shape.rank && step->start; axis++) {
        *next++ = step->start[axis];
        *next++ = step->step[axis];
    }
    for (const operand *x = step->operands; x < step->operands + step->operand_count; x++)
        for (int axis = 0; axis < x->shape.rank; axis++) {
            *next++ = 2 * x->shape.dims[axis] + x->constant;
            *next++ = x->strides[axis];
        }
    digest key = digest_of(words, (size_t)(next - words) * sizeof *words);
    return step->patches ? digest_add(key, step->patches, patch_range_count(step) * sizeof(extent))
                         : key;
}

/* Hides from kernels that these operands are constant, so that they read them where they lie.
 * Returns whether any was constant. */
static bool leave_unpacked(step *step, uint32_t operands)
{
    bool has_changed = false;
    for (int i = 0; i < step->operand_count; i++)
        if (operands >> i & 1) {
            has_changed |= step->operands[i].constant;
            step->operands[i].constant = false;
        }
    return has_changed;
}

const prepared_step *prepare_step(planner *planner, const narrowed_step *narrowed, device_kind kind)
{
    const scheduled_step *scheduled = narrowed->buffers[0]->writer;
    digest key = narrowed_key(narrowed, kind);
    prepared_step *prepared = table_get(&planner->prepared_steps, key);
    if (prepared)
        return prepared;
    prepared = planner_keep(planner, NULL, 1, sizeof *prepared);
    *prepared = (prepared_step){narrowed->step, .origin = scheduled->origin,
                                .nan_check = scheduled->nan_check};
    step *step = &prepared->step;
    step->outline = NULL; /* it is the graph's, and no kernel reads it */
    step->operands =
        planner_keep(planner, narrowed->operands, (size_t)step->operand_count, sizeof(operand));
    if (step->program)
        step->program = planner_keep(planner, step->program, (size_t)step->instruction_count,
                                     sizeof(instruction));
    if (step->patches)
        step->patches =
            planner_keep(planner, step->patches, patch_range_count(step), sizeof(extent));
    if (step->start) {
        step->start = planner_keep(planner, step->start, MAX_RANK, sizeof(int64_t));
        step->step = planner_keep(planner, step->step, MAX_RANK, sizeof(int64_t));
    }
    if (planner->options->is_lean && !planner->options->is_reproducible)
        leave_unpacked(step, UINT32_MAX);
    for (uint32_t refused = 0; !prepare(planner, narrowed, prepared, kind, &refused); refused = 0)
        if (!leave_unpacked(step, refused))
            return NULL;
    graph_require(planner->graph, table_put(&planner->prepared_steps, key, prepared));
    return prepared;
}
