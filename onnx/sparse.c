#include "onnx/sparse.h"

#include <inttypes.h>

#include "base/dtype.h"
#include "onnx/compose.h"
#include "onnx/tensor.h"

/* Returns the row-major place of one value, or -1 if its index lies outside the shape. */
static int64_t place_of(const model_tensor *indices, int64_t entry, const weft_shape *shape)
{
    const weft_shape flat = {1, {shape_count(shape)}};
    if (indices->shape.rank == 1)
        shape = &flat;
    int64_t place = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t index = element_integer(WEFT_INT64, indices->bytes, entry * shape->rank + axis);
        if (index < 0 || index >= shape->dims[axis])
            return -1;
        place = place * shape->dims[axis] + index;
    }
    return place;
}

static weft_error *read_places(weft_model *model, model_tensor *indices, model_tensor *tensor)
{
    int64_t count = tensor->values->shape.dims[0];
    if (indices->dtype != WEFT_INT64 ||
        !(shape_equal(&indices->shape, SHAPE(count)) ||
          shape_equal(&indices->shape, SHAPE(count, tensor->shape.rank))))
        return error_new(WEFT_INVALID, "expected int64 indices for %" PRId64 " values, got %s %s",
                         count, weft_dtype_name(indices->dtype), shape_text(&indices->shape).text);
    int64_t *places = arena_alloc(&model->arena, (size_t)count, sizeof *places);
    if (!places)
        return error_no_memory();
    for (int64_t i = 0; i < count; i++) {
        places[i] = place_of(indices, i, &tensor->shape);
        if (places[i] < 0)
            return error_new(WEFT_INVALID, "index %" PRId64 " lies outside the shape %s", i,
                             shape_text(&tensor->shape).text);
        if (i && places[i] <= places[i - 1])
            return error_new(WEFT_INVALID, "index %" PRId64 " is not in ascending order", i);
    }
    *indices = (model_tensor){indices->name, WEFT_INT64, *SHAPE(count), places};
    tensor->places = indices;
    return NULL;
}

static weft_error *read_parts(weft_model *model, const Onnx__SparseTensor *message,
                              model_tensor *tensor)
{
    model_tensor *values = NULL, *indices = NULL;
    TRY(tensor_read(model, message->values, &values));
    TRY(tensor_read(model, message->indices, &indices));
    if (values->shape.rank != 1)
        return error_new(WEFT_INVALID, "expected a vector of values, got shape %s",
                         shape_text(&values->shape).text);
    *tensor = (model_tensor){values->name, values->dtype, .values = values};
    TRY(tensor_read_shape(&(Onnx__Tensor){.n_dims = message->n_dims, .dims = message->dims},
                          &tensor->shape));
    return read_places(model, indices, tensor);
}

weft_error *sparse_read(weft_model *model, const Onnx__SparseTensor *message, model_tensor **tensor)
{
    if (!message->values || !message->indices)
        return error_new(WEFT_INVALID, "a sparse tensor lacks its values or its indices");
    *tensor = arena_alloc(&model->arena, 1, sizeof **tensor);
    if (!*tensor)
        return error_no_memory();
    return error_context(read_parts(model, message, *tensor), "sparse tensor '%s'",
                         text_or_empty(message->values->name));
}

Onnx__SparseTensor *sparse_compose(arena *arena, const model_tensor *tensor)
{
    Onnx__SparseTensor message = ONNX__SPARSE_TENSOR__INIT;
    message.n_dims = (size_t)tensor->shape.rank;
    message.dims = (int64_t *)tensor->shape.dims;
    message.values = compose_tensor(arena, tensor->values);
    message.indices = compose_tensor(arena, tensor->places);
    return message.values && message.indices ? arena_copy(arena, &message, sizeof message) : NULL;
}
