/* Part of level.h: patches times a panel, a tile of registers at a time. */

enum { MOST_ROWS = 8, LINE_BYTES = 64 };

typedef vector tile_sums[MOST_ROWS][PANEL_VECTORS];

/* The tiles of one height. `ahead` moves by `pace` bytes with each term. */
typedef struct tile_run {
    int64_t row, end;
    uintptr_t ahead;
    int64_t pace;
} tile_run;

INLINE void prefetch_tile(const float *corner, int64_t row_stride, int rows, int vectors)
{
    UNROLLED (row, rows)
        UNROLLED (line, (vectors * LANES + CACHE_LINE_FLOATS - 1) / CACHE_LINE_FLOATS)
            __builtin_prefetch(corner + row * row_stride + line * CACHE_LINE_FLOATS);
}

INLINE void add_tile(tile_sums sums, int rows, int vectors, const float *corner, int64_t row_stride,
                     part last)
{
    UNROLLED (row, rows)
        UNROLLED (i, vectors) {
            const float *from = corner + row * row_stride + i * LANES;
            sums[row][i] += i + 1 < vectors ? load(from) : load_part(from, last);
        }
}

INLINE void store_tile(const patch_product *product, int64_t corner, int rows, int vectors,
                       tile_sums sums)
{
    const target *result = &product->result;
    int64_t row_stride = result->row_stride;
    float *data = (float *)result->data + corner;
    part last = first_lanes(result->columns - (vectors - 1) * LANES);
    if (product->continues)
        add_tile(sums, rows, vectors, data, row_stride, last);
    if (result->bias)
        add_tile(sums, rows, vectors, (const float *)result->bias, 0, last);
    if (result->residual)
        add_tile(sums, rows, vectors, (const float *)result->residual + corner, row_stride, last);
    if (result->relu)
        UNROLLED (row, rows)
            UNROLLED (i, vectors)
                sums[row][i] = relu(sums[row][i]);
    UNROLLED (row, rows) {
        UNROLLED (i, vectors - 1)
            store(data + i * LANES, sums[row][i]);
        store_part(data + (vectors - 1) * LANES, last, sums[row][vectors - 1]);
        data += row_stride;
    }
}

INLINE void sum_tile(const patch_product *product, tile_run *run, int rows, int vectors,
                     tile_sums sums)
{
    const float *panel = product->panel;
    const float *const *sources = product->sources + run->row;
    for (int64_t segment = product->segments; segment > 0; segment--, sources += product->pitch) {
        int64_t term = product->offset;
        const float *end = panel + product->length * vectors * LANES;
        do {
            /* NOLINTNEXTLINE(performance-no-int-to-ptr): it may pass the end of the weights */
            __builtin_prefetch((const void *)run->ahead, 0, 2);
            run->ahead += run->pace;
            UNROLLED (row, rows) {
                vector factor = splat(sources[row][term]);
                UNROLLED (i, vectors)
                    sums[row][i] = multiply_add(factor, load(panel + i * LANES), sums[row][i]);
            }
            term++;
            panel += vectors * LANES;
        } while (panel != end);
    }
}

/* `rows` and `vectors` are constants, so that the sums are registers. */
INLINE void multiply_tiles(const patch_product *product, tile_run run, int rows, int vectors)
{
    const target *result = &product->result;
    for (; run.row < run.end; run.row += rows) {
        int64_t corner = run.row * result->row_stride;
        prefetch_tile((const float *)result->data + corner, result->row_stride, rows, vectors);
        if (result->residual && result->residual != result->data)
            prefetch_tile((const float *)result->residual + corner, result->row_stride, rows,
                          vectors);
        tile_sums sums;
        UNROLLED (row, rows)
            UNROLLED (i, vectors)
                sums[row][i] = splat(0);
        sum_tile(product, &run, rows, vectors, sums);
        store_tile(product, corner, rows, vectors, sums);
    }
}

/* X(rows, vectors), for the tiles that fit the registers */
#define SHORT_TILES(X, n) X(1, n) X(2, n) X(3, n) X(4, n) X(5, n) X(6, n)
#define TALL_TILES(X, n) SHORT_TILES(X, n) X(7, n) X(8, n)
#if PANEL_VECTORS == 4
#define TILES(X) TALL_TILES(X, 1) TALL_TILES(X, 2) SHORT_TILES(X, 3) SHORT_TILES(X, 4)
#else
#define TILES(X) TALL_TILES(X, 1) SHORT_TILES(X, 2)
#endif

#define DEFINE_TILE(rows, vectors)                                                                 \
    static void multiply_##rows##_by_##vectors(const patch_product *product, const tile_run *run)  \
    {                                                                                              \
        multiply_tiles(product, *run, rows, vectors);                                              \
    }
TILES(DEFINE_TILE)

/* Tiles differ by one row at most, since a short one would leave the multipliers idle. */
static void multiply(const patch_product *product)
{
#define LIST_TILE(rows, vectors) [vectors][rows] = multiply_##rows##_by_##vectors,
    static void (*const routines[PANEL_VECTORS + 1][MOST_ROWS + 1])(
        const patch_product *, const tile_run *) = {TILES(LIST_TILE)};
    int64_t rows = product->result.rows;
    int64_t vectors = divide_up(product->result.columns, LANES);
    int64_t tiles = routines[vectors][MOST_ROWS] ? divide_up(rows, MOST_ROWS) : divide_up(rows, 6);
    int64_t height = rows / tiles;
    int64_t taller = rows % tiles;
    int64_t terms = product->segments * product->length;
    int64_t pace = divide_up(product->ahead.count * (int64_t)sizeof(float), tiles * terms);
    tile_run run = {0, taller * (height + 1), (uintptr_t)product->ahead.data,
                    min_int(pace, LINE_BYTES)};
    if (taller)
        routines[vectors][height + 1](product, &run);
    run = (tile_run){run.end, rows, run.ahead + taller * terms * run.pace, run.pace};
    routines[vectors][height](product, &run);
}
