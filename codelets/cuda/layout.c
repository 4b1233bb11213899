#include "codelets/cuda/layout.h"

cuda_workspace cuda_workspace_of(library_workspace workspace)
{
    enum { ALIGNMENT = 256 };
    if (workspace.bytes <= ALIGNMENT)
        return (cuda_workspace){0};
    char *start = cuda_address(workspace.data);
    return (cuda_workspace){start + -(uintptr_t)start % ALIGNMENT,
                            (size_t)workspace.bytes - ALIGNMENT};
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

/* No engine of cuDNN asks for a wider alignment, in bytes. */
enum { WIDEST_ALIGNMENT = 32 };

/* A dense tensor with channels last. Spatial axes of length 1 go in front, up to `rank` of them. */
static tensor_layout tensor_layout_of(const weft_shape *shape, int rank, device_pointer data)
{
    uintptr_t address = (uintptr_t)cuda_address(data) | WIDEST_ALIGNMENT;
    tensor_layout layout = {.alignment = (int64_t)(address & -address)};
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
    int64_t reach = (layout->result.dims[axis + 2] - 1) * layout->strides[axis] +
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
    *layout = (convolution_layout){
        .dtype = step_dtype(step),
        .allow_tf32 = convolution->allow_tf32,
        .workspace_bytes = (int64_t)cuda_workspace_of(convolution->workspace).bytes,
        .rank = rank,
        .x = tensor_layout_of(&step->operands[1].shape, rank, convolution->x),
        .w = tensor_layout_of(&step->operands[2].shape, rank, convolution->w),
        .result = tensor_layout_of(&step->operands[0].shape, rank, convolution->result),
        .strides = {1, 1, 1},
        .dilations = {1, 1, 1}};
    for (int from = 0; from < window->rank; from++) {
        int axis = rank - (int)window->rank + from;
        layout->strides[axis] = window->stride[from];
        layout->dilations[axis] = window->dilation[from];
        layout->pads_before[axis] = window->pad[from];
        pad_end(layout, axis);
        if (!axis_fits(layout, axis))
            return false;
    }
    return true;
}
