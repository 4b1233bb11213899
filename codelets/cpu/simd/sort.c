/* Sorting by radix, selection of the first few, and merging. Elements become unsigned keys in the
 * same order, so that one loop serves all types. Each of the three lists the places that it wants,
 * and then has sort_places put that list in order. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "codelets/cpu/lists.h"
#include "codelets/cpu/simd/walk.h"

enum {
    MOST_DIGIT_BITS = 11,
    MOST_PASSES = 3,
    SHORT_LIST = 32, /* is sorted by insertion */
    SCAN_BLOCK = 16  /* elements that a selection rejects at once */
};

typedef int64_t digit_counts[MOST_PASSES][1 << MOST_DIGIT_BITS];

typedef struct sort_row {
    const void *x;
    weft_dtype dtype;
    int64_t length;
    uint64_t flip; /* all ones for a sort from the greatest on */
    digit_counts *counts;
} sort_row;

static int bit_width(uint64_t value)
{
    return value ? 64 - __builtin_clzll(value) : 0;
}

/* Negating, rather than flipping the bits, makes the two zeros equal. */
#define DEFINE_REAL_KEY(name, T, Bits)                                                             \
    static inline uint64_t name(T value)                                                           \
    {                                                                                              \
        const Bits top = (Bits)1 << (8 * sizeof(T) - 1);                                           \
        Bits bits = 0;                                                                             \
        memcpy(&bits, &value, sizeof bits);                                                        \
        Bits negative = -(Bits)(bits >= top), nan = -(Bits)(isnan(value) != 0);                    \
        return (Bits)((((bits ^ negative) - negative) | (top & ~negative)) | nan);                 \
    }
DEFINE_REAL_KEY(float32_key, float, uint32_t)
DEFINE_REAL_KEY(float64_key, double, uint64_t)

#define KEY(id, value)                                                                             \
    ((id) == WEFT_FLOAT32          ? float32_key((float)(value))                                   \
     : (id) == WEFT_FLOAT64        ? float64_key((double)(value))                                  \
     : dtype_in(id, DTYPES_SIGNED) ? (uint64_t)(value) + (UINT64_C(1) << 63)                       \
                                   : (uint64_t)(value))

static inline __attribute__((always_inline)) uint64_t key_at(const sort_row *row, int64_t place)
{
    switch (row->dtype) {
#define KEY_AT(id, name, T, lowest, highest)                                                       \
    case id:                                                                                       \
        return KEY(id, ((const T *)row->x)[place]) ^ row->flip;
        ALL_DTYPES(KEY_AT)
    default:
        return 0;
    }
}

typedef struct key_range {
    uint64_t least, greatest;
} key_range;

static inline key_range widen_range(key_range range, uint64_t key)
{
    return (key_range){key < range.least ? key : range.least,
                       key > range.greatest ? key : range.greatest};
}

static key_range read_keys(const sort_row *row, const uint64_t *places, uint64_t *keys,
                           int64_t count)
{
    key_range range = {UINT64_MAX, 0};
    const void *x = row->x;
    uint64_t flip = row->flip;
    switch (row->dtype) {
#define READ_KEYS(id, name, T, lowest, highest)                                                    \
    case id:                                                                                       \
        for (int64_t i = 0; i < count; i++) {                                                      \
            keys[i] = KEY(id, ((const T *)x)[places[i]]) ^ flip;                                   \
            range = widen_range(range, keys[i]);                                                   \
        }                                                                                          \
        break;
        ALL_DTYPES(READ_KEYS)
    default:
        break;
    }
    return range;
}

/* Sorting */

static void sort_by_insertion(uint64_t *places, uint64_t *keys, int64_t count)
{
    for (int64_t i = 1; i < count; i++) {
        uint64_t place = places[i], key = keys[i];
        int64_t at = i;
        for (; at > 0 && keys[at - 1] > key; at--) {
            keys[at] = keys[at - 1];
            places[at] = places[at - 1];
        }
        keys[at] = key;
        places[at] = place;
    }
}

/* Sorts words by `passes` digits, of which the lowest starts at bit `low`. Skips a digit in which
 * all words agree. Returns whichever of the two lists holds the result. */
static uint64_t *sort_by_digits(digit_counts counts, uint64_t *words, uint64_t *spare,
                                int64_t count, int low, int digit_bits, int passes)
{
    uint64_t mask = (UINT64_C(1) << digit_bits) - 1;
    for (int pass = 0; pass < passes; pass++)
        memset(counts[pass], 0, sizeof **counts << digit_bits);
    for (int64_t i = 0; i < count; i++) {
        uint64_t digits = words[i] >> low;
        counts[0][digits & mask]++;
        if (passes > 1)
            counts[1][digits >> digit_bits & mask]++;
        if (passes > 2)
            counts[2][digits >> 2 * digit_bits]++;
    }
    for (int pass = 0; pass < passes; pass++, low += digit_bits) {
        int64_t *starts = counts[pass];
        if (starts[words[0] >> low & mask] == count)
            continue;
        for (int64_t digit = 0, start = 0; digit <= (int64_t)mask; digit++) {
            int64_t length = starts[digit];
            starts[digit] = start;
            start += length;
        }
        for (int64_t i = 0; i < count; i++) {
            uint64_t word = words[i];
            spare[starts[word >> low & mask]++] = word;
        }
        uint64_t *sorted = spare;
        spare = words;
        words = sorted;
    }
    return words;
}

/* Puts a list of places in the order of their keys, stably. `spare` is as long as the list.
 *
 * One word holds a place and the leading bits in which the keys differ, which for 4-byte elements
 * in a long list is all of them. Places that those bits leave tied are sorted again. */
static void sort_places(const sort_row *row, uint64_t *places, uint64_t *spare, int64_t count)
{
    key_range range = read_keys(row, places, spare, count);
    if (range.least >= range.greatest)
        return;
    if (count <= SHORT_LIST) {
        sort_by_insertion(places, spare, count);
        return;
    }
    int place_bits = bit_width((uint64_t)row->length - 1);
    int key_bits = bit_width(range.greatest - range.least);
    int64_t widest = min_int(bit_width((uint64_t)count), MOST_DIGIT_BITS);
    int taken = (int)min_int(key_bits, min_int(MOST_PASSES * widest, 64 - place_bits));
    int passes = (int)divide_up(taken, widest), dropped = key_bits - taken;
    for (int64_t i = 0; i < count; i++)
        places[i] |= (spare[i] - range.least) >> dropped << place_bits;
    const uint64_t *words = sort_by_digits(*row->counts, places, spare, count, place_bits,
                                           (int)divide_up(taken, passes), passes);
    uint64_t place_mask = (UINT64_C(1) << place_bits) - 1;
    for (int64_t i = 0, first_tied = 0; i < count; i++) {
        bool ends_tie = dropped && (i + 1 == count || (words[i] ^ words[i + 1]) > place_mask);
        places[i] = words[i] & place_mask;
        if (ends_tie && i > first_tied)
            sort_places(row, places + first_tied, spare + first_tied, i + 1 - first_tied);
        first_tied = ends_tie ? i + 1 : first_tied;
    }
}

static uint64_t *list_places(uint64_t *list, int64_t begin, int64_t end)
{
    for (int64_t place = begin; place < end; place++)
        *list++ = (uint64_t)place;
    return list;
}

/* Selection */

/* The block to prefetch while a scan is at this place. The next stretch of the row is fetched as
 * several streams in turn, which memory serves faster than one. */
static inline int64_t place_ahead(int64_t place)
{
    enum { STREAMS = 4, STREAM = 1024, STRETCH = STREAMS * STREAM };
    uint64_t block = (uint64_t)place % STRETCH / SCAN_BLOCK;
    return (place & -STRETCH) + STRETCH +
           (int64_t)(block % STREAMS * STREAM + block / STREAMS * SCAN_BLOCK);
}

/* Passes whole blocks from `begin` on in which every element comes after the one at `bound`. A
 * comparison with NaN is false, so it stops there too. */
#define DEFINE_SKIP(id, name, T, lowest, highest)                                                  \
    static int64_t skip_##name(const sort_row *row, int64_t begin, int64_t bound)                  \
    {                                                                                              \
        typedef T vector __attribute__((vector_size(16), aligned(sizeof(T)), may_alias));          \
        const T *x = row->x;                                                                       \
        const T limit = x[bound];                                                                  \
        for (; begin + SCAN_BLOCK <= row->length; begin += SCAN_BLOCK) {                           \
            const vector *block = (const vector *)(x + begin);                                     \
            __builtin_prefetch(x + min_int(place_ahead(begin), row->length - 1), 0, 2);            \
            word_pair after = {-1, -1};                                                            \
            _Pragma("GCC unroll 8") for (size_t i = 0; i < SCAN_BLOCK * sizeof(T) / 16; i++)       \
                after &=                                                                           \
                row->flip ? (word_pair)(block[i] < limit) : (word_pair)(block[i] > limit);         \
            if ((after[0] & after[1]) != -1)                                                       \
                break;                                                                             \
        }                                                                                          \
        return begin;                                                                              \
    }
typedef int64_t word_pair __attribute__((vector_size(16)));
ALL_DTYPES(DEFINE_SKIP)

/* Lists the first `count` places in order. One scan keeps the elements that beat the last of the
 * best so far, and sorts those whenever they fill the list. */
static void select_first(const sort_row *row, uint64_t *list, int64_t room, int64_t count)
{
#define SKIP_ENTRY(id, name, T, lowest, highest) [id] = skip_##name,
    static int64_t (*const skips[DTYPE_LIMIT])(const sort_row *, int64_t,
                                               int64_t) = {ALL_DTYPES(SKIP_ENTRY)};
    int64_t bound = -1, listed = 0;
    uint64_t last_key = UINT64_MAX; /* that may be listed */
    /* In a row that improves all along, every element would be listed. Its end gives a bound. */
    if (row->length >= 32 * room) {
        list_places(list, row->length - room, row->length);
        sort_places(row, list, list + room, room);
        bound = (int64_t)list[count - 1];
        last_key = key_at(row, bound);
    }
    for (int64_t place = 0; place < row->length;) {
        place = bound < 0 ? place : skips[row->dtype](row, place, bound);
        for (int64_t end = min_int(place + SCAN_BLOCK, row->length); place < end; place++) {
            list[listed] = (uint64_t)place;
            listed += key_at(row, place) <= last_key;
            if (listed < room)
                continue;
            sort_places(row, list, list + room, room);
            listed = count;
            bound = (int64_t)list[count - 1];
            last_key = key_at(row, bound);
            if (last_key-- == 0) /* a later element must be strictly better, and none can be */
                return;
        }
    }
    sort_places(row, list, list + room, listed);
}

/* Merging */

/* Finds for each run the first place from `begins` up to `ends` whose key is above `key`. The
 * bisections take each step together, so that their reads of memory overlap. */
static void find_above(const sort_row *row, int64_t runs, const int64_t *begins,
                       const int64_t *ends, uint64_t key, int64_t *places)
{
    int64_t longest = 0;
    for (int64_t i = 0; i < runs; i++) {
        places[i] = begins[i];
        longest = max_int(longest, ends[i] - begins[i]);
    }
    const sort_row own = *row;
    for (int64_t leap = (INT64_C(1) << bit_width((uint64_t)longest)) / 2; leap; leap /= 2)
        for (int64_t i = 0; i < runs; i++) {
            /* A run with no place left reads the one before, or else the row's first. */
            int64_t next = min_int(places[i] + leap, ends[i]);
            int64_t passes = key_at(&own, next - (next > 0)) <= key;
            places[i] += (next - places[i]) & -passes;
        }
}

/* Finds in each run where the first `rank` elements of the whole row end, by bisecting the keys.
 * `spare` has room for two places for each run. */
static void cut_runs(const sort_row *row, int64_t run_length, int64_t rank, int64_t *cuts,
                     int64_t *spare)
{
    int64_t runs = divide_up(row->length, run_length), *ends = spare, *middles = spare + runs;
    size_t bytes = (size_t)runs * sizeof *cuts;
    key_range range = {UINT64_MAX, 0}, likely = range;
    double share = (double)rank / (double)row->length;
    for (int64_t i = 0; i < runs; i++) {
        cuts[i] = i * run_length;
        ends[i] = min_int(cuts[i] + run_length, row->length);
        range = widen_range(widen_range(range, key_at(row, cuts[i])), key_at(row, ends[i] - 1));
        if (ends[i] - cuts[i] == run_length)
            likely = widen_range(
                likely, key_at(row, cuts[i] + (int64_t)(share * (double)(run_length - 1))));
    }
    /* The keys within `range` are those from `cuts` up to `ends`, and `rank` of them are wanted. */
    for (int64_t open = row->length; range.least < range.greatest && rank > 0 && rank < open;) {
        /* Runs that are alike are cut at about the same share of their length. Trying the keys
         * there first leaves short bisections. */
        uint64_t key = range.least < likely.least && likely.least <= range.greatest
                           ? likely.least - 1
                       : range.least <= likely.greatest && likely.greatest < range.greatest
                           ? likely.greatest
                           : range.least + (range.greatest - range.least) / 2;
        int64_t below = 0;
        find_above(row, runs, cuts, ends, key, middles);
        for (int64_t i = 0; i < runs; i++)
            below += middles[i] - cuts[i];
        if (below >= rank) {
            memcpy(ends, middles, bytes);
            range.greatest = key;
            open = below;
        } else {
            memcpy(cuts, middles, bytes);
            range.least = key + 1;
            rank -= below;
            open -= below;
        }
    }
    /* Of equal keys, those of earlier runs come first. */
    for (int64_t i = 0; i < runs; i++) {
        int64_t taken = min_int(rank, ends[i] - cuts[i]);
        cuts[i] += taken;
        rank -= taken;
    }
}

/* Lists the `count` places from `rank` on, in order. A radix sort of the runs' pieces is quicker
 * than a tournament between them, since their keys lie close together and have few digits. */
static void merge_part(const sort_row *row, int64_t run_length, int64_t rank, uint64_t *list,
                       int64_t count, uint64_t *spare)
{
    int64_t runs = divide_up(row->length, run_length);
    int64_t *begins = (int64_t *)spare, *ends = begins + runs;
    cut_runs(row, run_length, rank, begins, ends + runs);
    cut_runs(row, run_length, rank + count, ends, ends + runs);
    uint64_t *next = list;
    for (int64_t i = 0; i < runs; i++)
        next = list_places(next, begins[i], ends[i]);
    sort_places(row, list, spare, count);
}

/* The kernel */

static int64_t last_dim(const step *step, int index)
{
    const weft_shape *shape = &step->operands[index].shape;
    return shape->dims[shape->rank - 1];
}

/* The length of the list that a selection keeps; the whole row's where sorting that is quicker. */
static int64_t selection_room(int64_t length, int64_t count)
{
    int64_t room = 2 * count + 8;
    return 4 * room <= length ? room : length;
}

static weft_error *prepare_sort(const step *step, kernel_setup *setup)
{
    int64_t length = last_dim(step, 1), count = last_dim(step, 0);
    int64_t words = step->run_length  ? max_int(count, 4 * divide_up(length, step->run_length))
                    : count == length ? count
                                      : 2 * selection_room(length, count);
    setup->scratch_bytes = sizeof(digit_counts) + (size_t)words * sizeof(uint64_t);
    return NULL;
}

static void sort_first(const sort_row *row, uint64_t *result, int64_t count, uint64_t *spare)
{
    if (count == row->length) {
        list_places(result, 0, count);
        sort_places(row, result, spare, count);
        return;
    }
    int64_t room = selection_room(row->length, count);
    if (room < row->length)
        select_first(row, spare, room, count);
    else
        sort_first(row, spare, room, spare + room);
    memcpy(result, spare, (size_t)count * sizeof *result);
}

static weft_error *run_sort(const kernel_call *call)
{
    const step *step = call->step;
    const operand *x = &step->operands[1];
    sort_row row = {NULL, x->dtype, last_dim(step, 1), step->combine == SCALAR_MAX ? UINT64_MAX : 0,
                    call->scratch};
    uint64_t *result = call->data[0], *spare = (uint64_t *)(row.counts + 1);
    int64_t count = last_dim(step, 0);
    walk rows;
    walk_start(&rows);
    for (int axis = 0; axis < x->shape.rank - 1; axis++) {
        int64_t rank_stride = step->run_length ? step->operands[2].strides[axis] : 0;
        walk_add(&rows, (walk_axis){x->shape.dims[axis], {0, x->strides[axis], rank_stride}});
    }
    do {
        row.x = (char *)call->data[1] + rows.offsets[FROM] * (int64_t)weft_dtype_size(x->dtype);
        if (step->run_length)
            merge_part(&row, step->run_length, ((int64_t *)call->data[2])[rows.offsets[INDEX]],
                       result, count, spare);
        else
            sort_first(&row, result, count, spare);
        result += count;
    } while (walk_next(&rows));
    return NULL;
}

kernel_list sort_kernels = {
    {PRIMITIVE_SORT, DTYPES_REAL | DTYPES_BITS, .backend = BACKEND_SIMD, .prepare = prepare_sort,
     .run = run_sort},
    {0},
};
