/* Sorting by radix. Elements become unsigned keys in the same order, so that one loop serves
 * all types. */
#include <math.h>
#include <string.h>

#include "codelets/cpu/lists.h"
#include "codelets/cpu/simd/walk.h"

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, SHORT_ROW = 48 };

#define TOP_BIT (UINT64_C(1) << 63)

typedef struct sort_item {
    uint64_t key;
    int64_t place;
} sort_item;

static uint64_t real_key(double value)
{
    if (isnan(value))
        return UINT64_MAX;
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    /* Negating, rather than flipping the bits, makes the two zeros equal, and keeps the low digits
     * of a float32 at zero. */
    return bits & TOP_BIT ? -bits : bits | TOP_BIT;
}

static void read_row(const kernel_call *call, int64_t offset, int64_t length, sort_item *row)
{
    uint64_t flip = call->step->combine == SCALAR_MAX ? UINT64_MAX : 0;
    switch (step_dtype(call->step)) {
#define READ_KEYS(id, name, T, lowest, highest)                                                    \
    case id:                                                                                       \
        for (int64_t i = 0; i < length; i++) {                                                     \
            T value = ((const T *)call->data[1])[offset + i];                                      \
            uint64_t key = dtype_in(id, DTYPES_REAL)     ? real_key((double)value)                 \
                           : dtype_in(id, DTYPES_SIGNED) ? (uint64_t)value + TOP_BIT               \
                                                         : (uint64_t)value;                        \
            row[i] = (sort_item){key ^ flip, i};                                                   \
        }                                                                                          \
        break;
        ALL_DTYPES(READ_KEYS)
    default:
        break;
    }
}

static sort_item *sort_by_insertion(sort_item *row, int64_t length)
{
    for (int64_t i = 1; i < length; i++) {
        sort_item next = row[i];
        int64_t place = i;
        for (; place > 0 && row[place - 1].key > next.key; place--)
            row[place] = row[place - 1];
        row[place] = next;
    }
    return row;
}

/* Skips the digits in which all keys agree. Returns whichever of the two lists holds the result. */
static sort_item *sort_by_digits(sort_item *row, sort_item *spare, int64_t length)
{
    uint64_t varying = 0;
    for (int64_t i = 1; i < length; i++)
        varying |= row[i].key ^ row[0].key;
    for (int shift = 0; shift < 64; shift += DIGIT_BITS) {
        if ((varying >> shift) % DIGITS == 0)
            continue;
        int64_t starts[DIGITS + 1] = {0};
        for (int64_t i = 0; i < length; i++)
            starts[(row[i].key >> shift) % DIGITS + 1]++;
        for (int digit = 1; digit < DIGITS; digit++)
            starts[digit] += starts[digit - 1];
        for (int64_t i = 0; i < length; i++)
            spare[starts[(row[i].key >> shift) % DIGITS]++] = row[i];
        sort_item *sorted = spare;
        spare = row;
        row = sorted;
    }
    return row;
}

static weft_error *prepare_sort(const step *step, kernel_setup *setup)
{
    const weft_shape *shape = &step->operands[1].shape;
    setup->scratch_bytes = 2 * (size_t)shape->dims[shape->rank - 1] * sizeof(sort_item);
    return NULL;
}

static weft_error *run_sort(const kernel_call *call)
{
    const operand *x = &call->step->operands[1];
    int64_t length = x->shape.dims[x->shape.rank - 1], *result = call->data[0];
    sort_item *row = call->scratch;
    walk rows;
    walk_start(&rows);
    for (int axis = 0; axis < x->shape.rank - 1; axis++)
        walk_add(&rows, (walk_axis){x->shape.dims[axis], {[FROM] = x->strides[axis]}});
    do {
        read_row(call, rows.offsets[FROM], length, row);
        const sort_item *sorted = length <= SHORT_ROW ? sort_by_insertion(row, length)
                                                      : sort_by_digits(row, row + length, length);
        for (int64_t i = 0; i < length; i++)
            *result++ = sorted[i].place;
    } while (walk_next(&rows));
    return NULL;
}

kernel_list sort_kernels = {
    {PRIMITIVE_SORT, DTYPES_REAL | DTYPES_BITS, .backend = BACKEND_SIMD, .prepare = prepare_sort,
     .run = run_sort},
    {0},
};
