#include "sched/layout/weight_slice.h"

#include <string.h>

#include "sched/layout/view.h"

enum { LONGEST_CHAIN = 8 };

/* Lists x's views, the last first, and then their source. Returns how many views there are. */
static int list_views(const node *x, const node **chain)
{
    int count = 0;
    for (x = x->inputs[0]; count < LONGEST_CHAIN && !x->data; x = x->inputs[0]) {
        bool reshapes_source = x->kind == NODE_RESHAPE && x->inputs[0]->data;
        if (x->kind != NODE_SLICE && x->kind != NODE_TRANSPOSE && !reshapes_source)
            break;
        chain[count++] = x;
    }
    chain[count] = x;
    return count;
}

bool node_is_weight_slice(const node *x)
{
    if (x->kind != NODE_COPY || x->parameters->nan_check || !x->shape.rank || !node_count(x))
        return false;
    const node *chain[LONGEST_CHAIN + 1];
    const node *source = chain[list_views(x, chain)];
    return source->data && source->dtype == x->dtype;
}

void weight_slice_copy(const node *x, void *result)
{
    const node *chain[LONGEST_CHAIN + 1];
    int count = list_views(x, chain);
    const node *source = chain[count];
    buffer whole = {source->dtype, source->shape};
    view part = view_of_buffer(&whole);
    while (count--) {
        view before = part;
        view_apply(&before, chain[count], &part);
    }
    const operand *from = &part.operand;
    int last = from->shape.rank - 1;
    int64_t size = (int64_t)weft_dtype_size(x->dtype), columns = from->shape.dims[last];
    int64_t run = from->strides[last] == 1 ? columns : 1;
    for (int64_t row = 0; row < shape_span(&from->shape, 0, last); row++) {
        int64_t offset = part.offset;
        for (int64_t axis = last, rest = row; axis-- > 0; rest /= from->shape.dims[axis])
            offset += rest % from->shape.dims[axis] * from->strides[axis];
        for (int64_t column = 0; column < columns; column += run, offset += from->strides[last])
            result = mempcpy(result, (const char *)source->data + offset * size, run * size);
    }
}
