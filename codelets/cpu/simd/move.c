#include "codelets/cpu/simd/move.h"

#include <string.h>

#include "codelets/cpu/reference/element.h"
#include "codelets/cpu/simd/kernels.h"

static const walk_axis single = {.length = 1};

/* Puts the axis along which the source is contiguous next to the last, where the copy loop will
 * see a transpose. */
static void pair_contiguous_axes(walk *walk)
{
    for (int axis = 0; axis < walk->rank - 2; axis++)
        if (walk->axes[axis].strides[FROM] == 1 && walk->axes[walk->rank - 1].strides[FROM] != 1) {
            walk_axis contiguous = walk->axes[axis];
            walk->axes[axis] = walk->axes[walk->rank - 2];
            walk->axes[walk->rank - 2] = contiguous;
            return;
        }
}

void copy_box(const typed_loops *loops, void *to, const void *from, walk *walk)
{
    pair_contiguous_axes(walk);
    walk_axis columns = walk_take(walk);
    walk_axis rows = walk_take(walk);
    do
        loops->copy(element_at(to, walk->offsets[TO], loops->size),
                    element_at(from, walk->offsets[FROM], loops->size), &rows, &columns);
    while (walk_next(walk));
}

/* Copies an operand to `origin` in the result, where its axes have the given strides. */
static void copy_operand(const kernel_call *call, int index, int64_t origin, const int64_t *strides)
{
    const typed_loops *loops = call->state;
    const operand *x = &call->step->operands[index];
    walk walk;
    walk_start(&walk);
    for (int axis = 0; axis < x->shape.rank; axis++)
        walk_add(&walk, (walk_axis){x->shape.dims[axis], {strides[axis], x->strides[axis]}});
    copy_box(loops, element_at(call->data[0], origin, loops->size), call->data[index], &walk);
}

weft_error *simd_copy(const kernel_call *call)
{
    copy_operand(call, 1, 0, call->step->operands[0].strides);
    return NULL;
}

/* The stride of an axis of the result, which the step need not give if the axis has length 1. */
static int64_t result_pitch(const step *step, int axis)
{
    const operand *result = &step->operands[0];
    return result->shape.dims[axis] == 1 ? 0 : result->strides[axis];
}

weft_error *simd_concat(const kernel_call *call)
{
    const step *step = call->step;
    int64_t origin = 0;
    for (int part = 1; part < step->operand_count; part++) {
        /* The planner may have had a part written in its place already. */
        if (call->data[part] !=
            element_at(call->data[0], origin, weft_dtype_size(step_dtype(step))))
            copy_operand(call, part, origin, step->operands[0].strides);
        origin += step->operands[part].shape.dims[step->outer] * result_pitch(step, step->outer);
    }
    return NULL;
}

weft_error *simd_embed(const kernel_call *call)
{
    const step *step = call->step;
    const operand *result = &step->operands[0];
    int64_t strides[MAX_RANK] = {0};
    int64_t origin = 0;
    for (int axis = 0; axis < result->shape.rank; axis++) {
        origin += step->start[axis] * result_pitch(step, axis);
        strides[axis] = step->step[axis] * result_pitch(step, axis);
    }
    memset(call->data[0], 0, shape_bytes(&result->shape, result->dtype));
    copy_operand(call, 1, origin, strides);
    return NULL;
}

static weft_error *gather_row(const typed_loops *loops, void *to, const void *from,
                              const int64_t *index, const walk_axis *row, const walk_axis *table)
{
    if (row->strides[INDEX] == 0) {
        int64_t place = 0;
        TRY(index_resolve(*index, table->length, &place));
        loops->copy(to, element_at(from, place * table->strides[FROM], loops->size), &single, row);
        return NULL;
    }
    int64_t done = loops->gather(to, from, index, row, table);
    return done < row->length ? index_error(index[done * row->strides[INDEX]], table->length)
                              : NULL;
}

weft_error *simd_gather(const kernel_call *call)
{
    const typed_loops *loops = call->state;
    const operand *result = &call->step->operands[0];
    const operand *table = &call->step->operands[1];
    const operand *index = &call->step->operands[2];
    int rank = result->shape.rank;
    walk walk;
    walk_start(&walk);
    for (int axis = 0; axis < rank; axis++)
        walk_add(&walk,
                 (walk_axis){result->shape.dims[axis],
                             {result->strides[axis], table->strides[axis], index->strides[axis]}});
    walk_axis row = walk_take(&walk);
    walk_axis indexed = {table->shape.dims[rank], {[FROM] = table->strides[rank]}};
    do
        TRY(gather_row(loops, element_at(call->data[0], walk.offsets[TO], loops->size),
                       element_at(call->data[1], walk.offsets[FROM], loops->size),
                       (const int64_t *)call->data[2] + walk.offsets[INDEX], &row, &indexed));
    while (walk_next(&walk));
    return NULL;
}

/* A scatter lists the updates that fall in its part of the axis before it applies them. Listing
 * has no branch to mispredict, and the list tells which memory will be needed next. */
enum { LISTED_MOVES = 512 };

typedef struct move_list {
    int64_t count;
    row_move moves[LISTED_MOVES];
} move_list;

/* Lists the updates along `points`, from the offsets `at` on. The list must have room for all. */
static weft_error *list_moves(move_list *list, const kernel_call *call, walk_axis points,
                              const int64_t *at)
{
    const step *step = call->step;
    const int64_t *index = (const int64_t *)call->data[2] + at[INDEX];
    int64_t whole = step_index_length(step), first = step->first_index;
    uint64_t length = (uint64_t)step->operands[0].shape.dims[step->outer];
    int64_t pitch = result_pitch(step, step->outer), to = at[TO], from = at[FROM];
    row_move *next = list->moves + list->count;
    for (int64_t i = 0; i < points.length; i++) {
        int64_t place = 0;
        TRY(index_resolve(index[i * points.strides[INDEX]], whole, &place));
        *next = (row_move){to + (place - first) * pitch, from};
        next += (uint64_t)(place - first) < length;
        to += points.strides[TO];
        from += points.strides[FROM];
    }
    list->count = next - list->moves;
    return NULL;
}

weft_error *simd_scatter(const kernel_call *call)
{
    const typed_loops *loops = call->state;
    const step *step = call->step;
    const operand *result = &step->operands[0];
    const operand *index = &step->operands[2];
    const operand *update = &step->operands[3];
    scatter_loop *apply =
        step->combine == SCALAR_CAST ? loops->replace : loops->combine[step->combine]->scatter;
    copy_operand(call, 1, 0, result->strides);

    walk walk;
    walk_start(&walk);
    for (int axis = 0; axis < update->shape.rank; axis++)
        walk_add(&walk, (walk_axis){update->shape.dims[axis],
                                    {axis == step->outer ? 0 : result->strides[axis],
                                     update->strides[axis], index->strides[axis]}});
    bool rows_share_index = walk.rank && walk.axes[walk.rank - 1].strides[INDEX] == 0;
    walk_axis row = rows_share_index ? walk_take(&walk) : single;
    walk_axis points = walk_take(&walk), run = points;
    move_list list;
    list.count = 0;
    do {
        for (int64_t done = 0; done < points.length; done += run.length) {
            int64_t at[WALK_OPERANDS];
            for (int i = 0; i < WALK_OPERANDS; i++)
                at[i] = walk.offsets[i] + done * points.strides[i];
            run.length = min_int(points.length - done, LISTED_MOVES - list.count);
            TRY(list_moves(&list, call, run, at));
            if (list.count >= LISTED_MOVES / 2) {
                apply(call->data[0], call->data[3], list.moves, list.count, &row);
                list.count = 0;
            }
        }
    } while (walk_next(&walk));
    apply(call->data[0], call->data[3], list.moves, list.count, &row);
    return NULL;
}
