#include "onnx/tensor.h"

#include <limits.h>
#include <string.h>

#include "base/dtype.h"
#include "base/strings.h"

typedef struct element_list {
    weft_dtype dtype;
    size_t count;
    const void *elements;
} element_list;

/* Returns the message's list for its type. A type without a list of its own uses a wider type's. */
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

/* In a file, elements of fewer than 8 bits share bytes, and the first has the lowest bits. */
size_t tensor_packed_size(weft_dtype dtype, const weft_shape *shape)
{
    return (size_t)divide_up(shape_count(shape) * dtype_bits(dtype), CHAR_BIT);
}

static size_t packed_size(const model_tensor *tensor)
{
    return tensor_packed_size(tensor->dtype, &tensor->shape);
}

static weft_error *unpack(weft_model *model, model_tensor *tensor)
{
    int bits = dtype_bits(tensor->dtype);
    if (bits >= CHAR_BIT || !tensor->bytes)
        return NULL;
    const uint8_t *packed = tensor->bytes;
    int64_t count = shape_count(&tensor->shape);
    uint8_t *elements = arena_alloc(&model->arena, (size_t)count, 1);
    if (!elements)
        return error_no_memory();
    int sign = dtype_in(weft_dtype_wide(tensor->dtype), DTYPES_SIGNED) << (bits - 1);
    for (int64_t i = 0; i < count; i++) {
        int64_t first = i * bits, last = first + bits - 1;
        int pair = packed[first / CHAR_BIT] | packed[last / CHAR_BIT] << CHAR_BIT;
        int code = pair >> (first % CHAR_BIT) & ((1 << bits) - 1);
        elements[i] = (uint8_t)((code ^ sign) - sign);
    }
    tensor->bytes = elements;
    tensor->mapped = false;
    return NULL;
}

static weft_error *check_count(const model_tensor *tensor, size_t expected, size_t count)
{
    if (count == expected)
        return NULL;
    return error_new(WEFT_INVALID, "expected %zu elements for %s %s, got %zu", expected,
                     weft_dtype_name(tensor->dtype), shape_text(&tensor->shape).text, count);
}

/* Whether a list packs several narrow elements into one entry, as `raw` packs them into one
 * byte. */
static bool lists_packed(weft_dtype dtype)
{
    return !dtype_in(dtype, DTYPES_FLOAT6);
}

static weft_error *read_list(weft_model *model, const Onnx__Tensor *message, model_tensor *tensor)
{
    element_list list = list_for(message);
    size_t size = weft_dtype_size(tensor->dtype);
    size_t bytes = lists_packed(tensor->dtype) ? packed_size(tensor)
                                               : shape_bytes(&tensor->shape, tensor->dtype);
    TRY(check_count(tensor, bytes / size, list.count));
    if (list.count && list.dtype == tensor->dtype) {
        tensor->bytes = list.elements;
        return NULL;
    }
    void *narrow = arena_alloc(&model->arena, list.count, size);
    if (!narrow)
        return error_no_memory();
    /* For a narrow type, the list holds its bits. */
    weft_dtype dtype =
        dtype_in(tensor->dtype, DTYPES_NARROW) ? dtype_unsigned(tensor->dtype) : tensor->dtype;
    for (int64_t i = 0; i < (int64_t)list.count; i++)
        element_set_integer(dtype, narrow, i, element_integer(list.dtype, list.elements, i));
    tensor->bytes = narrow;
    return NULL;
}

static weft_error *read_strings(weft_model *model, const Onnx__Tensor *message,
                                model_tensor *tensor)
{
    TRY(check_count(tensor, (size_t)shape_count(&tensor->shape), message->n_texts));
    for (size_t i = 0; i < message->n_texts; i++)
        if (message->texts[i].len && memchr(message->texts[i].data, 0, message->texts[i].len))
            return error_new(WEFT_UNSUPPORTED, "string %zu holds a zero byte", i);
    tensor->bytes = (const void *)message_strings(&model->arena, message->texts, message->n_texts);
    return tensor->bytes ? NULL : error_no_memory();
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
    size_t size = packed_size(tensor);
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
    if (tensor->dtype == WEFT_STRING)
        return read_strings(model, message, tensor);
    TRY(message->raw.len ? read_raw(model, message, tensor) : read_list(model, message, tensor));
    return message->raw.len || lists_packed(tensor->dtype) ? unpack(model, tensor) : NULL;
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

/* Writing */

static bool compose_strings(arena *arena, const model_tensor *tensor, Onnx__Tensor *message)
{
    message->n_texts = (size_t)shape_count(&tensor->shape);
    message->texts = arena_alloc(arena, message->n_texts, sizeof *message->texts);
    for (size_t i = 0; message->texts && i < message->n_texts; i++) {
        const char *text = string_at(tensor->bytes, (int64_t)i);
        message->texts[i] = (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
    }
    return message->texts != NULL;
}

bool tensor_compose_elements(arena *arena, const model_tensor *tensor, Onnx__Tensor *message)
{
    if (tensor->dtype == WEFT_STRING)
        return compose_strings(arena, tensor, message);
    message->n_floats = message->n_doubles = 0;
    message->n_int32s = message->n_int64s = message->n_uint64s = 0;
    message->has_raw = true;
    message->raw = (ProtobufCBinaryData){packed_size(tensor), (uint8_t *)tensor->bytes};
    int bits = dtype_bits(tensor->dtype);
    if (bits >= CHAR_BIT)
        return true;
    const uint8_t *elements = tensor->bytes;
    uint8_t *packed = message->raw.data = arena_alloc(arena, message->raw.len, 1);
    for (int64_t i = 0, count = shape_count(&tensor->shape); packed && i < count; i++) {
        int64_t first = i * bits, last = first + bits - 1;
        int pair = (elements[i] & ((1 << bits) - 1)) << (first % CHAR_BIT);
        packed[first / CHAR_BIT] |= (uint8_t)pair;
        packed[last / CHAR_BIT] |= (uint8_t)(pair >> CHAR_BIT);
    }
    return packed != NULL;
}
