#include "base/dtype.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/minifloat.h"

/* All of ONNX's types have a name, so that an error can say which one weft lacks. */
static const char *const names[] = {
    "undefined",      "float32",    "uint8",          "int8",       "uint16",    "int16",
    "int32",          "int64",      "string",         "bool",       "float16",   "float64",
    "uint32",         "uint64",     "complex64",      "complex128", "bfloat16",  "float8e4m3fn",
    "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",      "float4e2m1",
    "float8e8m0",     "uint2",      "int2",           "float6e2m3", "float6e3m2"};

/* The types that are only stored, and the type that each is widened to for computing. */
static const struct narrow_type {
    int bits;
    weft_dtype wide;
    minifloat format; /* of a real */
} narrow_types[DTYPE_LIMIT] = {
    [WEFT_FLOAT16] = {16, WEFT_FLOAT32, {5, 10, 15, SPECIALS_IEEE}},
    [WEFT_BFLOAT16] = {16, WEFT_FLOAT32, {8, 7, 127, SPECIALS_IEEE}},
    [WEFT_FLOAT8E4M3FN] = {8, WEFT_FLOAT32, {4, 3, 7, SPECIALS_LAST_IS_NAN}},
    [WEFT_FLOAT8E4M3FNUZ] = {8, WEFT_FLOAT32, {4, 3, 8, SPECIALS_MINUS_ZERO_IS_NAN}},
    [WEFT_FLOAT8E5M2] = {8, WEFT_FLOAT32, {5, 2, 15, SPECIALS_IEEE}},
    [WEFT_FLOAT8E5M2FNUZ] = {8, WEFT_FLOAT32, {5, 2, 16, SPECIALS_MINUS_ZERO_IS_NAN}},
    [WEFT_FLOAT8E8M0] = {8, WEFT_FLOAT32, {8, 0, 127, SPECIALS_LAST_IS_NAN}},
    [WEFT_FLOAT6E2M3] = {6, WEFT_FLOAT32, {2, 3, 1, SPECIALS_NONE}},
    [WEFT_FLOAT6E3M2] = {6, WEFT_FLOAT32, {3, 2, 3, SPECIALS_NONE}},
    [WEFT_FLOAT4E2M1] = {4, WEFT_FLOAT32, {2, 1, 1, SPECIALS_NONE}},
    [WEFT_INT4] = {4, WEFT_INT8},
    [WEFT_UINT4] = {4, WEFT_UINT8},
    [WEFT_INT2] = {2, WEFT_INT8},
    [WEFT_UINT2] = {2, WEFT_UINT8},
};

const char *weft_dtype_name(weft_dtype dtype)
{
    static const char *const own_names[] = {"sequence", "none", "resident", "sparse"};
    if (dtype >= WEFT_SEQUENCE && dtype <= WEFT_SPARSE)
        return own_names[dtype - WEFT_SEQUENCE];
    return (size_t)dtype < COUNT_OF(names) ? names[dtype] : "unknown";
}

size_t weft_dtype_size(weft_dtype dtype)
{
#define SIZE(id, name, T, lowest, highest) [id] = sizeof(T),
    static const uint8_t sizes[DTYPE_LIMIT] = {[WEFT_STRING] = sizeof(char *), ALL_DTYPES(SIZE)};
    if (dtype_in(dtype, DTYPES_NARROW))
        return dtype_in(dtype, DTYPES_HALF) ? 2 : 1;
    return (unsigned)dtype < DTYPE_LIMIT ? sizes[dtype] : 0;
}

weft_dtype weft_dtype_wide(weft_dtype dtype)
{
    return dtype_in(dtype, DTYPES_NARROW) ? narrow_types[dtype].wide : dtype;
}

int dtype_bits(weft_dtype dtype)
{
    return dtype_in(dtype, DTYPES_NARROW) ? narrow_types[dtype].bits
                                          : 8 * (int)weft_dtype_size(dtype);
}

weft_dtype dtype_unsigned(weft_dtype dtype)
{
    static const weft_dtype by_size[] = {
        [1] = WEFT_UINT8, [2] = WEFT_UINT16, [4] = WEFT_UINT32, [8] = WEFT_UINT64};
    return by_size[weft_dtype_size(dtype)];
}

static bool is_signed(weft_dtype dtype)
{
    return dtype_in(weft_dtype_wide(dtype), DTYPES_SIGNED);
}

double dtype_highest(weft_dtype dtype)
{
    if (dtype_in(dtype, DTYPES_NARROW_REAL))
        return minifloat_highest(&narrow_types[dtype].format);
    return ldexp(1, dtype_bits(dtype) - is_signed(dtype)) - 1;
}

double dtype_lowest(weft_dtype dtype)
{
    if (dtype == WEFT_FLOAT8E8M0)
        return minifloat_decode(&narrow_types[dtype].format, 0);
    if (dtype_in(dtype, DTYPES_NARROW_REAL))
        return -dtype_highest(dtype);
    return is_signed(dtype) ? -dtype_highest(dtype) - 1 : 0;
}

static double narrow_get(weft_dtype dtype, const void *data, int64_t index)
{
    const uint8_t *bytes = (const uint8_t *)data + index * (int64_t)weft_dtype_size(dtype);
    if (dtype_in(dtype, DTYPES_NARROW_INTEGER))
        return is_signed(dtype) ? (int8_t)*bytes : *bytes;
    uint16_t code = *bytes;
    if (dtype_in(dtype, DTYPES_HALF))
        memcpy(&code, bytes, sizeof code);
    return minifloat_decode(&narrow_types[dtype].format, code);
}

static void narrow_set(weft_dtype dtype, void *data, int64_t index, double value)
{
    if (dtype_in(dtype, DTYPES_NARROW_INTEGER)) {
        double held = fmin(fmax(value, dtype_lowest(dtype)), dtype_highest(dtype));
        ((int8_t *)data)[index] = (int8_t)(isnan(value) ? 0 : held);
        return;
    }
    uint16_t code = minifloat_encode(&narrow_types[dtype].format, value);
    if (dtype_in(dtype, DTYPES_HALF))
        memcpy((char *)data + index * (int64_t)sizeof code, &code, sizeof code);
    else
        ((uint8_t *)data)[index] = (uint8_t)code;
}

/* Returns a double that converts to the same narrow element as the integer `value` would. */
static double narrow_stand_in(weft_dtype dtype, int64_t value)
{
    if (dtype_in(dtype, DTYPES_NARROW_INTEGER)) {
        int64_t lowest = (int64_t)dtype_lowest(dtype);
        return (double)(((value - lowest) & ((1 << dtype_bits(dtype)) - 1)) + lowest);
    }
    /* The low bits that a double cannot hold become one sticky bit, so that the value is not
     * rounded twice. */
    const int64_t exact = INT64_C(1) << 53, lost = (1 << 11) - 1;
    if ((value > exact || value < -exact) && (value & lost))
        value = (value & ~lost) | (lost + 1);
    return (double)value;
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
        return dtype_in(dtype, DTYPES_NARROW) ? narrow_get(dtype, data, index) : 0;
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
        if (dtype_in(dtype, DTYPES_NARROW))
            narrow_set(dtype, data, index, value);
    }
}

void element_set_integer(weft_dtype dtype, void *data, int64_t index, int64_t value)
{
    switch (dtype) {
        REAL_DTYPES(STORE_PLAIN)
        INTEGER_DTYPES(STORE_PLAIN)
        STORE(WEFT_BOOL, uint8_t, value != 0)
    default:
        if (dtype_in(dtype, DTYPES_NARROW))
            narrow_set(dtype, data, index, narrow_stand_in(dtype, value));
    }
}
