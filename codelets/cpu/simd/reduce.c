/* The kernels that work along trailing axes: reduce, and the primitives of one row at a time. */
#include "base/memory.h"
#include "codelets/cpu/simd/kernels.h"

static void walk_axes(walk *walk, const operand *x, int begin, int end)
{
    walk_start(walk);
    for (int axis = begin; axis < end; axis++)
        walk_add(walk, (walk_axis){x->shape.dims[axis], {[FROM] = x->strides[axis]}});
}

weft_error *simd_reduce(const kernel_call *call)
{
    const typed_loops *loops = call->state;
    const step *step = call->step;
    const combine_loops *combine = loops->combine[step->combine];
    const operand *x = &step->operands[1];
    walk kept;
    walk reduced;
    walk_axes(&kept, x, 0, step->operands[0].shape.rank);
    walk_axes(&reduced, x, step->operands[0].shape.rank, x->shape.rank);
    walk_axis row = walk_take(&kept);
    walk_axis terms = walk_take(&reduced);

    _Alignas(MEMORY_ALIGNMENT) char totals[MAX_TOTALS * sizeof(double)];
    char *result = call->data[0];
    do {
        for (int64_t begin = 0; begin < row.length; begin += MAX_TOTALS) {
            walk_axis outputs = row;
            outputs.length = min_int(MAX_TOTALS, row.length - begin);
            int64_t origin = kept.offsets[FROM] + begin * row.strides[FROM];
            combine->start(totals, outputs.length);
            do
                combine->reduce(
                    totals, element_at(call->data[1], origin + reduced.offsets[FROM], loops->size),
                    &outputs, &terms);
            while (walk_next(&reduced));
            combine->store(result, totals, outputs.length);
            result += outputs.length * loops->size;
        }
    } while (walk_next(&kept));
    return NULL;
}

weft_error *simd_prefix(const kernel_call *call)
{
    static const union {
        double real;
        uint64_t integer;
    } zero;
    const typed_loops *loops = call->state;
    const operand *x = &call->step->operands[1];
    const operand *start = call->step->operand_count > 2 ? &call->step->operands[2] : NULL;
    int last = x->shape.rank - 1;
    walk walk;
    walk_start(&walk);
    for (int axis = 0; axis < last; axis++)
        walk_add(&walk, (walk_axis){x->shape.dims[axis],
                                    {0, x->strides[axis], start ? start->strides[axis] : 0}});
    walk_axis rows = walk_take(&walk);
    walk_axis columns = {x->shape.dims[last], {1, x->strides[last]}};
    char *result = call->data[0];
    do {
        const void *starts = &zero;
        if (start)
            starts = element_at(call->data[2], walk.offsets[INDEX],
                                (int64_t)weft_dtype_size(start->dtype));
        loops->prefix(result, element_at(call->data[1], walk.offsets[FROM], loops->size), starts,
                      rows, columns);
        result += rows.length * columns.length * loops->size;
    } while (walk_next(&walk));
    return NULL;
}

weft_error *simd_rows(const kernel_call *call)
{
    const typed_loops *loops = call->state;
    const step *step = call->step;
    const operand *x = &step->operands[1];
    int last = x->shape.rank - 1;
    walk walk;
    walk_axes(&walk, x, 0, last);
    walk_axis rows = walk_take(&walk);
    walk_axis columns = {x->shape.dims[last], {1, x->strides[last]}};
    int64_t row_bytes = step->primitive == PRIMITIVE_ARGREDUCE ? (int64_t)sizeof(int64_t)
                                                               : columns.length * loops->size;
    char *result = call->data[0];
    do {
        loops->rows[step->primitive](step, result,
                                     element_at(call->data[1], walk.offsets[FROM], loops->size),
                                     rows, columns);
        result += rows.length * row_bytes;
    } while (walk_next(&walk));
    return NULL;
}
