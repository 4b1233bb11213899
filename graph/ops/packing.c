/* Pack and Unpack. Along the last axis, codes are the digits of a group's number, and the bits of
 * those numbers run through the words. The least significant always comes first. */
#include "graph/ops/casts.h"

#define WORDS (DTYPE_BIT(WEFT_UINT8) | DTYPE_BIT(WEFT_UINT32))

enum { MAX_DIGITS = 63 };

typedef struct code_packing {
    int axis;
    uint64_t radix;
    int64_t group_size;
    int group_bits, word_bits;
    int unit_bits;         /* the longest run of bits that crosses no group's or word's edge */
    weft_dtype group_type; /* holds a group's number */
} code_packing;

static code_packing read_packing(lowering *op, weft_dtype word_type)
{
    if (!dtype_in(word_type, WORDS))
        LOWER_FAIL(op, "expected words of type uint8 or uint32, got %s",
                   weft_dtype_name(word_type));
    bool has_bits = model_attribute(op->source, "bits");
    if (has_bits ==
        (model_attribute(op->source, "radix") || model_attribute(op->source, "group_size")))
        LOWER_FAIL(op, "expected either bits, or radix and group_size");
    int64_t size = has_bits ? op_count(op, "bits") : op_count(op, "radix");
    expect_range(op, has_bits ? "bits" : "radix", size, has_bits ? 1 : 2, has_bits ? 8 : 256);
    code_packing form = {.axis = op_axis(op, op_int(op, "axis", -1), op->inputs[0]->shape.rank),
                         .radix = has_bits ? UINT64_C(1) << size : (uint64_t)size,
                         .group_size = has_bits ? 1 : op_count(op, "group_size"),
                         .group_bits = 1,
                         .word_bits = dtype_bits(word_type)};
    uint64_t numbers = 1;
    for (int64_t digit = 0; digit < form.group_size; digit++) {
        if (numbers > INT64_MAX / form.radix)
            LOWER_FAIL(op, "radix to the power of group_size does not fit in an int64");
        numbers *= form.radix;
    }
    while ((numbers - 1) >> form.group_bits)
        form.group_bits++;
    form.unit_bits = form.word_bits;
    while (form.group_bits % form.unit_bits)
        form.unit_bits /= 2;
    form.group_type = form.group_bits <= 8 ? WEFT_UINT8 : WEFT_UINT64;
    return form;
}

static node *powers_like(const node *x, uint64_t radix, int64_t count)
{
    int64_t powers[MAX_DIGITS] = {1};
    for (int64_t digit = 1; digit < count; digit++)
        powers[digit] = powers[digit - 1] * (int64_t)radix;
    return emit_cast(int_vector(x->graph, powers, (size_t)count), x->dtype);
}

/* Each number becomes `count` digits, of which a row keeps the first `length`. */
static node *to_digits(node *x, uint64_t radix, int64_t count, int64_t length)
{
    int last = x->shape.rank - 1;
    if (count > 1)
        x = merge_axes_from(FORMULA("mod(a / b, c)", emit_insert_axis(x, last + 1),
                                    powers_like(x, radix, count), scalar_like(x, (double)radix)),
                            last);
    return emit_slice_axis(x, last, 0, 1, length);
}

/* Each run of `count` digits becomes a number. A row's last run is filled up with zeros. */
static node *from_digits(node *x, uint64_t radix, int64_t count, weft_dtype dtype)
{
    int last = x->shape.rank - 1;
    int64_t length = divide_up(x->shape.dims[last], count);
    x = emit_insert_axis(fit_axis(emit_cast(x, dtype), last, 0, length * count), last);
    weft_shape runs = x->shape;
    runs.dims[last] = length;
    runs.dims[last + 1] = count;
    node *terms = emit_binary(SCALAR_MUL, emit_reshape(x, &runs), powers_like(x, radix, count));
    return merge_axes_from(emit_reduce(SCALAR_ADD, terms, 1U << (last + 1)), last);
}

static void lower_pack(lowering *op)
{
    weft_dtype word_type = op_type_attribute(op, "output_type", WEFT_UINT8);
    code_packing form = read_packing(op, word_type);
    int last = op->inputs[0]->shape.rank - 1, units = form.group_bits / form.unit_bits;
    uint64_t unit = UINT64_C(1) << form.unit_bits;
    node *x = emit_move_axis(op->inputs[0], form.axis, last);
    /* A code that is too large would spill into its neighbours. So each is used as an index into
     * the valid codes, where a bad one fails the run. */
    node *codes = emit_cast(emit_iota(op->graph, (int64_t)form.radix), x->dtype);
    x = emit_take(codes, emit_cast(x, WEFT_INT64), 0);
    x = from_digits(x, form.radix, form.group_size, form.group_type);
    x = to_digits(x, unit, units, x->shape.dims[last] * units);
    x = from_digits(x, unit, form.word_bits / form.unit_bits, word_type);
    op->outputs[0] = emit_move_axis(x, last, form.axis);
}

static void lower_unpack(lowering *op)
{
    node *x = op->inputs[0];
    code_packing form = read_packing(op, x->dtype);
    int last = x->shape.rank - 1, units = form.group_bits / form.unit_bits;
    uint64_t unit = UINT64_C(1) << form.unit_bits;
    int64_t count = op_single_value(op, op->inputs[1], "count");
    expect_range(op, "count", count, 0, MAX_ELEMENTS);
    int64_t groups = divide_up(count, form.group_size);
    expect_length(op, "the packed axis", (size_t)x->shape.dims[form.axis],
                  (size_t)divide_up(groups * form.group_bits, form.word_bits));
    x = emit_move_axis(x, form.axis, last);
    x = to_digits(x, unit, form.word_bits / form.unit_bits, groups * units);
    x = from_digits(x, unit, units, form.group_type);
    x = to_digits(x, form.radix, form.group_size, count);
    op->outputs[0] = emit_move_axis(x, last, form.axis);
}

const op_entry packing_ops[] = {
    {"Pack", NULL, 29, 0, 1, 1, 1, DTYPE_BIT(WEFT_UINT8), 1, OP_PIECEWISE, lower_pack,
     "Packs small codes into words along an axis", .signature = "_ -> output_type|uint8",
     .attributes = "int axis bits group_size output_type radix"},
    {"Unpack", NULL, 29, 0, 2, 2, 1, WORDS, 1, OP_PIECEWISE, lower_unpack,
     "The codes that Pack put into words", .signature = "_ -> uint8",
     .attributes = "int axis bits group_size radix"},
    {0},
};
