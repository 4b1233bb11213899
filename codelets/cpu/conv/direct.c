#include "codelets/cpu/conv/direct.h"

#include <string.h>

#include "base/memory.h"

enum {
    CACHED_BYTES = 300 << 10, /* of weights that stay in the second-level cache */
    /* Positions in a block. With few of them memory is walked nearly in order, but weights that do
     * not stay in cache need more, to pay for fetching them. The unit is a whole number of
     * register blocks of either full height. */
    FEW_ROWS = 48,
    MANY_ROWS = 120,
    ROW_UNIT = 24,
    FEW_CHANNELS = 32, /* below which one tap is too short a run, so a line of taps is joined */
    PACKED_TERMS = 64  /* the rows of a panel that are transposed at once */
};

/* The scratch of a call. */
typedef struct patch_table {
    const char **sources; /* [segments, block_rows] */
    char *zeros;          /* one run of padding */
    char *edges;          /* room for the runs that are padding in part */
} patch_table;

static int64_t segment_bytes(const dense_conv *dense)
{
    return dense->segment_taps * dense->conv.inputs * dense->conv.item;
}

static size_t sources_bytes(const dense_conv *dense)
{
    return memory_round_up(dense->segments * dense->block_rows * sizeof(char *));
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
    int64_t run = dense->segment_taps * conv->inputs, most = BLOCK_DEPTH_BYTES / conv->item;
    dense->block_terms = even_block(run, most, 1);
    dense->block_segments = run > most ? 1 : even_block(dense->segments, most / run, 1);
    int64_t runs = conv->groups + (dense->segment_taps > 1) * dense->block_rows * dense->segments;
    return sources_bytes(dense) + runs * segment_bytes(dense);
}

size_t direct_packed_bytes(const dense_conv *dense)
{
    const convolution *conv = &dense->conv;
    return conv->groups * conv->depth * whole_vectors(dense->micro, conv->outputs) * conv->item;
}

/* Whether each filter is dense with its channels first, as ONNX stores it. */
static bool has_taps_last(const convolution *conv, matrix first_tap)
{
    int64_t stride = 1;
    for (int axis = ACROSS; axis >= DEEP; stride *= conv->window.size[axis--])
        if (conv->window.size[axis] > 1 && conv->tap_strides[axis] != stride)
            return false;
    return conv->taps > 1 && first_tap.row_stride == conv->taps;
}

/* Packs some input channels of one panel, from `first` on: transposes whole filters, which is fast,
 * and then sorts the rows by tap. `filters` starts at that channel. */
static void pack_taps_last(const dense_conv *dense, matrix filters, int64_t first, char *panel)
{
    const convolution *conv = &dense->conv;
    int64_t row_bytes = whole_vectors(dense->micro, filters.columns) * conv->item;
    char rows[PACKED_TERMS * MAX_PANEL_WIDTH * sizeof(float)];
    filters.rows *= conv->taps;
    filters.row_stride = 1;
    for (int64_t term = 0, input = first, tap = 0; term < filters.rows; term++) {
        if (term % PACKED_TERMS == 0)
            panels_pack(dense->micro, rows, PACKED_TERMS, 0,
                        matrix_block(filters, term, PACKED_TERMS, 0, filters.columns));
        memcpy(panel + (tap * conv->inputs + input) * row_bytes,
               rows + term % PACKED_TERMS * row_bytes, row_bytes);
        if (++tap == conv->taps) {
            tap = 0;
            input++;
        }
    }
}

static int64_t part_inputs(const dense_conv *dense)
{
    return panel_part_rows(dense->micro, dense->conv.inputs, dense->conv.taps * dense->conv.item);
}

int64_t direct_part_count(const dense_conv *dense)
{
    const convolution *conv = &dense->conv;
    return conv->groups * divide_up(conv->outputs, dense->micro->panel_width) *
           divide_up(conv->inputs, part_inputs(dense));
}

void direct_pack(const dense_conv *dense, const operand *weights, const void *plain, void *panels,
                 int64_t part)
{
    const convolution *conv = &dense->conv;
    int64_t width = dense->micro->panel_width, inputs = part_inputs(dense);
    int64_t panel_parts = divide_up(conv->inputs, inputs), first = part % panel_parts * inputs;
    int64_t group_panels = divide_up(conv->outputs, width);
    int64_t group = part / panel_parts / group_panels;
    int64_t column = part / panel_parts % group_panels * width;
    int64_t before = group * whole_vectors(dense->micro, conv->outputs) + column;
    char *panel = (char *)panels + before * conv->depth * conv->item;
    for (int64_t tap = 0; tap < conv->taps; tap++) {
        matrix block =
            matrix_block(convolution_tap(conv, weights, plain, tap), first, inputs,
                         group * conv->outputs + column, min_int(width, conv->outputs - column));
        if (has_taps_last(conv, block)) {
            pack_taps_last(dense, block, first, panel);
            return;
        }
        panels_pack(dense->micro, panel, conv->depth, tap * conv->inputs + first, block);
    }
}

/* Gives the run of taps from `place` on, where some or all of them lie outside their line of x. */
static const char *edge_run(const dense_conv *dense, patch_table *table, const char *line,
                            int64_t place)
{
    const convolution *conv = &dense->conv;
    int64_t begin = max_int(place, 0);
    int64_t end = min_int(place + dense->segment_taps, conv->places[ACROSS]);
    if (!line || begin >= end)
        return table->zeros;
    int64_t tap_bytes = conv->inputs * conv->item;
    char *run = memset(table->edges, 0, segment_bytes(dense));
    memcpy(run + (begin - place) * tap_bytes, line + begin * tap_bytes, (end - begin) * tap_bytes);
    table->edges += segment_bytes(dense);
    return run;
}

/* Lists the runs of `count` positions on one line, into the table's rows from `row` on. */
static void list_line(const dense_conv *dense, patch_table *table, const char *x,
                      const position *first, int64_t row, int64_t count)
{
    const convolution *conv = &dense->conv;
    const int64_t *size = conv->window.size;
    int64_t pixel_bytes = conv->groups * conv->inputs * conv->item;
    int64_t stride = conv->window.stride[ACROSS];
    int64_t last_place = conv->places[ACROSS] - dense->segment_taps;
    const char **sources = table->sources + row;
    for (int64_t deep = 0; deep < size[DEEP]; deep++)
        for (int64_t down = 0; down < size[DOWN]; down++) {
            int64_t pixel = position_line(first, conv, deep, down);
            const char *line = pixel < 0 ? NULL : x + pixel * pixel_bytes;
            for (int64_t tap = 0; tap < size[ACROSS]; tap += dense->segment_taps) {
                int64_t place = position_place(first, conv, ACROSS, tap);
                for (int64_t i = 0; i < count; i++, place += stride)
                    sources[i] = line && place >= 0 && place <= last_place
                                     ? line + place * pixel_bytes
                                     : edge_run(dense, table, line, place);
                sources += dense->block_rows;
            }
        }
}

/* Lists the next `rows` positions, and moves past them. */
static void list_block(const dense_conv *dense, patch_table table, const char *x, position *next,
                       int64_t rows)
{
    for (int64_t row = 0, count = 0; row < rows; row += count) {
        count = min_int(rows - row, dense->conv.counts[ACROSS] - next->at[ACROSS]);
        list_line(dense, &table, x, next, row, count);
        next->at[ACROSS] += count - 1;
        position_advance(next, &dense->conv);
    }
}

/* What the products of a block prefetch, each its share: the next block's rows if the weights stay
 * in cache, and otherwise the weights that come next. */
typedef struct supply {
    lookahead weights; /* all of them */
    lookahead rows;    /* empty unless the weights stay in cache */
} supply;

/* The share of a product that uses `bytes` of the weights, up to `next_weights`. */
static lookahead next_share(supply *supply, const char *next_weights, int64_t bytes)
{
    if (!supply->rows.bytes) {
        bool wraps = next_weights == supply->weights.data + supply->weights.bytes;
        return (lookahead){wraps ? supply->weights.data : next_weights, bytes};
    }
    lookahead share = {supply->rows.data, supply->rows.bytes * bytes / supply->weights.bytes};
    supply->rows.data += share.bytes;
    return share;
}

/* The part of x or of the result, whichever is larger, that the block from `row` on will touch. */
static lookahead rows_ahead(const dense_conv *dense, const char *x, target result, int64_t row)
{
    const convolution *conv = &dense->conv;
    if (!has_few_weights(dense) || row >= result.rows)
        return (lookahead){0};
    target block = target_block(result, row, dense->block_rows, 0, result.columns);
    int64_t channels = conv->groups * conv->inputs;
    if (convolution_is_pointwise(conv) && channels > block.columns)
        return (lookahead){x + row * channels * conv->item, block.rows * channels * conv->item};
    return (lookahead){block.residual ? block.residual : block.data,
                       block.rows * block.columns * conv->item};
}

/* Takes a panel's terms a block at a time: several whole runs, or a part of one. The first block
 * adds the residual, whose memory it may overwrite. Returns the next panel. */
static const char *multiply_panel(const dense_conv *dense, const panel_product *whole,
                                  supply *supply)
{
    const indirection *all = &whole->indirect;
    int64_t run = whole->a.columns, length = dense->block_terms, segments = dense->block_segments;
    int64_t row_bytes = whole_vectors(dense->micro, whole->result.columns) * dense->conv.item;
    panel_product part = *whole;
    for (int64_t segment = 0; segment < all->segments; segment += segments)
        for (int64_t term = 0; term < run; term += length) {
            part.indirect = (indirection){all->sources + segment * all->pitch,
                                          min_int(segments, all->segments - segment), all->pitch,
                                          all->offset + term};
            part.a.columns = min_int(length, run - term);
            bool is_last = segment + segments >= all->segments && term + length >= run;
            part.result.bias = is_last ? whole->result.bias : NULL;
            part.result.relu = is_last && whole->result.relu;
            int64_t bytes = part.indirect.segments * part.a.columns * row_bytes;
            part.ahead = next_share(supply, part.panel + bytes, bytes);
            dense->micro->multiply(&part);
            part.panel += bytes;
            part.result.residual = NULL;
            part.accumulate = true;
        }
    return part.panel;
}

void direct_run(const dense_conv *dense, const void *x, const void *panels, target result,
                void *scratch)
{
    const convolution *conv = &dense->conv;
    int64_t width = dense->micro->panel_width;
    char *zeros = (char *)scratch + sources_bytes(dense);
    patch_table table = {scratch, zeros, zeros + conv->groups * segment_bytes(dense)};
    if (!convolution_is_pointwise(conv))
        memset(zeros, 0, table.edges - zeros);
    position next = {0};
    for (int64_t row = 0; row < result.rows; row += dense->block_rows) {
        int64_t rows = min_int(dense->block_rows, result.rows - row);
        list_block(dense, table, x, &next, rows);
        supply supply = {{panels, (int64_t)direct_packed_bytes(dense)},
                         rows_ahead(dense, x, result, row + rows)};
        panel_product product = {
            dense_matrix(NULL, conv->item, rows, dense->segment_taps * conv->inputs), panels,
            .indirect = {table.sources, dense->segments, dense->block_rows}};
        for (int64_t group = 0; group < conv->groups; group++)
            for (int64_t column = 0; column < conv->outputs; column += width) {
                product.indirect.offset = group * conv->inputs;
                product.result = target_block(result, row, rows, group * conv->outputs + column,
                                              min_int(width, conv->outputs - column));
                product.panel = multiply_panel(dense, &product, &supply);
            }
    }
}
