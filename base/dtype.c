#include "base/dtype.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"

/* All of ONNX's types have a name, so that an error can say which one weft lacks. */
static const char *const names[] = {
    "undefined",      "float32",  "uint8",        "int8",           "uint16",
    "int16",          "int32",    "int64",        "string",         "bool",
    "float16",        "float64",  "uint32",       "uint64",         "complex64",
    "complex128",     "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2",
    "float8e5m2fnuz", "uint4",    "int4",         "float4e2m1",     "float8e8m0",
    "uint2",          "int2"};

const char *weft_dtype_name(weft_dtype dtype)
{
    return (size_t)dtype < COUNT_OF(names) ? names[dtype] : "unknown";
}

size_t weft_dtype_size(weft_dtype dtype)
{
#define SIZE(id, name, T, lowest, highest) [id] = sizeof(T),
    static const uint8_t sizes[DTYPE_LIMIT] = {ALL_DTYPES(SIZE)};
    return (unsigned)dtype < DTYPE_LIMIT ? sizes[dtype] : 0;
}

#define RETURN_AS(Result, id, T)                                                                   \
    case id: {                                                                                     \
        T element;                                                                                 \
        memcpy(&element, (const char *)data + index * (int64_t)sizeof element, sizeof element);    \
        return (Result)element;                                                                    \
    }
#define RETURN_REAL(id, name, T, lowest, highest) RETURN_AS(double, id, T)
#define RETURN_INTEGER(id, name, T, lowest, highest) RETURN_AS(int64_t, id, T)

double element_real(weft_dtype dtype, const void *data, int64_t index)
{
    switch (dtype) {
        ALL_DTYPES(RETURN_REAL)
    default:
        return 0;
    }
}

int64_t element_integer(weft_dtype dtype, const void *data, int64_t index)
{
    int64_t value = 0;
    switch (dtype) {
        INTEGER_DTYPES(RETURN_INTEGER)
    default:
        element_set_real(WEFT_INT64, &value, 0, element_real(dtype, data, index));
        return value;
    }
}

#define STORE(id, T, expression)                                                                   \
    case id: {                                                                                     \
        T element = expression;                                                                    \
        memcpy((char *)data + index * (int64_t)sizeof element, &element, sizeof element);          \
        break;                                                                                     \
    }
#define STORE_PLAIN(id, name, T, lowest, highest) STORE(id, T, (T)value)
#define STORE_CLAMPED(id, name, T, lowest, highest)                                                \
    STORE(id, T,                                                                                   \
          isnan(value)                 ? 0                                                         \
          : value <= (double)(lowest)  ? (lowest)                                                  \
          : value >= (double)(highest) ? (highest)                                                 \
                                       : (T)value)

void element_set_real(weft_dtype dtype, void *data, int64_t index, double value)
{
    switch (dtype) {
        REAL_DTYPES(STORE_PLAIN)
        INTEGER_DTYPES(STORE_CLAMPED)
        STORE(WEFT_BOOL, uint8_t, value != 0)
    default:
        break;
    }
}

void element_set_integer(weft_dtype dtype, void *data, int64_t index, int64_t value)
{
    switch (dtype) {
        REAL_DTYPES(STORE_PLAIN)
        INTEGER_DTYPES(STORE_PLAIN)
        STORE(WEFT_BOOL, uint8_t, value != 0)
    default:
        break;
    }
}
