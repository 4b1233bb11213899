/* Cases for the ops that pack small codes into words, and that decode packed blocks. */
#include "tests/property/cases.h"

typedef struct word_format {
    int axis, group_bits, word_bits;
    int64_t radix, group_size;
    weft_dtype word_type;
} word_format;

static word_format draw_packing(trial *t, int rank)
{
    bool by_bits = one_in(t, 2);
    word_format p = {.axis = draw_index(t, rank), .word_bits = one_in(t, 2) ? 8 : 32};
    p.word_type = p.word_bits == 8 ? WEFT_UINT8 : WEFT_UINT32;
    p.radix = by_bits ? 1 << draw(t, 1, 8) : draw(t, 2, one_in(t, 2) ? 7 : 256);
    p.group_size = by_bits ? 1 : draw(t, 1, 7);
    while (ldexpl(1, p.group_bits) < powl(p.radix, p.group_size))
        p.group_bits++;
    return p;
}

static void set_packing(trial *t, const word_format *p, int rank)
{
    set_int(t, "axis", spell(t, p->axis, rank));
    if (p->group_size == 1 && p->radix == 1 << p->group_bits) {
        set_int(t, "bits", p->group_bits);
        return;
    }
    set_int(t, "radix", p->radix);
    set_int(t, "group_size", p->group_size);
}

static array *draw_codes(trial *t, const word_format *p, weft_shape shape)
{
    array *codes = literal(t, WEFT_UINT8, shape);
    uint64_t seed = (uint64_t)draw(t, 0, INT32_MAX);
    for (int64_t i = 0; i < codes->count; i++)
        codes->at[i] = mix(seed, (uint64_t)i) % (uint64_t)p->radix;
    return codes;
}

static weft_shape packed_shape(const word_format *p, weft_shape codes)
{
    int64_t groups = divide_up(codes.dims[p->axis], p->group_size);
    return with_dim(codes, p->axis, divide_up(groups * p->group_bits, p->word_bits));
}

/* Sets the words' bits one at a time. */
static array *fill_words(array *words, const word_format *p, const array *codes)
{
    int64_t length = codes->shape.dims[p->axis];
    weft_shape groups = with_dim(codes->shape, p->axis, divide_up(length, p->group_size));
    FOR_EACH(i, &groups)
    {
        int64_t first = i.at[p->axis] * p->group_size, value = 0;
        for (int64_t k = min_int(first + p->group_size, length) - 1; k >= first; k--)
            value = value * p->radix + (int64_t)*along(codes, i, p->axis, k);
        for (int bit = 0; bit < p->group_bits; bit++) {
            int64_t place = i.at[p->axis] * p->group_bits + bit;
            *along(words, i, p->axis, place / p->word_bits) +=
                ldexpl(value >> bit & 1, (int)(place % p->word_bits));
        }
    }
    return words;
}

static array *pack(trial *t, const op_case *test, array *x)
{
    word_format p = draw_packing(t, x->shape.rank);
    array *codes = draw_codes(t, &p, x->shape);
    apply(t, test->op, codes);
    set_packing(t, &p, x->shape.rank);
    if (p.word_type != WEFT_UINT8)
        set_int(t, "output_type", p.word_type);
    return fill_words(result(t, p.word_type, packed_shape(&p, x->shape)), &p, codes);
}

static array *unpack(trial *t, const op_case *test, array *x)
{
    word_format p = draw_packing(t, x->shape.rank);
    const array *codes = draw_codes(t, &p, x->shape);
    apply(t, test->op, fill_words(literal(t, p.word_type, packed_shape(&p, x->shape)), &p, codes));
    pass(t, literal_scalar(t, WEFT_INT64, x->shape.dims[p.axis]));
    set_packing(t, &p, x->shape.rank);
    return copy_elements(result(t, WEFT_UINT8, x->shape), codes);
}

/* Q4_0 and Q8_0: a float16 scale, here a power of two, and then 32 codes. The other formats are
 * held to ONNX's own decoder by tests/python/test_opsets.py. */
static array *dequantize_packed(trial *t, const op_case *test, array *x)
{
    enum { BLOCK = 32, HALF_BIAS = 15 };
    bool nibbles = one_in(t, 2);
    int64_t size = 2 + (nibbles ? BLOCK / 2 : BLOCK), width = BLOCK * draw(t, 1, 2);
    weft_shape shape = with_axis(x->shape, x->shape.rank, width);
    int64_t blocks = shape_count(&shape) / BLOCK;
    array *bytes = draw_codes(t, &(word_format){.radix = 256}, *SHAPE(blocks * size));
    apply(t, test->op, bytes);
    set_word(t, "format", nibbles ? "gguf:q4_0" : "gguf:q8_0");
    set_ints(t, "shape", list_of_dims(&shape));
    array *y = result(t, WEFT_FLOAT32, shape);
    for (int64_t i = 0; i < y->count; i++) {
        number *block = bytes->at + i / BLOCK * size;
        int exponent = (int)(i / BLOCK % 7) - 3, k = (int)(i % BLOCK);
        block[0] = 0;
        block[1] = (exponent + HALF_BIAS) << 2;
        int code = nibbles ? ((int)block[2 + k % 16] >> (k / 16 * 4) & 15) - 8
                           : ((int)block[2 + k] ^ 128) - 128;
        y->at[i] = ldexpl(code, exponent);
    }
    return y;
}

#define BYTE DTYPE_BIT(WEFT_UINT8)

static const op_case cases[] = {
    {"Pack", pack, 29, BYTE, ORDINARY, NO_GRADIENT, 1},
    {"Unpack", unpack, 29, BYTE, ORDINARY, NO_GRADIENT, 1},
    {"DequantizePacked", dequantize_packed, 29, BYTE, ORDINARY, NO_GRADIENT, 0, 2},
};

REGISTER_CASES(cases)
