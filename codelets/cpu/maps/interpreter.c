/* The loops work in whole chunks, so what is left of a block, its tail, goes through the program
 * again: as the end of a whole chunk, or else in padded copies. */
#include "codelets/cpu/maps/interpreter.h"

#include <string.h>

#include "codelets/cpu/reference/element.h"
#include "codelets/cpu/simd/kernels.h"
#include "codelets/cpu/simd/move.h"

/* What one call keeps from block to block. */
typedef struct map_frame {
    const nest *nest;
    const map_plan *plan;
    int operand_count;
    bool is_in_place;
    int64_t done; /* the elements from here on that are there already */
    char *scratch;
    char *places[MAX_VALUES];
    const char *held[MAX_OPERANDS]; /* where an operand's chunk or buffer was filled from */
} map_frame;

/* A cast that has no loop goes one element at a time. Leaving the whole program to the reference
 * kernel would make its other functions round differently than they do in other programs. */
static void cast_elements(const map_frame *frame, const map_instruction *cast, int64_t count)
{
    const instruction *source = &frame->nest->program[cast->value - frame->operand_count];
    weft_dtype from = nest_value_dtype(frame->nest, source->arguments[0]), to = source->dtype;
    int64_t from_size = (int64_t)weft_dtype_size(from), to_size = (int64_t)weft_dtype_size(to);
    for (int64_t i = 0; i < count; i++) {
        element value = {0};
        memcpy(&value, frame->places[cast->arguments[0]] + (cast->moving ? i : 0) * from_size,
               (size_t)from_size);
        value = element_cast(to, from, value);
        memcpy(frame->places[cast->result] + i * to_size, &value, (size_t)to_size);
    }
}

static void run_program(const map_frame *frame, int64_t count)
{
    const map_plan *plan = frame->plan;
    char *const *places = frame->places;
    int64_t uniform_count = min_int(count, plan->chunk);
    const map_instruction *end = plan->program + plan->instruction_count;
    for (const map_instruction *next = plan->program; next < end; next++) {
        int64_t length = next->uniform ? uniform_count : count;
        if (next->loop)
            next->loop(places[next->result], places[next->arguments[0]], places[next->arguments[1]],
                       places[next->arguments[2]], length, next->moving);
        else
            cast_elements(frame, next, length);
    }
}

/* Runs the last chunk of a block whose earlier ones are done, and which it overlaps. */
static void run_last_chunk(map_frame *frame, int64_t count)
{
    const map_plan *plan = frame->plan;
    for (int i = 0; i < frame->operand_count; i++)
        if (plan->operands[i].access != ACCESS_UNIFORM)
            frame->places[i] += (count - plan->chunk) * plan->operands[i].loops->size;
    run_program(frame, plan->chunk);
}

static void run_tail(map_frame *frame, int64_t begin, int64_t count)
{
    const map_plan *plan = frame->plan;
    int64_t padded = (count + plan->padding - 1) & -plan->padding;
    for (int i = 1; i < frame->operand_count; i++) {
        const map_operand *operand = &plan->operands[i];
        if (operand->access == ACCESS_UNIFORM)
            continue;
        const char *tail = frame->places[i] + begin * operand->loops->size;
        frame->places[i] = frame->scratch + operand->chunk;
        operand->loops->splat(frame->places[i], tail, padded);
        memcpy(frame->places[i], tail, (size_t)(count * operand->loops->size));
    }
    int64_t size = plan->operands[0].loops->size;
    char *result = frame->places[0] + begin * size;
    frame->places[0] = frame->scratch + plan->operands[0].chunk;
    run_program(frame, padded);
    memcpy(result, frame->places[0], (size_t)(count * size));
}

/* A walk over one block of an operand, whose strides go on `side`, and over its buffer. */
static void walk_block(const map_frame *frame, int index, int64_t extent, int side, walk *walk)
{
    const nest *nest = frame->nest;
    int64_t pitch = frame->plan->inner;
    walk_start(walk);
    for (int axis = frame->plan->axis; axis < nest->rank; axis++) {
        bool is_divided = axis == frame->plan->axis;
        pitch /= is_divided ? 1 : nest->dims[axis];
        walk_axis added = {is_divided ? extent : nest->dims[axis], {pitch, pitch}};
        added.strides[side] = nest->operands[index].strides[axis];
        walk_add(walk, added);
    }
}

static void gather_block(const map_frame *frame, int index, void *buffer, const char *source,
                         int64_t extent)
{
    walk walk;
    walk_block(frame, index, extent, FROM, &walk);
    copy_box(frame->plan->operands[index].loops, buffer, source, &walk);
}

static void scatter_block(const map_frame *frame, char *result, const void *buffer, int64_t extent)
{
    walk walk;
    walk_block(frame, 0, extent, TO, &walk);
    copy_box(frame->plan->operands[0].loops, result, buffer, &walk);
}

/* Points an operand's place at its part of a block. Scalars and bias vectors are copied once. */
static void load_operand(map_frame *frame, int index, char *source, int64_t extent)
{
    const map_plan *plan = frame->plan;
    const map_operand *operand = &plan->operands[index];
    if (operand->access == ACCESS_DIRECT) {
        frame->places[index] = source;
        return;
    }
    bool uniform = operand->access == ACCESS_UNIFORM;
    frame->places[index] = frame->scratch + (uniform ? operand->chunk : operand->buffer);
    if (frame->held[index] == source)
        return;
    if (uniform)
        operand->loops->splat(frame->places[index], source, plan->chunk);
    else
        gather_block(frame, index, frame->places[index], source, extent);
    frame->held[index] = extent == plan->extent ? source : NULL;
}

static char *block_start(const map_frame *frame, char *const *data, int index, int64_t begin)
{
    const nest_operand *operand = &frame->nest->operands[index];
    return element_at(data[index], begin * operand->strides[frame->plan->axis], operand->size);
}

static void run_block(map_frame *frame, char *const *data, int64_t begin, int64_t extent)
{
    const map_plan *plan = frame->plan;
    bool is_scattered = plan->operands[0].access == ACCESS_GATHERED;
    char *result = block_start(frame, data, 0, begin);
    frame->places[0] = is_scattered ? frame->scratch + plan->operands[0].buffer : result;
    for (int i = 1; i < frame->operand_count; i++)
        load_operand(frame, i, block_start(frame, data, i, begin), extent);
    int64_t count = extent * plan->inner;
    int64_t body = count & -plan->chunk;
    if (body)
        run_program(frame, body);
    if (body < count && body && !frame->is_in_place)
        run_last_chunk(frame, count);
    else if (body < count)
        run_tail(frame, body, count - body);
    if (is_scattered)
        scatter_block(frame, result, frame->scratch + plan->operands[0].buffer, extent);
}

/* The finished part of a block may have replaced an input, and so cannot be computed again. */
__attribute__((noinline)) static void finish_block(map_frame *frame, char *const *data,
                                                   int64_t begin, int64_t extent)
{
    char *result = block_start(frame, data, 0, begin);
    _Alignas(double) char before[MAX_BLOCK * sizeof(double)], after[sizeof before];
    gather_block(frame, 0, before, result, extent);
    run_block(frame, data, begin, extent);
    gather_block(frame, 0, after, result, extent);
    memcpy(after, before, (size_t)(frame->done * frame->nest->operands[0].size));
    scatter_block(frame, result, after, extent);
}

/* Runs the blocks along the divided axis, at one place on the axes before it. */
static void run_blocks(map_frame *frame, char *const *data)
{
    const map_plan *plan = frame->plan;
    int64_t length = frame->nest->dims[plan->axis];
    for (int64_t begin = 0; begin < length; begin += plan->extent) {
        int64_t extent = min_int(plan->extent, length - begin);
        if (frame->done <= 0)
            run_block(frame, data, begin, extent);
        else if (frame->done < extent * plan->inner)
            finish_block(frame, data, begin, extent);
        frame->done -= extent * plan->inner;
    }
}

static void copy_input(const map_plan *plan, char *const *data)
{
    const nest *nest = plan->nest;
    const int64_t *to = nest->operands[0].strides, *from = nest->operands[1].strides;
    walk walk;
    walk_start(&walk);
    for (int axis = 0; axis < nest->rank; axis++)
        walk_add(&walk, (walk_axis){nest->dims[axis], {to[axis], from[axis]}});
    copy_box(plan->operands[0].loops, data[0], data[1], &walk);
}

void interpreter_run(const map_plan *plan, char **data, char *scratch, int64_t done)
{
    if (!plan->nest->instruction_count) {
        if (data[0] != data[1])
            copy_input(plan, data);
        return;
    }
    map_frame frame; /* too large to clear on every call */
    frame.nest = plan->nest;
    frame.plan = plan;
    frame.operand_count = plan->nest->operand_count;
    frame.done = done;
    frame.scratch = scratch;
    frame.is_in_place = false;
    for (int i = 1; i < frame.operand_count; i++) {
        frame.held[i] = NULL;
        frame.is_in_place |= data[i] == data[0];
    }
    for (int i = 0; i < plan->register_count; i++)
        frame.places[frame.operand_count + i] = scratch + i * plan->register_bytes;

    int64_t place[MAX_RANK];
    for (int axis = 0; axis < plan->axis; axis++)
        place[axis] = 0;
    do
        run_blocks(&frame, data);
    while (nest_advance(plan->nest, plan->axis, place, data));
}
