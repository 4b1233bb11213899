/* DequantizePacked: the block formats of GGUF files. A format is a function from the bytes, as
 * uint8 [blocks, bytes], to the values, as float32 [blocks, values]. */
#include <math.h>
#include <string.h>

#include "graph/ops/casts.h"

/* The parts of a block. Each is a float32 matrix with a row for each block. */

static node *bytes_at(node *blocks, int64_t offset, int64_t count)
{
    return emit_slice_axis(blocks, 1, offset, 1, count);
}

/* One little-endian float16 or float32. */
static node *real_at(node *blocks, int64_t offset, weft_dtype dtype)
{
    node *bits = emit_integer(blocks->graph, dtype_unsigned(dtype), 0);
    for (int64_t byte = (int64_t)weft_dtype_size(dtype) - 1; byte >= 0; byte--)
        bits = FORMULA("a * 256 + b", bits,
                       emit_cast(bytes_at(blocks, offset + byte, 1), bits->dtype));
    return emit_widen(emit_reinterpret(bits, dtype));
}

static node *half_at(node *blocks, int64_t offset)
{
    return real_at(blocks, offset, WEFT_FLOAT16);
}

static node *signed_at(node *blocks, int64_t offset, int64_t count)
{
    return emit_cast(emit_cast(bytes_at(blocks, offset, count), WEFT_INT8), WEFT_FLOAT32);
}

/* Takes bytes apart. For each run of bytes, each digit and each byte of the run, in that order, it
 * gives `formula` of the byte (a), radix^digit (b) and the radix (c). */
static node *digits_of(node *bytes, int64_t run, int radix, int digits, const char *formula)
{
    uint8_t powers[8] = {1};
    for (int digit = 1; digit < digits; digit++)
        powers[digit] = (uint8_t)(powers[digit - 1] * radix);
    const int64_t *dims = bytes->shape.dims;
    node *found = FORMULA(formula, emit_reshape(bytes, SHAPE(dims[0], dims[1] / run, 1, run)),
                          emit_constant(bytes->graph, WEFT_UINT8, SHAPE(digits, 1), powers),
                          scalar_like(bytes, radix));
    return merge_axes_from(emit_cast(found, WEFT_FLOAT32), 1);
}

/* Fields of 1, 2 or 4 bits. Each run of bytes gives its lowest fields first, then the next. */
static node *fields_at(node *blocks, int64_t offset, int64_t count, int bits, int64_t run)
{
    return digits_of(bytes_at(blocks, offset, count), run, 1 << bits, 8 / bits, "mod(a / b, c)");
}

/* Repeats each scale over its equal share of `count` values. */
static node *spread(node *scales, int64_t count)
{
    return repeat_each(scales, 1, count / scales->shape.dims[1]);
}

/* The block's factor, times the scale of each part of it, times the codes. */
static node *scaled_twice(node *factor, node *scales, node *codes)
{
    return FORMULA("a * b", spread(FORMULA("a * b", factor, scales), codes->shape.dims[1]), codes);
}

static node *look_up(const float *table, int64_t count, node *codes)
{
    return emit_take(emit_constant(codes->graph, WEFT_FLOAT32, SHAPE(count), table),
                     emit_cast(codes, WEFT_INT32), 0);
}

/* Formats with one scale in a block */

static node *q1_0(node *b)
{
    return FORMULA("a * (2 * b - 1)", half_at(b, 0), fields_at(b, 2, 16, 1, 1));
}

static node *q2_0(node *b)
{
    return FORMULA("a * (b - 1)", half_at(b, 0), fields_at(b, 2, 16, 2, 1));
}

static node *q4_0(node *b)
{
    return FORMULA("a * (b - 8)", half_at(b, 0), fields_at(b, 2, 16, 4, 16));
}

static node *q4_1(node *b)
{
    return FORMULA("a * c + b", half_at(b, 0), half_at(b, 2), fields_at(b, 4, 16, 4, 16));
}

static node *five_bits_at(node *b, int64_t offset)
{
    return FORMULA("16 * a + b", fields_at(b, offset, 4, 1, 1),
                   fields_at(b, offset + 4, 16, 4, 16));
}

static node *q5_0(node *b)
{
    return FORMULA("a * (b - 16)", half_at(b, 0), five_bits_at(b, 2));
}

static node *q5_1(node *b)
{
    return FORMULA("a * c + b", half_at(b, 0), half_at(b, 2), five_bits_at(b, 4));
}

/* Q8_1 has a sum before its codes, which decoding does not need. */
static node *q8(node *b)
{
    return FORMULA("a * b", half_at(b, 0), signed_at(b, b->shape.dims[1] - 32, 32));
}

static node *q8_k(node *b)
{
    return FORMULA("a * b", real_at(b, 0, WEFT_FLOAT32), signed_at(b, 4, 256));
}

/* A byte is a fraction of 256, whose digits in base 3 are the codes. Products of bytes wrap. */
static node *tq1_0(node *b)
{
    node *parts[] = {digits_of(bytes_at(b, 0, 32), 32, 3, 5, "a * b"),
                     digits_of(bytes_at(b, 32, 16), 16, 3, 5, "a * b"),
                     digits_of(bytes_at(b, 48, 4), 4, 3, 4, "a * b")};
    return FORMULA("a * (floor(b * 3 / 256) - 1)", half_at(b, 52),
                   emit_concat(parts, COUNT_OF(parts), 1));
}

static node *tq2_0(node *b)
{
    return FORMULA("a * (b - 1)", half_at(b, 64), fields_at(b, 0, 64, 2, 32));
}

/* Formats with a scale for each part of a block */

static node *q2_k(node *b)
{
    node *nibbles = fields_at(b, 0, 16, 4, 16);
    return FORMULA(
        "a - b",
        scaled_twice(half_at(b, 80), emit_slice_axis(nibbles, 1, 0, 1, 16),
                     fields_at(b, 16, 64, 2, 32)),
        spread(FORMULA("a * b", half_at(b, 82), emit_slice_axis(nibbles, 1, 16, 1, 16)), 256));
}

static node *q3_k(node *b)
{
    return scaled_twice(
        half_at(b, 108),
        FORMULA("a + 16 * b - 32", fields_at(b, 96, 8, 4, 8), fields_at(b, 104, 4, 2, 4)),
        FORMULA("a + 4 * b - 4", fields_at(b, 32, 64, 2, 32), fields_at(b, 0, 32, 1, 32)));
}

/* Eight scales, or else eight minima, of 6 bits. Four fill the low bits of four bytes, whose top
 * bits join a nibble to make each of the others. */
static node *six_bits(node *b, bool minima)
{
    node *own = emit_cast(bytes_at(b, minima ? 8 : 4, 4), WEFT_FLOAT32);
    node *nibbles = emit_slice_axis(fields_at(b, 12, 4, 4, 4), 1, minima ? 4 : 0, 1, 4);
    node *halves[] = {FORMULA("a - 64 * floor(a / 64)", own),
                      FORMULA("16 * floor(a / 64) + b", own, nibbles)};
    return emit_concat(halves, COUNT_OF(halves), 1);
}

static node *less_minima(node *b, node *codes)
{
    return FORMULA("a - b", scaled_twice(half_at(b, 0), six_bits(b, false), codes),
                   spread(FORMULA("a * b", half_at(b, 2), six_bits(b, true)), 256));
}

static node *q4_k(node *b)
{
    return less_minima(b, fields_at(b, 16, 128, 4, 32));
}

static node *q5_k(node *b)
{
    return less_minima(
        b, FORMULA("16 * a + b", fields_at(b, 16, 32, 1, 32), fields_at(b, 48, 128, 4, 32)));
}

static node *q6_k(node *b)
{
    return scaled_twice(
        half_at(b, 208), signed_at(b, 192, 16),
        FORMULA("a + 16 * b - 32", fields_at(b, 0, 128, 4, 64), fields_at(b, 128, 64, 2, 32)));
}

/* Formats whose codes stand for unevenly spaced levels */

static node *iq4_levels(node *codes)
{
    static const float levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};
    return look_up(levels, COUNT_OF(levels), codes);
}

static node *iq4_nl(node *b)
{
    return FORMULA("a * b", half_at(b, 0), iq4_levels(fields_at(b, 2, 16, 4, 16)));
}

static node *iq4_xs(node *b)
{
    return scaled_twice(
        half_at(b, 0),
        FORMULA("16 * a + b - 32", fields_at(b, 2, 2, 2, 1), fields_at(b, 4, 4, 4, 1)),
        iq4_levels(fields_at(b, 8, 128, 4, 16)));
}

/* Codes of type float4e2m1, times the scale that a byte stands for. Halving the scales and doubling
 * the codes keeps the greatest scale finite. */
static node *scaled_fp4(node *scale_bytes, double (*scale_of)(int byte), node *codes)
{
    float scales[256], levels[16];
    for (int byte = 0; byte < 256; byte++)
        scales[byte] = (float)(scale_of(byte) / 2);
    for (size_t code = 0; code < COUNT_OF(levels); code++)
        levels[code] = (float)(2 * element_real(WEFT_FLOAT4E2M1, &(uint8_t){(uint8_t)code}, 0));
    return FORMULA("a * b",
                   spread(look_up(scales, COUNT_OF(scales), scale_bytes), codes->shape.dims[1]),
                   look_up(levels, COUNT_OF(levels), codes));
}

static double mx_scale(int byte)
{
    return ldexp(1, byte - 127);
}

/* A float8e4m3fn without its sign. The bits that would be NaN give 0, or with the sign, 480. */
static double nv_scale(int byte)
{
    double scale = fabs(element_real(WEFT_FLOAT8E4M3FN, &(uint8_t){(uint8_t)byte}, 0));
    return !isnan(scale) ? scale : byte < 128 ? 0 : 480;
}

static node *mxfp4(node *b)
{
    return scaled_fp4(bytes_at(b, 0, 1), mx_scale, fields_at(b, 1, 16, 4, 16));
}

static node *nvfp4(node *b)
{
    return scaled_fp4(bytes_at(b, 0, 4), nv_scale, fields_at(b, 4, 32, 4, 8));
}

static const struct format {
    const char *name;
    int64_t values, bytes; /* in a block */
    node *(*decode)(node *blocks);
} formats[] = {
    {"gguf:q1_0", 128, 18, q1_0},    {"gguf:q2_0", 64, 18, q2_0},
    {"gguf:q4_0", 32, 18, q4_0},     {"gguf:q4_1", 32, 20, q4_1},
    {"gguf:q5_0", 32, 22, q5_0},     {"gguf:q5_1", 32, 24, q5_1},
    {"gguf:q8_0", 32, 34, q8},       {"gguf:q8_1", 32, 36, q8},
    {"gguf:q2_k", 256, 84, q2_k},    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, q4_k},   {"gguf:q5_k", 256, 176, q5_k},
    {"gguf:q6_k", 256, 210, q6_k},   {"gguf:q8_k", 256, 292, q8_k},
    {"gguf:tq1_0", 256, 54, tq1_0},  {"gguf:tq2_0", 256, 66, tq2_0},
    {"gguf:iq4_nl", 32, 18, iq4_nl}, {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:mxfp4", 32, 17, mxfp4},   {"gguf:nvfp4", 64, 36, nvfp4},
};

static const struct format *read_format(lowering *op)
{
    op_require(op, "format");
    const char *name = op_attribute(op, "format", ATTRIBUTE_STRING)->strings[0];
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (!strcmp(formats[i].name, name))
            return &formats[i];
    LOWER_UNSUPPORTED(
        op, "format '%s' is not supported: weft has the gguf: formats but for IQ1, IQ2 and IQ3",
        name);
}

static void lower_dequantize_packed(lowering *op)
{
    const struct format *format = read_format(op);
    op_require(op, "shape");
    weft_shape shape = op_shape(op, op_ints(op, "shape"));
    expect_range(op, "the length of shape", shape.rank, 1, MAX_RANK);
    expect_multiple(op, "the last dimension", shape.dims[shape.rank - 1], format->values);
    weft_dtype dtype = op_type_attribute(op, "output_dtype", WEFT_FLOAT32);
    expect_type_in(op, "the result", dtype, DTYPES_REAL | DTYPES_HALF);
    int64_t count = shape_count(&shape) / format->values;
    node *x = op_operand(op, 0, "x", SHAPE(count * format->bytes));
    op->outputs[0] =
        emit_reshape(format->decode(emit_reshape(x, SHAPE(count, format->bytes))), &shape);
}

const op_entry gguf_ops[] = {
    {"DequantizePacked", NULL, 29, 0, 1, 1, 1, DTYPE_BIT(WEFT_UINT8), 1, OP_PIECEWISE,
     lower_dequantize_packed, "Decodes blocks in a quantised format of GGUF",
     .signature = "_ -> output_dtype|float32",
     .attributes = "int output_dtype; ints shape; string format"},
    {0},
};
