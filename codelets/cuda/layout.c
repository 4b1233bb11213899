#include "codelets/cuda/layout.h"

cuda_workspace cuda_workspace_of(library_workspace workspace)
{
    if (workspace.bytes <= CUDA_ALIGNMENT)
        return (cuda_workspace){0};
    char *start = cuda_address(workspace.data);
    return (cuda_workspace){start + -(uintptr_t)start % CUDA_ALIGNMENT,
                            (size_t)workspace.bytes - CUDA_ALIGNMENT};
}

static column_matrix column_matrix_of(const device_matrix *matrix)
{
    return (column_matrix){cuda_address(matrix->data), (int)matrix->leading, matrix->batch_stride,
                           matrix->transposed};
}

/* A row-major matrix, read by columns, is its transpose; and the transpose of a b is b' a'. */
column_product column_product_of(const device_product *product)
{
    return (column_product){.batch = (int)product->batch,
                            .m = (int)product->n,
                            .n = (int)product->m,
                            .k = (int)product->k,
                            .a = column_matrix_of(&product->b),
                            .b = column_matrix_of(&product->a),
                            .c = column_matrix_of(&product->c)};
}

int64_t cuda_alignment(device_pointer pointer)
{
    enum { WIDEST_ALIGNMENT = 32 };
    if (!pointer.buffer)
        return 0;
    uintptr_t address = (uintptr_t)cuda_address(pointer) | WIDEST_ALIGNMENT;
    return (int64_t)(address & -address);
}

/* A dense tensor with channels last. Spatial axes of length 1 go in front, up to `rank` of them. */
static tensor_layout tensor_layout_of(const operand *operand, int rank, device_pointer data)
{
    const weft_shape *shape = &operand->shape;
    tensor_layout layout = {.alignment = cuda_alignment(data), operand->dtype};
    int64_t stride = shape->dims[shape->rank - 1];
    layout.dims[1] = stride;
    layout.strides[1] = 1;
    for (int axis = rank + 1, from = shape->rank - 2; axis >= 2; axis--, from--) {
        layout.dims[axis] = from >= 1 ? shape->dims[from] : 1;
        layout.strides[axis] = stride;
        stride *= layout.dims[axis];
    }
    layout.dims[0] = shape->dims[0];
    layout.strides[0] = stride;
    return layout;
}

/* A step says how many positions there are, and cuDNN works that out from the padding at the end.
 * Any padding gives the same number, from what the last window needs to just short of one stride
 * more. Most engines want it equal to that at the start. */
static void pad_end(convolution_layout *layout, int axis)
{
    int64_t *size = &layout->x.dims[axis + 2];
    int64_t before = layout->pads_before[axis];
    int64_t reach = (layout->y.dims[axis + 2] - 1) * layout->strides[axis] +
                    (layout->w.dims[axis + 2] - 1) * layout->dilations[axis] + 1;
    int64_t least = reach - before - *size;
    int64_t most = least + layout->strides[axis] - 1;
    if (least <= before && before <= most)
        layout->pads_after[axis] = before;
    else if (most >= 0)
        layout->pads_after[axis] = max_int(least, 0);
    else
        *size += least; /* no window reads the end of x, so it is left out */
}

static bool axis_fits(const convolution_layout *layout, int axis)
{
    int64_t size = layout->x.dims[axis + 2];
    return size > 0 && layout->strides[axis] <= INT32_MAX && layout->dilations[axis] <= INT32_MAX &&
           layout->pads_before[axis] + size + layout->pads_after[axis] <= INT32_MAX;
}

bool convolution_layout_of(const device_convolution *convolution, convolution_layout *layout)
{
    const step *step = convolution->step;
    const window *window = &step->window;
    for (int i = 0; i < 3; i++)
        if (shape_count(&step->operands[i].shape) > INT32_MAX)
            return false;
    int rank = (int)max_int(window->rank, 2);
    const weft_shape *shape = &step->operands[0].shape;
    operand bias = {step->operands[0].dtype, .shape = *SHAPE(1, shape->dims[shape->rank - 1])};
    *layout = (convolution_layout){
        .result = convolution->result,
        .allow_tf32 = convolution->allow_tf32,
        .relu = convolution->epilogue.relu,
        .workspace_bytes = (int64_t)cuda_workspace_of(convolution->workspace).bytes,
        .rank = rank,
        .x = tensor_layout_of(&step->operands[1], rank, convolution->x),
        .w = tensor_layout_of(&step->operands[2], rank, convolution->w),
        .y = tensor_layout_of(&step->operands[0], rank, convolution->y),
        .bias = tensor_layout_of(&bias, rank, convolution->epilogue.bias),
        .residual = tensor_layout_of(&step->operands[0], rank, convolution->epilogue.residual),
        .strides = {1, 1, 1},
        .dilations = {1, 1, 1}};
    for (int from = 0; from < window->rank; from++) {
        int axis = rank - (int)window->rank + from;
        layout->strides[axis] = window->stride[from];
        layout->dilations[axis] = window->dilation[from];
        layout->pads_before[axis] = window->pad[from];
        pad_end(layout, axis);
        bool leaves_out = layout->x.dims[axis + 2] < step->operands[1].shape.dims[from + 1];
        if (!axis_fits(layout, axis) || (leaves_out && convolution->result == CONVOLUTION_X))
            return false;
    }
    return true;
}

enum { BATCH, HEAD, ROW, COLUMN, HEADS_RANK };

/* cuDNN's attention reads rows in vectors of 8 elements, at addresses that are multiples of 16. A
 * mask may be the same for each batch, head or row. */
static bool heads_layout_of(const device_heads *heads, bool is_mask, tensor_layout *layout)
{
    enum { VECTOR_BYTES = 16, VECTOR = 8 };
    *layout = (tensor_layout){.alignment = VECTOR_BYTES, heads->dtype};
    bool fits = cuda_alignment(heads->data) >= VECTOR_BYTES && heads->strides[COLUMN] == 1 &&
                heads->dims[COLUMN] % VECTOR == 0;
    int64_t span = 1;
    for (int axis = COLUMN; axis >= BATCH; axis--) {
        int64_t stride = heads->strides[axis];
        int64_t length = layout->dims[axis] =
            is_mask && !stride && axis < ROW ? 1 : heads->dims[axis];
        stride = layout->strides[axis] = length > 1 ? stride : span;
        fits &= axis == COLUMN || (stride % VECTOR == 0 && stride >= !is_mask);
        span = max_int(span, length * stride);
    }
    return fits;
}

bool attention_layout_of(const device_attention *attention, attention_layout *layout)
{
    *layout = (attention_layout){(int64_t)cuda_workspace_of(attention->workspace).bytes};
    /* cuDNN launches a block for each batch and head, on axes of the grid that end at this. It
     * accepts more, and then fails when it runs. */
    if (max_int(attention->q.dims[BATCH], attention->q.dims[HEAD]) > UINT16_MAX)
        return false;
    /* cuDNN's kernels find a row's greatest score before they scale it. */
    if (!(attention->scale > 0) || !heads_layout_of(&attention->q, false, &layout->q) ||
        !heads_layout_of(&attention->k, false, &layout->k) ||
        !heads_layout_of(&attention->v, false, &layout->v) ||
        !heads_layout_of(&attention->result, false, &layout->result) ||
        (attention->mask.data.buffer && !heads_layout_of(&attention->mask, true, &layout->mask)))
        return false;
    const tensor_layout keys = layout->k;
    for (int axis = ROW; axis < HEADS_RANK; axis++) {
        layout->k.dims[axis] = keys.dims[ROW + COLUMN - axis];
        layout->k.strides[axis] = keys.strides[ROW + COLUMN - axis];
    }
    return keys.dims[ROW] > 1 && layout->q.dims[ROW] > 1;
}
