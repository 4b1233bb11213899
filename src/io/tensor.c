#include "src/io/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/files/mapping.h"
#include "base/memory.h"
#include "base/shape.h"
#include "sched/machine/machine.h"
#include "sched/memory/resident.h"
#include "src/io/sparse.h"

int64_t weft_tensor_count(const weft_tensor *tensor)
{
    return shape_count(&tensor->shape);
}

weft_error *tensor_check_layout(const weft_tensor *tensor)
{
    if (!weft_dtype_size(tensor->dtype))
        return error_new(WEFT_UNSUPPORTED, "tensors of type %s are not supported",
                         weft_dtype_name(tensor->dtype));
    return shape_check(&tensor->shape);
}

weft_error *tensor_check(const weft_tensor *tensor)
{
    TRY(tensor_check_layout(tensor));
    if (!tensor->data && weft_tensor_count(tensor))
        return error_new(WEFT_INVALID, "the tensor has no data");
    return NULL;
}

weft_error *value_check(const weft_tensor *value)
{
    if (value->dtype == WEFT_SPARSE)
        return sparse_check(value);
    if (value->dtype != WEFT_SEQUENCE)
        return value->dtype == WEFT_NONE ? NULL : tensor_check(value);
    const weft_tensor *items = value->data;
    int64_t count = value->shape.dims[0];
    if (value->shape.rank != 1 || count < 0 || (count && !items))
        return error_new(WEFT_INVALID, "expected a sequence to be a vector of tensors");
    for (int64_t i = 0; i < count; i++) {
        TRY(error_context(tensor_check(&items[i]), "item %" PRId64, i));
        if (items[i].dtype != items[0].dtype)
            return error_new(WEFT_INVALID, "item %" PRId64 ": wrong type: expected %s, got %s", i,
                             weft_dtype_name(items[0].dtype), weft_dtype_name(items[i].dtype));
    }
    return NULL;
}

weft_error *files_check(const weft_model *model, const weft_binding *tensors, size_t count,
                        weft_error *error)
{
    weft_error *changed = model ? weft_model_check_files(model) : NULL;
    for (size_t i = 0; i < count && !changed; i++)
        changed = weft_tensor_check_file(&tensors[i].tensor);
    if (changed)
        weft_error_free(error);
    return changed ? changed : error;
}

void tensor_normalize_bools(weft_tensor *tensor)
{
    uint8_t *elements = tensor->data;
    int64_t count = tensor->dtype == WEFT_BOOL ? weft_tensor_count(tensor) : 0;
    for (int64_t i = 0; i < count; i++)
        elements[i] = elements[i] != 0;
}

weft_error *weft_tensor_allocate(weft_tensor *tensor)
{
    tensor->data = NULL;
    TRY(tensor_check_layout(tensor));
    size_t bytes = shape_bytes(&tensor->shape, tensor->dtype);
    size_t memory = machine_describe()->memory;
    /* The system would grant more than it has, and kill the process when that is touched. */
    if (bytes > memory)
        return error_new(WEFT_MEMORY, "%s %s needs %s, more than this machine's memory of %s",
                         weft_dtype_name(tensor->dtype), shape_text(&tensor->shape).text,
                         bytes_text((double)bytes).text, bytes_text((double)memory).text);
    tensor->data = memory_aligned(bytes);
    if (!tensor->data)
        return error_new(WEFT_MEMORY, "out of memory: %s %s needs %s",
                         weft_dtype_name(tensor->dtype), shape_text(&tensor->shape).text,
                         bytes_text((double)bytes).text);
    return NULL;
}

static void free_data(void *data)
{
    if (data && !mapping_release(data))
        memory_free(data);
}

void weft_tensor_free(weft_tensor *tensor)
{
    if (!tensor)
        return;
    bool has_items = tensor->dtype == WEFT_SEQUENCE && tensor->data;
    for (int64_t i = 0; has_items && i < weft_tensor_count(tensor); i++)
        free_data(((weft_tensor *)tensor->data)[i].data);
    if (tensor->dtype == WEFT_RESIDENT)
        resident_free(tensor->data);
    else if (tensor->dtype == WEFT_SPARSE)
        sparse_free(tensor->data);
    else
        free_data(tensor->data);
    tensor->data = NULL;
}

weft_error *weft_tensor_fetch(const weft_tensor *resident, weft_tensor *to)
{
    const struct resident *held = resident->data;
    if (resident->dtype != WEFT_RESIDENT || !held || held->is_callers)
        return error_new(WEFT_INVALID, "expected a resident that a run has made");
    if (to->data) {
        TRY(buffer_check(to, held->dtype, &held->shape));
        return resident_read(held, to->data);
    }
    *to = (weft_tensor){held->dtype, held->shape};
    TRY(weft_tensor_allocate(to));
    weft_error *error = resident_read(held, to->data);
    if (error)
        weft_tensor_free(to);
    return error;
}

weft_error *weft_tensor_on_cuda(const weft_tensor *on_device, weft_tensor *resident)
{
    TRY(tensor_check(on_device));
    if (weft_dtype_kind(on_device->dtype) == WEFT_KIND_OTHER)
        return error_new(WEFT_INVALID, "only a tensor of numbers can be on a device");
    if ((uintptr_t)on_device->data % weft_dtype_size(on_device->dtype))
        return error_new(WEFT_INVALID, "the data is not aligned for %s",
                         weft_dtype_name(on_device->dtype));
    struct resident *made = NULL;
    TRY(resident_on_cuda(on_device, &made));
    *resident = (weft_tensor){WEFT_RESIDENT, on_device->shape, made};
    return NULL;
}

double weft_tensor_get(const weft_tensor *tensor, int64_t index)
{
    return element_real(tensor->dtype, tensor->data, index);
}

void weft_tensor_set(weft_tensor *tensor, int64_t index, double value)
{
    element_set_real(tensor->dtype, tensor->data, index, value);
}

weft_kind weft_dtype_kind(weft_dtype dtype)
{
    dtype = weft_dtype_wide(dtype);
    if (dtype_in(dtype, DTYPES_REAL))
        return WEFT_KIND_REAL;
    if (dtype_in(dtype, DTYPES_INTEGER))
        return WEFT_KIND_INTEGER;
    return dtype == WEFT_BOOL ? WEFT_KIND_BOOL : WEFT_KIND_OTHER;
}

static weft_error *convert_integers(const weft_tensor *from, weft_tensor *to)
{
    bool from_signed = dtype_in(weft_dtype_wide(from->dtype), DTYPES_SIGNED);
    bool signs_differ = from_signed != dtype_in(weft_dtype_wide(to->dtype), DTYPES_SIGNED);
    for (int64_t i = 0, count = weft_tensor_count(from); i < count; i++) {
        int64_t value = element_integer(from->dtype, from->data, i);
        element_set_integer(to->dtype, to->data, i, value);
        /* Between int64 and uint64 the bits always survive, so the sign is checked too. */
        if (element_integer(to->dtype, to->data, i) == value && !(signs_differ && value < 0))
            continue;
        bool negative = from_signed && value < 0;
        return error_new(WEFT_INVALID,
                         "element %" PRId64 " is %s%" PRIu64 ", which does not fit %s", i,
                         negative ? "-" : "", negative ? -(uint64_t)value : (uint64_t)value,
                         weft_dtype_name(to->dtype));
    }
    return NULL;
}

/* Whether `stored` is `value` rounded, and not clamped. A type with no infinity or NaN clamps what
 * is past its range, so only the size of the change tells. The largest true rounding is a sixth:
 * the coarsest type rounds 7 to its highest value, 6. */
static bool is_rounding_of(double value, double stored, weft_dtype dtype)
{
    if (!isfinite(value) || !isfinite(stored))
        return value == stored || (isnan(value) && isnan(stored));
    return !dtype_in(dtype, DTYPES_NARROW_REAL) || fabs(value - stored) <= fabs(stored) / 6 ||
           (value >= dtype_lowest(dtype) && value <= dtype_highest(dtype));
}

static weft_error *convert_reals(const weft_tensor *from, weft_tensor *to)
{
    for (int64_t i = 0, count = weft_tensor_count(from); i < count; i++) {
        double value = weft_tensor_get(from, i);
        weft_tensor_set(to, i, value);
        if (!is_rounding_of(value, weft_tensor_get(to, i), to->dtype))
            return error_new(WEFT_INVALID, "element %" PRId64 " is %g, which does not fit %s", i,
                             value, weft_dtype_name(to->dtype));
    }
    return NULL;
}

weft_error *weft_tensor_convert(const weft_tensor *from, weft_dtype dtype, weft_tensor *to)
{
    if (from->dtype == WEFT_SPARSE)
        return sparse_convert(from, dtype, to);
    TRY(tensor_check(from));
    if (weft_dtype_kind(from->dtype) != weft_dtype_kind(dtype) || dtype == WEFT_STRING)
        return error_new(WEFT_INVALID, "cannot convert %s to %s, a type of another kind",
                         weft_dtype_name(from->dtype), weft_dtype_name(dtype));
    TRY(weft_tensor_check_file(from));
    weft_tensor result = {dtype, from->shape};
    TRY(weft_tensor_allocate(&result));
    weft_error *error = NULL;
    if (dtype == from->dtype && from->data && result.data)
        memcpy(result.data, from->data, shape_bytes(&from->shape, dtype));
    else if (weft_dtype_kind(dtype) == WEFT_KIND_INTEGER)
        error = convert_integers(from, &result);
    else
        error = convert_reals(from, &result);
    error = files_check(NULL, &(weft_binding){"", *from}, 1, error);
    if (error)
        weft_tensor_free(&result);
    else
        *to = result;
    return error;
}
