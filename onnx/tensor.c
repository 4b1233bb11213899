/* A tensor's elements, from whichever field of its message holds them. */
#include <inttypes.h>
#include <string.h>

#include "base/dtype.h"
#include "onnx/message.h"
#include "onnx/onnx.h"

typedef struct element_list {
    weft_dtype dtype;
    size_t count;
    const void *elements;
} element_list;

/* Types without a list of their own use that of a wider one. */
static element_list list_for(const Onnx__Tensor *message)
{
    switch (message->dtype) {
    case WEFT_FLOAT32:
        return (element_list){WEFT_FLOAT32, message->n_floats, message->floats};
    case WEFT_FLOAT64:
        return (element_list){WEFT_FLOAT64, message->n_doubles, message->doubles};
    case WEFT_INT64:
        return (element_list){WEFT_INT64, message->n_int64s, message->int64s};
    case WEFT_UINT32:
    case WEFT_UINT64:
        return (element_list){WEFT_UINT64, message->n_uint64s, message->uint64s};
    default:
        return (element_list){WEFT_INT32, message->n_int32s, message->int32s};
    }
}

static weft_error *read_list(weft_model *model, const Onnx__Tensor *message, model_tensor *tensor)
{
    element_list list = list_for(message);
    int64_t count = shape_count(&tensor->shape);
    if (list.count != (size_t)count)
        return error_new(WEFT_INVALID, "expected %" PRId64 " elements for %s %s, got %zu", count,
                         weft_dtype_name(tensor->dtype), shape_text(&tensor->shape).text,
                         list.count);
    if (count && list.dtype == tensor->dtype) {
        tensor->bytes = list.elements;
        return NULL;
    }
    void *narrow = arena_alloc(&model->arena, list.count, weft_dtype_size(tensor->dtype));
    if (!narrow)
        return error_no_memory();
    for (int64_t i = 0; i < count; i++)
        element_set_integer(tensor->dtype, narrow, i,
                            element_integer(list.dtype, list.elements, i));
    tensor->bytes = narrow;
    return NULL;
}

static bool view_maps(const file_view *view, const void *bytes)
{
    return view->mapped && (uintptr_t)bytes - (uintptr_t)view->bytes < view->size;
}

static bool is_mapped(const onnx_source *source, const Onnx__Tensor *message, const void *bytes)
{
    if (message->location != LOCATION_EXTERNAL)
        return view_maps(&source->file, bytes);
    return !source->data_was_read && bytes == message->raw.data;
}

static weft_error *read_raw(weft_model *model, const Onnx__Tensor *message, model_tensor *tensor)
{
    size_t size = shape_bytes(&tensor->shape, tensor->dtype);
    if (message->raw.len != size)
        return error_new(WEFT_INVALID, "expected %zu bytes for %s %s, got %zu", size,
                         weft_dtype_name(tensor->dtype), shape_text(&tensor->shape).text,
                         message->raw.len);
    tensor->bytes = message->raw.data;
    if (tensor->dtype == WEFT_BOOL)
        tensor->bytes = model_bools(model, tensor->bytes, size);
    tensor->mapped = is_mapped(model->source, message, tensor->bytes);
    return tensor->bytes ? NULL : error_no_memory();
}

weft_error *tensor_read_shape(const Onnx__Tensor *message, weft_shape *shape)
{
    *shape = (weft_shape){0};
    if (message->n_dims > MAX_RANK)
        return error_new(WEFT_UNSUPPORTED, "rank %zu is above the limit of %d", message->n_dims,
                         MAX_RANK);
    for (size_t axis = 0; axis < message->n_dims; axis++)
        shape->dims[shape->rank++] = message->dims[axis];
    return shape_check(shape);
}

static weft_error *read_elements(weft_model *model, const Onnx__Tensor *message,
                                 model_tensor *tensor)
{
    if (message->dtype <= 0)
        return error_new(WEFT_INVALID, "it has no element type");
    if (message->has_segment)
        return error_new(WEFT_UNSUPPORTED, "tensors in segments are not supported");
    TRY(tensor_read_shape(message, &tensor->shape));
    if (!weft_dtype_size(tensor->dtype))
        return NULL;
    return message->raw.len ? read_raw(model, message, tensor) : read_list(model, message, tensor);
}

weft_error *tensor_read(weft_model *model, const Onnx__Tensor *message, model_tensor **tensor)
{
    *tensor = arena_alloc(&model->arena, 1, sizeof **tensor);
    if (!*tensor)
        return error_no_memory();
    const char *name = text_or_empty(message->name);
    **tensor = (model_tensor){name, (weft_dtype)message->dtype, .source = message};
    weft_error *error = read_elements(model, message, *tensor);
    return *name ? error_context(error, "tensor '%s'", name) : error;
}

static weft_error *copy_out(weft_model *holder, weft_tensor *tensor)
{
    const Onnx__Tensor *message = (const Onnx__Tensor *)((onnx_source *)holder->source)->root;
    if (message->dtype <= 0)
        return error_new(WEFT_INVALID, "not an ONNX tensor: it has no element type");
    /* A sequence or an optional has its content in the field where a tensor has its segment. */
    if (message->has_segment)
        return error_new(WEFT_UNSUPPORTED,
                         "expected a whole tensor, got a sequence, an optional or a segment");
    model_tensor *stored = NULL;
    TRY(tensor_read(holder, message, &stored));
    if (!stored->bytes)
        return error_new(WEFT_UNSUPPORTED, "type %s is not supported",
                         weft_dtype_name(stored->dtype));
    weft_tensor copy = {stored->dtype, stored->shape};
    TRY(weft_tensor_allocate(&copy));
    memcpy(copy.data, stored->bytes, shape_bytes(&copy.shape, copy.dtype));
    *tensor = copy;
    return NULL;
}

weft_error *onnx_read_tensor(const char *path, weft_tensor *tensor)
{
    *tensor = (weft_tensor){0};
    weft_model *holder = model_create();
    if (!holder)
        return error_context(error_no_memory(), "%s", path);
    holder->path = path;
    weft_error *error = message_read(holder, &onnx__tensor__descriptor);
    if (!error)
        error = model_context(copy_out(holder, tensor), holder);
    weft_model_free(holder);
    return error;
}
