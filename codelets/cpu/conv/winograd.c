#include "codelets/cpu/conv/winograd.h"

#include <string.h>

#include "codelets/cpu/conv/routines.h"

enum {
    TAPS = 9,
    SQUARE_POSITIONS = SQUARE_SIDE * SQUARE_SIDE,
    FEWEST_CHANNELS = 16,
    MOST_KEPT = 128 * 128, /* the pairs of input and output channels, for weights that are kept */
    BLOCK_SQUARES = 48,
    /* Input channels in a block: with kept weights, and with weights that are transformed for the
     * block, which share the cache with the sums. */
    KEPT_INPUTS = 128,
    MADE_INPUTS = 64
};

/* The scratch of a call. */
typedef struct winograd_scratch {
    float *zeros;
    spectrum patches; /* [blocks of inputs, points, squares, inputs of a block] */
    spectrum sums;    /* [points, squares, a panel's outputs] */
    spectrum weights; /* [points, inputs of a block, a panel's outputs] */
    float *direct;    /* [a square's positions, a panel's outputs] */
    size_t bytes;
} winograd_scratch;

static int64_t square_count(const convolution *conv)
{
    int64_t images = conv->positions / conv->counts[DOWN] / conv->counts[ACROSS];
    return images * divide_up(conv->counts[DOWN], SQUARE_SIDE) *
           divide_up(conv->counts[ACROSS], SQUARE_SIDE);
}

/* Points lie an odd number of cache lines apart, or they would all compete for one set. */
static int64_t point_pitch(int64_t floats)
{
    return (divide_up(floats, CACHE_LINE_FLOATS) | 1) * CACHE_LINE_FLOATS;
}

/* The scratch with its pitches and its size, and no memory yet. */
static winograd_scratch scratch_for(const dense_conv *dense)
{
    int64_t width = dense->micro->panel_width;
    int64_t squares = dense->block_squares, inputs = dense->block_inputs;
    winograd_scratch made = {.patches.pitch = point_pitch(squares * inputs),
                             .sums.pitch = point_pitch(squares * width),
                             .weights.pitch = point_pitch(inputs * width)};
    int64_t pitches = divide_up(dense->conv.inputs, inputs) * made.patches.pitch + made.sums.pitch +
                      made.weights.pitch;
    int64_t floats = SQUARE_POSITIONS * width + SPECTRUM_POINTS * pitches + dense->conv.inputs;
    made.bytes = floats * sizeof(float);
    return made;
}

static winograd_scratch scratch_in(const dense_conv *dense, char *scratch)
{
    winograd_scratch made = scratch_for(dense);
    made.direct = (float *)scratch;
    made.sums.data = made.direct + SQUARE_POSITIONS * dense->micro->panel_width;
    made.weights.data = made.sums.data + SPECTRUM_POINTS * made.sums.pitch;
    made.patches.data = made.weights.data + SPECTRUM_POINTS * made.weights.pitch;
    made.zeros = (float *)(scratch + made.bytes) - dense->conv.inputs;
    memset(made.zeros, 0, dense->conv.inputs * sizeof(float));
    return made;
}

static bool winograd_suits(const convolution *conv)
{
    for (int axis = DOWN; axis <= ACROSS; axis++)
        if (conv->window.size[axis] != 3 || conv->window.stride[axis] != 1 ||
            conv->window.dilation[axis] != 1)
            return false;
    return conv->groups == 1 && min_int(conv->inputs, conv->outputs) >= FEWEST_CHANNELS;
}

/* The share of the direct method's time that this one saves. Times are counted in multiplications
 * for each pair of an input and an output channel. */
static double saving_of(const convolution *conv, int64_t block_squares, bool keeps_weights)
{
    const double patch_time = 200, sums_time = 200, weights_time = 200;
    int64_t squares = square_count(conv);
    double square_time =
        SPECTRUM_POINTS + patch_time / (double)conv->outputs + sums_time / (double)conv->inputs;
    double time = (double)squares * square_time;
    if (!keeps_weights)
        time += (double)divide_up(squares, block_squares) * weights_time;
    return 1 - time / (TAPS * (double)conv->positions);
}

size_t winograd_packed_bytes(const dense_conv *dense)
{
    int64_t pairs = dense->conv.inputs * whole_vectors(dense->micro, dense->conv.outputs);
    return pairs <= MOST_KEPT ? SPECTRUM_POINTS * pairs * sizeof(float) : 0;
}

size_t winograd_plan(dense_conv *dense, bool has_constant_weights)
{
    const convolution *conv = &dense->conv;
    if (!dense->routines || !winograd_suits(conv))
        return 0;
    bool keeps_weights = has_constant_weights && winograd_packed_bytes(dense);
    int64_t squares = even_block(square_count(conv), BLOCK_SQUARES, 1);
    double saving = saving_of(conv, squares, keeps_weights);
    if (saving <= 0)
        return 0;
    dense->saving = saving;
    dense->block_squares = squares;
    dense->block_inputs =
        even_block(conv->inputs, keeps_weights ? KEPT_INPUTS : MADE_INPUTS, dense->micro->lanes);
    return scratch_for(dense).bytes;
}

/* The weights of some input channels for the outputs of one panel. */
typedef struct weight_block {
    int64_t input, inputs;
    int64_t column, width;
} weight_block;

/* Blocks go through the inputs, then on to the next panel, and at the end start again. */
static weight_block block_at(const dense_conv *dense, int64_t input, int64_t column)
{
    if (input >= dense->conv.inputs) {
        input = 0;
        column += dense->micro->panel_width;
    }
    if (column >= dense->conv.outputs)
        column = 0;
    return (weight_block){input, min_int(dense->block_inputs, dense->conv.inputs - input), column,
                          panel_width_for(dense->micro, dense->conv.outputs - column)};
}

static weight_block block_after(const dense_conv *dense, weight_block block)
{
    return block_at(dense, block.input + block.inputs, block.column);
}

static const float *block_tap(const dense_conv *dense, const float *panels, weight_block block,
                              int64_t tap)
{
    return panels + block.column * dense->conv.depth +
           (tap * dense->conv.inputs + block.input) * block.width;
}

static spectrum block_kept(const dense_conv *dense, const float *spectra, weight_block block)
{
    int64_t before = block.column * dense->conv.inputs + block.input * block.width;
    return (spectrum){(float *)spectra + SPECTRUM_POINTS * before, block.inputs * block.width};
}

static void block_transform(const dense_conv *dense, const float *panels, weight_block block,
                            spectrum to)
{
    dense->routines->transform_weights(to, block_tap(dense, panels, block, 0),
                                       dense->conv.inputs * block.width,
                                       block.inputs * block.width);
}

/* A part has one vector's number of inputs, so it lies within a block. */
int64_t winograd_part_count(const dense_conv *dense)
{
    return divide_up(dense->conv.outputs, dense->micro->panel_width) *
           divide_up(dense->conv.inputs, dense->micro->lanes);
}

void winograd_pack(const dense_conv *dense, const float *panels, float *spectra, int64_t part)
{
    int64_t lanes = dense->micro->lanes, panel_parts = divide_up(dense->conv.inputs, lanes);
    int64_t input = part % panel_parts * lanes, skipped = input % dense->block_inputs;
    weight_block block =
        block_at(dense, input - skipped, part / panel_parts * dense->micro->panel_width);
    spectrum to = block_kept(dense, spectra, block);
    to.data += skipped * block.width;
    block.input = input;
    block.inputs = min_int(lanes, dense->conv.inputs - input);
    block_transform(dense, panels, block, to);
}

/* Moves the position of a square's corner to that of the next. */
static void next_square(const convolution *conv, position *corner)
{
    for (int axis = ACROSS; axis >= DOWN; axis--) {
        corner->at[axis] += SQUARE_SIDE;
        if (corner->at[axis] < conv->counts[axis])
            return;
        corner->at[axis] = 0;
    }
    corner->image++;
}

static patch patch_at(const convolution *conv, const winograd_scratch *room, const float *x,
                      const position *corner)
{
    patch found;
    found.lines = min_int(conv->counts[DOWN] - corner->at[DOWN], SQUARE_SIDE);
    found.columns = min_int(conv->counts[ACROSS] - corner->at[ACROSS], SQUARE_SIDE);
    int64_t left = position_place(corner, conv, ACROSS, 0);
    for (int64_t down = 0, count = 0; down < PATCH_SIDE; down++) {
        int64_t line = position_line(corner, conv, 0, down);
        for (int64_t place = left; place < left + PATCH_SIDE; place++)
            found.pixels[count++] = line < 0 || place < 0 || place >= conv->places[ACROSS]
                                        ? room->zeros
                                        : x + (line + place) * conv->inputs;
    }
    return found;
}

static void transform_patch(const dense_conv *dense, const winograd_scratch *room, const float *x,
                            const position *corner, int64_t square)
{
    const convolution *conv = &dense->conv;
    patch patch = patch_at(conv, room, x, corner);
    spectrum to = room->patches;
    to.data += square * dense->block_inputs;
    for (int64_t input = 0; input < conv->inputs; input += dense->block_inputs) {
        dense->routines->transform_patch(to, &patch, input,
                                         min_int(dense->block_inputs, conv->inputs - input));
        to.data += SPECTRUM_POINTS * to.pitch;
    }
}

static lookahead floats_ahead(const float *first, int64_t count)
{
    return (lookahead){(const char *)first, count * (int64_t)sizeof(float)};
}

/* What to fetch during the product of one point: the next point, or a share of the next block. */
static lookahead weights_ahead(const dense_conv *dense, const float *panels, spectrum weights,
                               weight_block next, int64_t point)
{
    enum { SHARES = WINOGRAD_POINTS / TAPS };
    if (dense->spectra)
        return floats_ahead(weights.data + (point + 1) * weights.pitch, weights.pitch);
    if (point >= WINOGRAD_POINTS)
        return (lookahead){0};
    int64_t share = next.inputs * next.width / SHARES;
    return floats_ahead(block_tap(dense, panels, next, point / SHARES) + point % SHARES * share,
                        share);
}

static void multiply_block(const dense_conv *dense, const winograd_scratch *room,
                           const float *panels, weight_block block, int64_t squares)
{
    spectrum weights = room->weights;
    if (dense->spectra)
        weights = block_kept(dense, dense->spectra, block);
    else
        block_transform(dense, panels, block, weights);
    weight_block next = block_after(dense, block);
    int64_t first_point = block.input / dense->block_inputs * SPECTRUM_POINTS;
    panel_product product = {{NULL, sizeof(float), squares, block.inputs, dense->block_inputs, 1},
                             .result = {NULL, sizeof(float), squares, block.width, block.width},
                             .accumulate = block.input > 0};
    for (int64_t point = 0; point < SPECTRUM_POINTS; point++) {
        product.a.data = (char *)(room->patches.data + (first_point + point) * room->patches.pitch);
        product.panel = (char *)(weights.data + point * weights.pitch);
        product.result.data = (char *)(room->sums.data + point * room->sums.pitch);
        product.ahead = weights_ahead(dense, panels, weights, next, point);
        dense->micro->multiply(&product);
    }
}

/* Computes a square's sums for one panel by the direct method, tap by tap. */
static const float *sum_directly(const dense_conv *dense, const winograd_scratch *room,
                                 const float *panel, int64_t width, const patch *patch)
{
    const char *sources[SQUARE_POSITIONS];
    panel_product product = {
        dense_matrix(NULL, sizeof(float), SQUARE_POSITIONS, dense->conv.inputs),
        (const char *)panel,
        {(char *)room->direct, sizeof(float), SQUARE_POSITIONS, width, width},
        .indirect = {sources, 1}};
    for (int tap = 0; tap < TAPS; tap++) {
        for (int i = 0; i < SQUARE_POSITIONS; i++)
            sources[i] =
                (const char *)patch
                    ->pixels[(i / SQUARE_SIDE + tap / 3) * PATCH_SIDE + i % SQUARE_SIDE + tap % 3];
        dense->micro->multiply(&product);
        product.panel += product.a.columns * width * sizeof(float);
        product.accumulate = true;
    }
    return room->direct;
}

/* Transforms the sums of the squares from `corner` on back into `result`, which has only the
 * columns of `panel`. */
static void store_squares(const dense_conv *dense, const winograd_scratch *room, const float *x,
                          const float *panel, target result, position corner, int64_t squares)
{
    const int64_t *counts = dense->conv.counts;
    int64_t width = whole_vectors(dense->micro, result.columns);
    spectrum sums = room->sums;
    for (int64_t i = 0; i < squares; i++, next_square(&dense->conv, &corner), sums.data += width) {
        int64_t row =
            (corner.image * counts[DOWN] + corner.at[DOWN]) * counts[ACROSS] + corner.at[ACROSS];
        square square = {
            target_block(result, row, counts[ACROSS] - corner.at[ACROSS], 0, result.columns),
            min_int(counts[DOWN] - corner.at[DOWN], SQUARE_SIDE),
            counts[ACROSS] * result.row_stride};
        if (!dense->routines->sums_are_accurate(sums, width)) {
            patch patch = patch_at(&dense->conv, room, x, &corner);
            square.direct = sum_directly(dense, room, panel, width, &patch);
        }
        dense->routines->transform_sums(&square, sums);
    }
}

void winograd_run(const dense_conv *dense, const float *x, const float *panels, target result,
                  void *scratch)
{
    const convolution *conv = &dense->conv;
    winograd_scratch room = scratch_in(dense, scratch);
    position next = {0};
    for (int64_t left = square_count(conv); left > 0; left -= dense->block_squares) {
        int64_t squares = min_int(left, dense->block_squares);
        position first = next;
        for (int64_t i = 0; i < squares; i++, next_square(conv, &next))
            transform_patch(dense, &room, x, &next, i);
        for (int64_t column = 0; column < conv->outputs; column += dense->micro->panel_width) {
            for (int64_t input = 0; input < conv->inputs; input += dense->block_inputs)
                multiply_block(dense, &room, panels, block_at(dense, input, column), squares);
            target part = target_block(result, 0, result.rows, column, dense->micro->panel_width);
            store_squares(dense, &room, x, panels + column * conv->depth, part, first, squares);
        }
    }
}
