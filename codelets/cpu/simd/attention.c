/* Attention that never holds more of its scores than fits the first-level cache.
 *
 * A strip of queries, one in each vector lane, meets the keys a block at a time, and keeps a
 * running peak and total of each softmax. Everything is transposed, so keys and values are read
 * where they lie, as the left operands of the two products. Keys that the mask hides from a whole
 * strip are skipped where that changes nothing, which halves causal attention. Blocks start at
 * fixed keys, so a query's result does not depend on the strip that it is in. */
#include <float.h>
#include <limits.h>
#include <math.h>

#include "codelets/cpu/gemm/microkernel.h"
#include "codelets/cpu/simd/kernels.h"

enum { QUERIES = 1, KEYS, VALUES, MASK, BLOCK_KEYS = 22 * REGISTER_ROWS };

/* The rows of the scratch, each as wide as the strip. */
enum { PEAKS_ROW, TOTALS_ROW, SCORES_ROW, QUERIES_ROW = SCORES_ROW + BLOCK_KEYS };

typedef struct attention {
    const typed_loops *loops;
    const microkernel *micro;
    int64_t queries, heads, keys, key_depth;
    int64_t sums_row, mask_row;
} attention;

typedef struct query_strip {
    const attention *attention;
    const kernel_call *call;
    int64_t batch, first, count;
    int64_t width;      /* `count`, in whole vectors */
    bool is_masked;     /* its mask has anything but zeros */
    int64_t begin, end; /* the keys outside are hidden from all its queries */
} query_strip;

static char *row_at(const query_strip *strip, int64_t row)
{
    return element_at(strip->call->scratch, row * strip->width, strip->attention->loops->size);
}

/* One head of an operand [O.., rows, h, columns]. If it has a row for each query, only the strip's
 * rows are given. */
static matrix head_of(const query_strip *strip, int index, int64_t head)
{
    operand operand = strip->call->step->operands[index];
    int last = --operand.shape.rank;
    int64_t offset = head * operand.strides[last - 1];
    operand.shape.dims[last - 1] = operand.shape.dims[last];
    operand.strides[last - 1] = operand.strides[last];
    matrix whole = operand_matrix(
        &operand, element_at(strip->call->data[index], offset, strip->attention->loops->size),
        strip->batch);
    return index == KEYS || index == VALUES
               ? whole
               : matrix_block(whole, strip->first, strip->count, 0, whole.columns);
}

/* Transposes `from` into the scratch, a query in each lane. Spare lanes repeat the last query, so
 * that they never make a hidden key look visible. */
static void load_lanes(const query_strip *strip, int64_t row, matrix from)
{
    const typed_loops *loops = strip->attention->loops;
    bool is_shared = from.row_stride == 0;
    matrix repeated = matrix_block(from, from.rows - 1, 1, 0, from.columns);
    for (int64_t i = 0; i < from.columns && (is_shared || from.rows < strip->width); i++)
        loops->splat(row_at(strip, row + i), matrix_block(repeated, 0, 1, i, 1).data, strip->width);
    if (!is_shared)
        matrix_copy(row_at(strip, row), strip->width, matrix_transposed(from));
}

static double largest_size(const query_strip *strip, matrix x)
{
    x = x.row_stride == 1 ? matrix_transposed(x) : x;
    return strip->attention->loops->attention->largest_size(
        x.data, (walk_axis){x.rows, {[FROM] = x.row_stride}},
        (walk_axis){x.columns, {[FROM] = x.column_stride}});
}

/* Whether the greatest of each run of mask elements is on the given side of `level`. */
static bool peaks_are(const query_strip *strip, int64_t key, walk_axis runs, walk_axis run,
                      bool above, double level)
{
    const combine_loops *max = strip->attention->loops->combine[SCALAR_MAX];
    double peaks[MAX_PANEL_WIDTH];
    max->start(peaks, runs.length);
    max->reduce(peaks, row_at(strip, strip->attention->mask_row + key), &runs, &run);
    for (int64_t i = 0; i < runs.length; i++) {
        double peak = element_real(step_dtype(strip->call->step), peaks, i);
        if (above ? !(peak > level) : !(peak <= level))
            return false;
    }
    return true;
}

static bool is_hidden(const query_strip *strip, int64_t key)
{
    return peaks_are(strip, key, (walk_axis){1}, (walk_axis){strip->width, {[FROM] = 1}}, false,
                     HIDDEN_SCORE);
}

static void load_mask(query_strip *strip, matrix mask)
{
    int64_t keys = strip->end = strip->attention->keys;
    strip->begin = 0;
    strip->is_masked =
        largest_size(strip, matrix_block(mask, 0, mask.row_stride ? mask.rows : 1, 0, keys)) != 0;
    if (!strip->is_masked)
        return;
    load_lanes(strip, strip->attention->mask_row, mask);
    /* A query that sees no key at all spreads its weight over the hidden ones. */
    if (!peaks_are(strip, 0, (walk_axis){strip->width, {[FROM] = 1}},
                   (walk_axis){keys, {[FROM] = strip->width}}, true, HIDDEN_SCORE / 2))
        return;
    while (is_hidden(strip, strip->begin))
        strip->begin++;
    while (is_hidden(strip, strip->end - 1))
        strip->end--;
}

/* Whether to skip the hidden keys. That changes nothing unless a score is vast, or one of their
 * values is not finite. */
static bool may_skip(const query_strip *strip, int64_t head)
{
    const attention *attention = strip->attention;
    if (strip->end - strip->begin == attention->keys)
        return false;
    double bound = largest_size(strip, head_of(strip, QUERIES, head)) *
                   largest_size(strip, head_of(strip, KEYS, head)) * (double)attention->key_depth *
                   fmax(fabs(strip->call->step->scale), 1);
    matrix values = head_of(strip, VALUES, head);
    return bound < -HIDDEN_SCORE / 8 &&
           isfinite(largest_size(strip, matrix_block(values, 0, strip->begin, 0, INT_MAX)) +
                    largest_size(strip, matrix_block(values, strip->end, INT_MAX, 0, INT_MAX)));
}

static void multiply(const query_strip *strip, matrix a, const char *panel, char *result,
                     bool accumulate)
{
    strip->attention->micro->multiply(&(panel_product){
        a, panel, {result, a.item, a.rows, strip->width, strip->width}, accumulate});
}

/* A softmax that is NaN counts as zeros, and zeros times the values are 0 unless those are NaN. */
static void clear_broken(const query_strip *strip, matrix values)
{
    weft_dtype dtype = step_dtype(strip->call->step);
    for (int64_t row = 0; row < values.columns; row++) {
        double nothing = 0 * largest_size(strip, matrix_block(values, 0, values.rows, row, 1));
        for (int64_t lane = 0; lane < strip->count; lane++)
            if (!(element_real(dtype, row_at(strip, TOTALS_ROW), lane) > 0))
                element_set_real(dtype, row_at(strip, strip->attention->sums_row + row), lane,
                                 nothing);
    }
}

/* Leaves the strip's results in the sums' rows. Returns whether any is not finite. */
static bool sum_values(const query_strip *strip, int64_t head, double shrink)
{
    const attention *attention = strip->attention;
    const step *step = strip->call->step;
    matrix keys = head_of(strip, KEYS, head), values = head_of(strip, VALUES, head);
    score_block block = {.scores = row_at(strip, SCORES_ROW),
                         .peaks = row_at(strip, PEAKS_ROW),
                         .totals = row_at(strip, TOTALS_ROW),
                         .sums = row_at(strip, attention->sums_row),
                         .width = strip->width,
                         .depth = values.columns,
                         .scale = step->scale,
                         .shrink = shrink,
                         .hides = step->hides,
                         .is_first = true};
    bool skips = may_skip(strip, head);
    for (int64_t key = skips ? strip->begin : 0, end = skips ? strip->end : keys.rows; key < end;
         key += block.keys, block.is_first = false) {
        block.keys = min_int(end - key, BLOCK_KEYS - key % BLOCK_KEYS);
        block.mask = strip->is_masked ? row_at(strip, attention->mask_row + key) : NULL;
        multiply(strip, matrix_block(keys, key, block.keys, 0, keys.columns),
                 row_at(strip, QUERIES_ROW), block.scores, false);
        attention->loops->attention->weigh(&block);
        multiply(strip, matrix_transposed(matrix_block(values, key, block.keys, 0, block.depth)),
                 block.scores, block.sums, !block.is_first);
    }
    return attention->loops->attention->conclude(&block);
}

static void attend(const query_strip *strip, int64_t head)
{
    const attention *attention = strip->attention;
    matrix values = head_of(strip, VALUES, head);
    load_lanes(strip, QUERIES_ROW, head_of(strip, QUERIES, head));
    if (sum_values(strip, head, 1)) {
        /* Until the end the weights add up to more than 1, so the sums of vast values overflow. */
        double shrink = scalbn(1, -1 - ilogb((double)attention->keys));
        if (!(largest_size(strip, values) < FLT_MAX * shrink))
            sum_values(strip, head, shrink);
        if (strip->call->step->clears_nan)
            clear_broken(strip, values);
    }
    matrix sums = {row_at(strip, attention->sums_row),
                   values.item,
                   strip->count,
                   values.columns,
                   1,
                   strip->width};
    matrix result = head_of(strip, 0, head);
    matrix_copy((char *)result.data, result.row_stride, sums);
}

weft_error *simd_attention(const kernel_call *call)
{
    const attention *attention = call->state;
    const weft_shape *shape = &call->step->operands[0].shape;
    bool has_mask = call->step->operand_count > MASK;
    bool heads_differ = has_mask && call->step->operands[MASK].strides[shape->rank - 2];
    query_strip strip = {attention, call, .end = attention->keys};
    for (; strip.batch < shape_span(shape, 0, shape->rank - 3); strip.batch++)
        for (strip.first = 0; strip.first < attention->queries; strip.first += strip.count) {
            strip.count = min_int(attention->micro->panel_width, attention->queries - strip.first);
            strip.width = whole_vectors(attention->micro, strip.count);
            for (int64_t head = 0; head < attention->heads; head++) {
                if (has_mask && (!head || heads_differ))
                    load_mask(&strip, head_of(&strip, MASK, head));
                attend(&strip, head);
            }
        }
    return NULL;
}

weft_error *simd_prepare_attention(const step *step, kernel_setup *setup, const level_loops *loops,
                                   vector_level level)
{
    int first = step->operands[0].shape.rank - 3;
    const int64_t *result = step->operands[0].shape.dims + first;
    const int64_t *keys = step->operands[KEYS].shape.dims + first;
    attention state = {.loops = loops_of(loops, step_dtype(step)),
                       .micro = microkernel_for(step_dtype(step), level),
                       .queries = result[0],
                       .heads = result[1],
                       .keys = keys[0],
                       .sums_row = QUERIES_ROW + keys[2],
                       .mask_row = QUERIES_ROW + keys[2] + result[2],
                       .key_depth = keys[2]};
    int64_t rows = state.mask_row + (step->operand_count > MASK ? state.keys : 0);
    setup->scratch_bytes = rows * state.micro->panel_width * state.loops->size;
    return kernel_keep_state(setup, &state, sizeof state);
}
