/* A float32 product with constant weights, in two thirds of the multiplications.
 *
 * Winograd's identity, a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1, trades a multiplication
 * for two additions: the last two products are summed once for each row and for each column. Where
 * a processor's adders are separate from its multipliers, they would otherwise be idle. Pairing
 * two terms in three keeps both kinds busy.
 *
 * The identity adds elements of the two matrices, so it is accurate only if those are of one size.
 * So rows, columns and terms are first scaled by powers of two. Weights and rows that stay
 * uneven after that, or are not finite, are multiplied plainly.
 * A row's result depends on that row alone. */
#include <immintrin.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "codelets/cpu/lists.h"
#include "codelets/cpu/product.h"

#define TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma,popcnt")))
#define INLINE TARGET static inline __attribute__((always_inline))
#define UNROLLED(index, count) _Pragma("GCC unroll 8") for (int index = 0; index < (count); index++)

typedef __m512 vector;

/* Terms come in groups of three vectors: the first is paired with the second, and the third is
 * multiplied plainly, as are the terms after the last whole group. */
enum {
    LANES = 16,
    GROUP = 3 * LANES,
    HEIGHT = 8, /* of a tile of the result, which stays in registers */
    VECTORS = 2,
    WIDTH = VECTORS * LANES,
    /* A block of the left operand and two panels share the second-level cache. */
    BLOCK_DEPTH = 16 * GROUP,
    BLOCK_ROWS = 16 * HEIGHT
};

/* Packed weights are blocks of terms. A block has a scale for each term, and then its panels. */
typedef struct panel {
    vector scales[VECTORS];
    vector pairs[VECTORS]; /* the sums of b0 b1 */
    bool is_even;
    vector terms[][VECTORS];
} panel;

/* The scaled rows of one tile. */
typedef struct strip {
    float scales[HEIGHT];
    float pairs[HEIGHT];   /* the sums of a0 a1 */
    unsigned rows, uneven; /* a bit for each row that there is, and that cannot be paired */
    vector groups[][HEIGHT][3];
} strip;

INLINE __mmask16 first_lanes(int64_t count)
{
    return count >= LANES ? 0xFFFF : count > 0 ? (1U << count) - 1 : 0;
}

static size_t term_scales_bytes(int64_t depth)
{
    return divide_up(depth, GROUP) * GROUP * sizeof(float);
}

static size_t panel_bytes(int64_t depth)
{
    return sizeof(panel) + depth * VECTORS * sizeof(vector);
}

static size_t block_bytes(int64_t depth, int64_t columns)
{
    return term_scales_bytes(depth) + divide_up(columns, WIDTH) * panel_bytes(depth);
}

static size_t strip_bytes(int64_t depth)
{
    return sizeof(strip) + HEIGHT * term_scales_bytes(depth);
}

static panel *panel_at(const void *block, int64_t depth, int64_t column)
{
    return (panel *)((char *)block + block_bytes(depth, column));
}

bool paired_suits_processor(void)
{
    __builtin_cpu_init();
    return __builtin_cpu_is("amd");
}

static size_t paired_bytes(int64_t depth, int64_t columns)
{
    int64_t length = even_block(depth, BLOCK_DEPTH, GROUP);
    return depth / length * block_bytes(length, columns) +
           (depth % length ? block_bytes(depth % length, columns) : 0);
}

static size_t paired_scratch_bytes(int64_t rows, int64_t depth)
{
    return even_block(rows, BLOCK_ROWS, HEIGHT) / HEIGHT *
           strip_bytes(even_block(depth, BLOCK_DEPTH, GROUP));
}

/* Scaling */

static const float least_square = 0x1p-100F, greatest_square = 0x1p100F;

/* A power of two near the root of a mean square, within bounds that NaN is held to as well. */
INLINE vector size_of(vector mean_square)
{
    vector bounded = _mm512_min_ps(_mm512_max_ps(mean_square, _mm512_set1_ps(least_square)),
                                   _mm512_set1_ps(greatest_square));
    return _mm512_scalef_ps(_mm512_set1_ps(1), (_mm512_getexp_ps(bounded) + 1) * 0.5F);
}

INLINE bool is_extreme(float mean_square)
{
    return !(mean_square > least_square && mean_square < greatest_square);
}

INLINE __mmask16 nonzero(vector x)
{
    return _mm512_cmpneq_ps_mask(x, (vector){0});
}

INLINE __mmask16 at_least(vector x, float size)
{
    return _mm512_cmple_ps_mask(_mm512_set1_ps(size), _mm512_abs_ps(x));
}

/* Packing */

/* Brings each column to a size near 1. A column of zeros gets the scale 0, and so exact results. */
INLINE void scale_columns(panel *panel, int64_t depth)
{
    UNROLLED (i, VECTORS) {
        vector squares = {0};
        __mmask16 used = 0;
        for (int64_t term = 0; term < depth; term++) {
            squares += panel->terms[term][i] * panel->terms[term][i];
            used |= nonzero(panel->terms[term][i]);
        }
        vector size = size_of(squares / (float)depth), inverse = 1 / size;
        panel->scales[i] = _mm512_maskz_mul_ps(used, panel->scales[i], size);
        for (int64_t term = 0; term < depth; term++)
            panel->terms[term][i] *= inverse;
    }
}

/* Turns sums of squares into scales, which the left operand is multiplied by. A term that no
 * column uses gets 0. Signs alternate, or the pairs of a positive matrix would swamp the sums.
 * Returns how many terms are used, or 0 if a weight is vast or not finite. */
INLINE int64_t choose_term_scales(float *scales, int64_t depth, int64_t columns)
{
    int64_t used = 0;
    bool is_bounded = true;
    for (int64_t term = 0; term < depth; term++) {
        float mean_square = scales[term] / (float)columns;
        float size = size_of(_mm512_set1_ps(mean_square))[0];
        bool is_used = !signbit(scales[term]);
        scales[term] = !is_used ? 0 : term % GROUP < LANES && term % 2 ? -size : size;
        used += is_used;
        is_bounded &= size <= (float)depth && !isnan(mean_square);
    }
    return is_bounded ? used : 0;
}

/* A weight far smaller than those around it is lost in their rounding errors. Drawn from a normal
 * distribution, one in twenty is that small; a sparse or structured matrix has many more. */
INLINE bool is_even(const panel *panel, int64_t depth, int64_t used_terms)
{
    __mmask16 uneven = 0;
    UNROLLED (i, VECTORS) {
        vector fair = {0};
        for (int64_t term = 0; term < depth; term++)
            fair = _mm512_mask_add_ps(fair, at_least(panel->terms[term][i], 1.0F / 16), fair,
                                      _mm512_set1_ps(1));
        uneven |= nonzero(panel->scales[i]) &
                  _mm512_cmplt_ps_mask(fair, _mm512_set1_ps(0.7F * (float)used_terms));
    }
    return !uneven;
}

INLINE void finish_panel(panel *panel, const float *term_scales, int64_t depth, int64_t used_terms)
{
    for (int64_t term = 0; term < depth; term++)
        UNROLLED (i, VECTORS)
            panel->terms[term][i] *= term_scales[term] ? 1 / term_scales[term] : 0;
    scale_columns(panel, depth);
    panel->is_even = used_terms && is_even(panel, depth, used_terms);
    for (int64_t group = 0; group + GROUP <= depth; group += GROUP)
        for (int64_t term = group; term < group + LANES; term++)
            UNROLLED (i, VECTORS)
                panel->pairs[i] += panel->terms[term][i] * panel->terms[term + LANES][i];
}

/* Columns are scaled before the terms as well as after, so that a few large ones decide nothing. */
TARGET static void pack_block(void *block, matrix b)
{
    float *term_scales = memset(block, 0, term_scales_bytes(b.rows));
    for (int64_t term = 0; term < b.rows; term++)
        term_scales[term] = -0.0F; /* until a column uses it */
    for (int64_t column = 0; column < b.columns; column += WIDTH) {
        panel *panel = panel_at(block, b.rows, column);
        memset(panel, 0, column + WIDTH > b.columns ? panel_bytes(b.rows) : sizeof *panel);
        panel->scales[0] = panel->scales[1] = _mm512_set1_ps(1);
        matrix_copy(panel->terms, WIDTH, matrix_block(b, 0, b.rows, column, WIDTH));
        scale_columns(panel, b.rows);
        for (int64_t term = 0; term < b.rows; term++) {
            const vector *row = panel->terms[term];
            if (nonzero(row[0]) | nonzero(row[1]))
                term_scales[term] = fabsf(term_scales[term] +
                                          _mm512_reduce_add_ps(row[0] * row[0] + row[1] * row[1]));
        }
    }
    int64_t used_terms = choose_term_scales(term_scales, b.rows, b.columns);
    for (int64_t column = 0; column < b.columns; column += WIDTH)
        finish_panel(panel_at(block, b.rows, column), term_scales, b.rows, used_terms);
}

static void paired_pack(void *packed, matrix b)
{
    int64_t length = even_block(b.rows, BLOCK_DEPTH, GROUP);
    for (int64_t done = 0; done < b.rows; done += length)
        pack_block((char *)packed + done / length * block_bytes(length, b.columns),
                   matrix_block(b, done, length, 0, b.columns));
}

/* The left operand */

INLINE vector load_terms(matrix a, int64_t row, int64_t first)
{
    const float *line = (const float *)a.data + row * a.row_stride;
    if (a.column_stride == 1)
        return _mm512_maskz_loadu_ps(first_lanes(a.columns - first), line + first);
    float terms[LANES] = {0};
    for (int64_t i = 0; i < min_int(LANES, a.columns - first); i++)
        terms[i] = line[(first + i) * a.column_stride];
    return _mm512_loadu_ps(terms);
}

/* Returns whether the row has anything but zeros. */
INLINE bool copy_row(strip *strip, matrix a, int row, const vector *term_scales, float *mean_square)
{
    vector squares[3] = {0};
    __mmask16 used = 0;
    for (int64_t group = 0; group * GROUP < a.columns; group++)
        UNROLLED (i, 3) {
            vector terms = load_terms(a, row, group * GROUP + i * LANES) * *term_scales++;
            strip->groups[group][row][i] = terms;
            squares[i] += terms * terms;
            used |= nonzero(terms);
        }
    *mean_square = _mm512_reduce_add_ps(squares[0] + squares[1] + squares[2]) / (float)a.columns;
    return used;
}

TARGET static void fill_strip(strip *strip, matrix a, const vector *term_scales)
{
    int64_t groups = divide_up(a.columns, GROUP);
    memset(strip, 0, a.rows < HEIGHT ? strip_bytes(a.columns) : sizeof *strip);
    strip->rows = (1U << a.rows) - 1;
    float mean_squares[LANES] = {0};
    unsigned used = 0;
    for (int row = 0; row < a.rows; row++)
        used |= copy_row(strip, a, row, term_scales, &mean_squares[row]) << row;
    vector sizes = size_of(_mm512_loadu_ps(mean_squares)), inverses = 1 / sizes;
    for (int row = 0; row < a.rows; row++) {
        if (!(used >> row & 1))
            continue; /* its scale stays 0, which makes its results exact */
        vector pairs = {0};
        int fair = 0;
        for (int64_t group = 0; group < groups; group++) {
            vector *terms = strip->groups[group][row];
            UNROLLED (i, 3) {
                terms[i] *= inverses[row];
                fair += __builtin_popcount(at_least(terms[i], 1.0F / 64));
            }
            if ((group + 1) * GROUP <= a.columns)
                pairs += terms[0] * terms[1];
        }
        strip->scales[row] = sizes[row];
        strip->pairs[row] = _mm512_reduce_add_ps(pairs);
        /* Where a few terms dwarf the rest, a column that all but ignores them would suffer. */
        strip->uneven |= (is_extreme(mean_squares[row]) || 32 * fair < a.columns) << row;
    }
}

/* Multiplying */

typedef struct tile {
    const strip *strip;
    const panel *panel;
    int64_t depth;
    target result;
    bool accumulate;
    uintptr_t ahead; /* what to fetch meanwhile, and how much of it at each step */
    int64_t pace;
} tile;

INLINE void store_row(const tile *tile, const target *result, int row, const vector *sums)
{
    UNROLLED (i, VECTORS) {
        __mmask16 lanes = first_lanes(result->columns - i * LANES);
        int64_t place = row * result->row_stride + i * LANES;
        float *data = (float *)result->data + place;
        vector sum = sums[i] * tile->panel->scales[i] * tile->strip->scales[row];
        if (tile->accumulate)
            sum += _mm512_maskz_loadu_ps(lanes, data);
        if (result->bias)
            sum += _mm512_maskz_loadu_ps(lanes, (const float *)result->bias + i * LANES);
        if (result->residual)
            sum += _mm512_maskz_loadu_ps(lanes, (const float *)result->residual + place);
        if (result->relu)
            sum = _mm512_max_ps((vector){0}, sum); /* which keeps a NaN in this position */
        _mm512_mask_storeu_ps(data, lanes, sum);
    }
}

INLINE void prefetch_rows(const target *result, int height)
{
    UNROLLED (row, height)
        UNROLLED (i, VECTORS) {
            int64_t offset = (row * result->row_stride + i * LANES) * (int64_t)sizeof(float);
            __builtin_prefetch(result->data + offset, 1);
            if (result->residual)
                __builtin_prefetch(result->residual + offset);
        }
}

/* Returns how many terms it has taken. */
INLINE int64_t add_groups(const tile *tile, int height, vector sums[HEIGHT][VECTORS])
{
    UNROLLED (row, height)
        UNROLLED (i, VECTORS)
            sums[row][i] = -tile->panel->pairs[i] - tile->strip->pairs[row];
    int64_t groups = tile->depth / GROUP;
    uintptr_t ahead = tile->ahead;
    for (int64_t group = 0; group < groups; group++) {
        const float *a = (const float *)tile->strip->groups[group];
        const vector *b = tile->panel->terms[group * GROUP];
        for (int lane = 0; lane < LANES; lane++, a++, b += VECTORS, ahead += tile->pace) {
            __builtin_prefetch((const void *)ahead, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
            UNROLLED (row, height) {
                const float *terms = a + row * GROUP;
                UNROLLED (i, VECTORS)
                    sums[row][i] += (terms[0] + b[LANES * VECTORS + i]) * (terms[LANES] + b[i]);
                UNROLLED (i, VECTORS)
                    sums[row][i] += terms[2 * LANES] * b[2 * LANES * VECTORS + i];
            }
        }
    }
    return groups * GROUP;
}

/* Stores the rows that have a bit in `rows`. `height` is a constant, so the sums are registers. */
INLINE void multiply_rows(const tile *tile, int height, bool is_paired, unsigned rows)
{
    const target result = tile->result;
    vector sums[HEIGHT][VECTORS] = {0};
    prefetch_rows(&result, height);
    for (int64_t term = is_paired ? add_groups(tile, height, sums) : 0; term < tile->depth;) {
        const float *a = (const float *)tile->strip->groups[term / GROUP];
        for (int64_t end = min_int(term + GROUP, tile->depth); term < end; term++, a++)
            UNROLLED (row, height)
                UNROLLED (i, VECTORS)
                    sums[row][i] += a[row * GROUP] * tile->panel->terms[term][i];
    }
    UNROLLED (row, height)
        if (rows >> row & 1)
            store_row(tile, &result, row, sums[row]);
}

TARGET static void multiply_tile(const tile *tile, bool is_paired, unsigned rows)
{
    if (rows >> HEIGHT / 2)
        multiply_rows(tile, HEIGHT, is_paired, rows);
    else if (rows >> HEIGHT / 4)
        multiply_rows(tile, HEIGHT / 2, is_paired, rows);
    else if (rows)
        multiply_rows(tile, HEIGHT / 4, is_paired, rows);
}

static void multiply_block(matrix a, const void *block, target result, bool accumulate,
                           char *strips)
{
    int64_t count = divide_up(a.rows, HEIGHT), steps = max_int(a.columns / GROUP * LANES, 1);
    size_t bytes = strip_bytes(a.columns);
    for (int64_t i = 0; i < count; i++)
        fill_strip((strip *)(strips + i * bytes), matrix_block(a, i * HEIGHT, HEIGHT, 0, a.columns),
                   block);
    /* Between them, the tiles of one panel fetch the next. */
    int64_t pace = min_int(divide_up(panel_bytes(a.columns), count * steps), sizeof(vector));
    tile tile = {.depth = a.columns, .accumulate = accumulate, .pace = pace};
    for (int64_t column = 0; column < result.columns; column += WIDTH) {
        tile.panel = panel_at(block, a.columns, column);
        tile.ahead = (uintptr_t)tile.panel + panel_bytes(a.columns);
        for (int64_t i = 0; i < count; i++, tile.ahead += steps * pace) {
            tile.strip = (const strip *)(strips + i * bytes);
            tile.result = target_block(result, i * HEIGHT, HEIGHT, column, WIDTH);
            unsigned plain = tile.panel->is_even ? tile.strip->uneven : tile.strip->rows;
            multiply_tile(&tile, true, tile.strip->rows & ~plain);
            if (plain)
                multiply_tile(&tile, false, plain);
        }
    }
}

static void paired_multiply(matrix a, const void *packed, target result, void *scratch)
{
    int64_t rows = even_block(a.rows, BLOCK_ROWS, HEIGHT);
    int64_t length = even_block(a.columns, BLOCK_DEPTH, GROUP);
    for (int64_t row = 0; row < a.rows; row += rows)
        for (int64_t done = 0; done < a.columns; done += length) {
            target part = target_block(result, row, rows, 0, result.columns);
            multiply_block(matrix_block(a, row, rows, done, length),
                           (const char *)packed + done / length * block_bytes(length, part.columns),
                           done + length < a.columns ? target_without_epilogue(part) : part,
                           done > 0, scratch);
        }
}

/* The matmul kernel */

static bool matmul_applies(const step *step)
{
    matrix b = operand_matrix(&step->operands[2], NULL, 0);
    return weights_are_packable(step) && b.rows >= 2 * GROUP && b.columns >= 2 * WIDTH;
}

static weft_error *pack_matmul(const void *plain, void *packed, void *step)
{
    paired_pack(packed, operand_matrix(&((const struct step *)step)->operands[2], plain, 0));
    return NULL;
}

static weft_error *prepare_matmul(const step *step, kernel_setup *setup)
{
    matrix a = operand_matrix(&step->operands[1], NULL, 0);
    matrix b = operand_matrix(&step->operands[2], NULL, 0);
    setup->scratch_bytes = paired_scratch_bytes(a.rows, a.columns);
    return weights_prepare(step, setup, digest_of_text("paired"), paired_bytes(b.rows, b.columns),
                           pack_matmul, (void *)step, (const void **)&setup->state);
}

static weft_error *run_matmul(const kernel_call *call)
{
    target whole = call_target(call);
    for (int64_t batch = 0, row = 0; row < whole.rows; batch++) {
        matrix a = operand_matrix(&call->step->operands[1], call->data[1], batch);
        paired_multiply(a, call->state, target_block(whole, row, a.rows, 0, whole.columns),
                        call->scratch);
        row += a.rows;
    }
    return NULL;
}

kernel_list paired_kernels = {
    {PRIMITIVE_MATMUL, DTYPE_BIT(WEFT_FLOAT32), DEVICE_CPU, BACKEND_SIMD, VECTOR_AVX512,
     .applies = matmul_applies, .prepare = prepare_matmul, .run = run_matmul},
    {0},
};
