/* Direct convolution. A block of positions gets a table of where its patches lie in x, and then
 * meets each panel of weights in turn. The panels follow each other in the order of their use, so
 * the next one comes from memory while this one is multiplied. */
#include <string.h>

#include "base/memory.h"
#include "codelets/cpu/conv/conv.h"

enum {
    CACHED_BYTES = 300 << 10, /* of weights that stay in the second-level cache */
    /* Positions in a block. With few of them memory is walked nearly in order, but weights that do
     * not stay in cache need more, to pay for fetching them. Every tile's height divides the unit.
     */
    FEW_ROWS = 48,
    MANY_ROWS = 120,
    ROW_UNIT = 24,
    BLOCK_TERMS = 512,
    FEW_CHANNELS = 32, /* below which a tap is too short a run */
    PACKED_TERMS = 64  /* that are transposed at once */
};

/* The scratch of a call. */
typedef struct patch_table {
    const float **sources; /* [segments, block_rows] */
    float *zeros;          /* one run of padding */
    float *edges;          /* room for the runs that are padding in part */
} patch_table;

static int64_t segment_length(const dense_conv *dense)
{
    return dense->segment_taps * dense->conv.inputs;
}

static size_t sources_bytes(const dense_conv *dense)
{
    return memory_round_up(dense->segments * dense->block_rows * sizeof(float *));
}

static bool has_few_weights(const dense_conv *dense)
{
    return direct_packed_bytes(dense) <= CACHED_BYTES;
}

size_t direct_plan(dense_conv *dense)
{
    const convolution *conv = &dense->conv;
    bool joins_taps =
        conv->groups == 1 && conv->window.dilation[ACROSS] == 1 && conv->inputs < FEW_CHANNELS;
    dense->segment_taps = joins_taps ? conv->window.size[ACROSS] : 1;
    dense->segments = conv->taps / dense->segment_taps;
    int64_t rows = has_few_weights(dense) ? FEW_ROWS : MANY_ROWS;
    dense->block_rows = even_block(conv->positions, rows, ROW_UNIT);
    int64_t floats = conv->groups * segment_length(dense);
    if (dense->segment_taps > 1)
        floats += dense->block_rows * conv->depth;
    return sources_bytes(dense) + floats * sizeof(float);
}

static int64_t group_floats(const dense_conv *dense)
{
    return dense->conv.depth * whole_vectors(dense->routines, dense->conv.outputs);
}

size_t direct_packed_bytes(const dense_conv *dense)
{
    return dense->conv.groups * group_floats(dense) * sizeof(float);
}

/* Whether each filter is dense with its channels first, as ONNX stores it. */
static bool has_taps_last(const convolution *conv, matrix first_tap)
{
    const int64_t *size = conv->window.size;
    return first_tap.row_stride == conv->taps &&
           (size[ACROSS] == 1 || conv->tap_strides[ACROSS] == 1) &&
           (size[DOWN] == 1 || conv->tap_strides[DOWN] == size[ACROSS]);
}

/* Transposes whole filters, which is fast, and then sorts the rows by tap. */
static void pack_taps_last(const convolution *conv, matrix filters, float *panel, int64_t width)
{
    float rows[PACKED_TERMS * WIDEST_PANEL];
    filters.rows = conv->depth;
    filters.row_stride = 1;
    for (int64_t term = 0, input = 0, tap = 0; term < conv->depth; term++) {
        if (term % PACKED_TERMS == 0)
            matrix_copy(rows, width, matrix_block(filters, term, PACKED_TERMS, 0, width));
        memcpy(panel + (tap * conv->inputs + input) * width, rows + term % PACKED_TERMS * width,
               filters.columns * sizeof(float));
        if (++tap == conv->taps) {
            tap = 0;
            input++;
        }
    }
}

void direct_pack(const dense_conv *dense, const operand *weights, const void *plain, float *panels)
{
    const convolution *conv = &dense->conv;
    for (int64_t group = 0; group < conv->groups; group++)
        for (int64_t column = 0; column < conv->outputs; column += dense->routines->panel_width) {
            int64_t width = dense_panel_width(dense, column);
            int64_t columns = min_int(width, conv->outputs - column);
            if (columns < width)
                memset(panels, 0, conv->depth * width * sizeof(float));
            for (int64_t tap = 0; tap < conv->taps; tap++) {
                matrix block = matrix_block(convolution_tap(conv, weights, plain, tap), 0,
                                            conv->inputs, group * conv->outputs + column, columns);
                if (conv->taps > 1 && has_taps_last(conv, block)) {
                    pack_taps_last(conv, block, panels, width);
                    break;
                }
                matrix_copy(panels + tap * conv->inputs * width, width, block);
            }
            panels += conv->depth * width;
        }
}

/* A run of taps from `place` on, which does not lie within its line of x. */
static const float *edge_run(const dense_conv *dense, patch_table *table, const float *line,
                             int64_t place)
{
    const convolution *conv = &dense->conv;
    int64_t begin = max_int(place, 0);
    int64_t end = min_int(place + dense->segment_taps, conv->places[ACROSS]);
    if (!line || begin >= end)
        return table->zeros;
    float *run = memset(table->edges, 0, segment_length(dense) * sizeof(float));
    memcpy(run + (begin - place) * conv->inputs, line + begin * conv->inputs,
           (end - begin) * conv->inputs * sizeof(float));
    table->edges += segment_length(dense);
    return run;
}

/* Lists the runs of `count` positions on one line, into the table's rows from `row` on. */
static void list_line(const dense_conv *dense, patch_table *table, const float *x,
                      const position *first, int64_t row, int64_t count)
{
    const convolution *conv = &dense->conv;
    int64_t channels = conv->groups * conv->inputs;
    int64_t stride = conv->window.stride[ACROSS];
    int64_t last_place = conv->places[ACROSS] - dense->segment_taps;
    const float **sources = table->sources + row;
    for (int64_t down = 0; down < conv->window.size[DOWN]; down++) {
        int64_t pixel = position_line(first, conv, 0, down);
        const float *line = pixel < 0 ? NULL : x + pixel * channels;
        for (int64_t tap = 0; tap < conv->window.size[ACROSS]; tap += dense->segment_taps) {
            int64_t place = position_place(first, conv, ACROSS, tap);
            for (int64_t i = 0; i < count; i++, place += stride)
                sources[i] = line && place >= 0 && place <= last_place
                                 ? line + place * channels
                                 : edge_run(dense, table, line, place);
            sources += dense->block_rows;
        }
    }
}

/* Lists the next `rows` positions, and moves past them. */
static void list_block(const dense_conv *dense, patch_table table, const float *x, position *next,
                       int64_t rows)
{
    for (int64_t row = 0, count = 0; row < rows; row += count) {
        count = min_int(rows - row, dense->conv.counts[ACROSS] - next->at[ACROSS]);
        list_line(dense, &table, x, next, row, count);
        next->at[ACROSS] += count - 1;
        position_advance(next, &dense->conv);
    }
}

/* What the products of a block fetch, each its share, for the blocks or the panels to come. */
typedef struct supply {
    lookahead weights;
    lookahead rows; /* empty unless the weights stay in cache */
} supply;

static lookahead next_share(supply *supply, const float *next_weights, int64_t count)
{
    if (!supply->rows.count) {
        bool wraps = next_weights == supply->weights.data + supply->weights.count;
        return (lookahead){wraps ? supply->weights.data : next_weights, count};
    }
    lookahead share = {supply->rows.data, supply->rows.count * count / supply->weights.count};
    supply->rows.data += share.count;
    return share;
}

/* The larger of what the block from `row` on reads of x and of the result. */
static lookahead rows_ahead(const dense_conv *dense, const float *x, target result, int64_t row)
{
    const convolution *conv = &dense->conv;
    if (!has_few_weights(dense) || row >= result.rows)
        return (lookahead){0};
    target block = target_block(result, row, dense->block_rows, 0, result.columns);
    int64_t channels = conv->groups * conv->inputs;
    if (convolution_is_pointwise(conv) && channels > block.columns)
        return (lookahead){x + row * channels, block.rows * channels};
    return (lookahead){(const float *)(block.residual ? block.residual : block.data),
                       block.rows * block.columns};
}

/* Takes a panel's terms a block at a time: several whole runs, or a part of one. The first block
 * adds the residual, whose memory it may overwrite. */
static void multiply_panel(const dense_conv *dense, patch_product whole, int64_t width,
                           supply *supply)
{
    int64_t length = even_block(whole.length, BLOCK_TERMS, 1);
    int64_t segments =
        length < whole.length ? 1 : even_block(whole.segments, BLOCK_TERMS / length, 1);
    patch_product part = whole;
    for (int64_t segment = 0; segment < whole.segments; segment += segments)
        for (int64_t term = 0; term < whole.length; term += length) {
            part.sources = whole.sources + segment * whole.pitch;
            part.offset = whole.offset + term;
            part.segments = min_int(segments, whole.segments - segment);
            part.length = min_int(length, whole.length - term);
            bool is_last = segment + segments >= whole.segments && term + length >= whole.length;
            part.result.bias = is_last ? whole.result.bias : NULL;
            part.result.relu = is_last && whole.result.relu;
            int64_t count = part.segments * part.length * width;
            part.ahead = next_share(supply, part.panel + count, count);
            dense->routines->multiply(&part);
            part.panel += count;
            part.result.residual = NULL;
            part.continues = true;
        }
}

void direct_run(const dense_conv *dense, const float *x, const float *panels, target result,
                void *scratch)
{
    const convolution *conv = &dense->conv;
    float *zeros = (float *)((char *)scratch + sources_bytes(dense));
    patch_table table = {scratch, zeros, zeros + conv->groups * segment_length(dense)};
    if (!convolution_is_pointwise(conv))
        memset(zeros, 0, (table.edges - zeros) * sizeof(float));
    position next = {0};
    for (int64_t row = 0; row < result.rows; row += dense->block_rows) {
        int64_t rows = min_int(dense->block_rows, result.rows - row);
        list_block(dense, table, x, &next, rows);
        supply supply = {{panels, conv->groups * group_floats(dense)},
                         rows_ahead(dense, x, result, row + rows)};
        patch_product product = {table.sources,   dense->block_rows,     0,
                                 dense->segments, segment_length(dense), panels};
        for (int64_t group = 0; group < conv->groups; group++, product.offset += conv->inputs)
            for (int64_t column = 0, width = 0; column < conv->outputs; column += width) {
                width = dense_panel_width(dense, column);
                product.result = target_block(result, row, rows, group * conv->outputs + column,
                                              min_int(width, conv->outputs - column));
                multiply_panel(dense, product, width, &supply);
                product.panel += conv->depth * width;
            }
    }
}
