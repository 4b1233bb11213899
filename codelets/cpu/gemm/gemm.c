/* weft's own matmul and convolution. The right operand is packed into panels, once if it is
 * constant; the left one is read where it lies, or gathered a block at a time. */
#include <string.h>

#include "base/memory.h"
#include "codelets/cpu/gemm/microkernel.h"
#include "codelets/cpu/lists.h"
#include "config.h"

/* A block of the left operand and two panels share the second-level cache. */
enum { BLOCK_ROWS = 24 * TILE_ROWS, BLOCK_DEPTH_BYTES = 2048, BLOCK_COLUMN_BYTES = 4096 };

typedef struct gemm {
    const tile_routines *tile;
    int64_t item;
    int64_t block_rows, block_depth;
    size_t left_bytes; /* at the start of the scratch; the panels follow unless they are packed */
    const void *packed;
} gemm;

/* What packs a step's weights. */
typedef struct packing {
    const step *step;
    const gemm *gemm;
} packing;

/* A matrix as panels that follow each other. Only the last can be narrower. */
typedef struct panels {
    char *data;
    int64_t rows, columns;
} panels;

static int64_t padded(const gemm *gemm, int64_t columns)
{
    return divide_up(columns, gemm->tile->lanes) * gemm->tile->lanes;
}

static size_t panels_bytes(const gemm *gemm, int64_t rows, int64_t columns)
{
    return rows * padded(gemm, columns) * gemm->item;
}

static int64_t panel_width(const gemm *gemm, panels b, int64_t column)
{
    return padded(gemm, min_int(gemm->tile->panel_width, b.columns - column));
}

static char *panel_at(const gemm *gemm, panels b, int64_t row, int64_t column)
{
    return b.data + (column * b.rows + row * panel_width(gemm, b, column)) * gemm->item;
}

static void pack_rows(const gemm *gemm, panels to, int64_t row, matrix from)
{
    for (int64_t column = 0; column < to.columns; column += gemm->tile->panel_width) {
        char *panel = panel_at(gemm, to, row, column);
        int64_t width = panel_width(gemm, to, column);
        if (column + width > to.columns)
            memset(panel, 0, from.rows * width * gemm->item);
        matrix_copy(panel, width, matrix_block(from, 0, from.rows, column, width));
    }
}

/* Takes the sum over `a.columns` rows of `b` from `row` on. `done` of the product's `depth` terms
 * are in the result already, and the epilogue waits for the last of them. */
static void multiply_block(const gemm *gemm, matrix a, panels b, int64_t row, target result,
                           int64_t done, int64_t depth)
{
    if (done + a.columns < depth)
        result = target_without_epilogue(result);
    int64_t width = gemm->tile->panel_width;
    panel_product product = {.a = a, .next = panel_at(gemm, b, row, 0), .accumulate = done > 0};
    for (int64_t column = 0; column < b.columns; column += width) {
        int64_t next_row = row + a.columns < b.rows ? row + a.columns : 0;
        product.panel = product.next;
        product.next = column + width < b.columns ? panel_at(gemm, b, row, column + width)
                                                  : panel_at(gemm, b, next_row, 0);
        product.result = target_block(result, 0, result.rows, column, width);
        gemm->tile->multiply(&product);
    }
}

static weft_error *gemm_new(const step *step, vector_level level, int64_t rows, int64_t depth,
                            gemm **made)
{
    gemm *gemm = *made = memory_zeroed(1, sizeof *gemm);
    if (!gemm)
        return error_no_memory();
    gemm->tile = tile_routines_for(step_dtype(step), level);
    gemm->item = (int64_t)weft_dtype_size(step_dtype(step));
    gemm->block_rows = even_block(rows, BLOCK_ROWS, TILE_ROWS);
    gemm->block_depth = even_block(depth, BLOCK_DEPTH_BYTES / gemm->item, 1);
    gemm->left_bytes = memory_round_up(gemm->block_rows * gemm->block_depth * gemm->item);
    return NULL;
}

/* Hands `gemm` to the set-up, or frees it. */
static weft_error *prepare_weights(const step *step, kernel_setup *setup, gemm *gemm,
                                   const char *name, size_t bytes, pack_function *fill)
{
    int64_t sizes[] = {gemm->tile->lanes, gemm->tile->panel_width};
    digest layout = digest_add(digest_of_text(name), sizes, sizeof sizes);
    setup->scratch_bytes = gemm->left_bytes;
    weft_error *error =
        weights_prepare(step, setup, layout, bytes, fill, &(packing){step, gemm}, &gemm->packed);
    if (error)
        memory_free(gemm);
    else
        setup->state = gemm;
    return error;
}

/* Matmul */

static weft_error *pack_matmul(const void *plain, void *packed, void *context)
{
    const packing *packing = context;
    matrix b = operand_matrix(&packing->step->operands[2], plain, 0);
    pack_rows(packing->gemm, (panels){packed, b.rows, b.columns}, 0, b);
    return NULL;
}

/* Panels follow each other, so those of some columns are a stretch of the whole matrix's. */
static weft_error *prepare_panels(const step *part, kernel_setup *setup, gemm *gemm)
{
    matrix b = operand_matrix(&part->operands[2], NULL, 0);
    const operand *whole = setup->whole_weights;
    int64_t first = setup->first_column, end = first + b.columns, width = gemm->tile->panel_width;
    setup->packs_whole =
        whole && first % width == 0 && (end % width == 0 || end == whole->shape.dims[1]);
    operand operands[] = {part->operands[0], part->operands[1],
                          setup->packs_whole ? *whole : part->operands[2]};
    step packed = {.primitive = PRIMITIVE_MATMUL, .operands = operands, .operand_count = 3};
    size_t bytes =
        panels_bytes(gemm, b.rows, setup->packs_whole ? whole->shape.dims[1] : b.columns);
    TRY(prepare_weights(&packed, setup, gemm, "panels", bytes, pack_matmul));
    if (setup->packs_whole)
        gemm->packed = (const char *)gemm->packed + panels_bytes(gemm, b.rows, first);
    return NULL;
}

static weft_error *prepare_matmul(const step *step, kernel_setup *setup, vector_level level)
{
    matrix a = operand_matrix(&step->operands[1], NULL, 0);
    matrix b = operand_matrix(&step->operands[2], NULL, 0);
    gemm *gemm = NULL;
    TRY(gemm_new(step, level, a.rows, a.columns, &gemm));
    if (a.column_stride == 1)
        gemm->left_bytes = 0;
    /* Padding would make a kept copy of a narrow matrix many times its size. */
    if (weights_are_packable(step) && 2 * b.columns >= gemm->tile->lanes)
        return prepare_panels(step, setup, gemm);
    int64_t columns = min_int(b.columns, BLOCK_COLUMN_BYTES / gemm->item);
    setup->scratch_bytes = gemm->left_bytes + panels_bytes(gemm, gemm->block_depth, columns);
    setup->state = gemm;
    return NULL;
}

/* A block of `a`. One whose terms lie far apart is copied, as they would evict each other. */
static matrix left_block(const gemm *gemm, matrix a, int64_t row, int64_t done, void *room)
{
    matrix block = matrix_block(a, row, gemm->block_rows, done, gemm->block_depth);
    if (block.column_stride == 1)
        return block;
    matrix_copy(room, block.rows, matrix_transposed(block));
    return matrix_transposed(dense_matrix(room, block.item, block.columns, block.rows));
}

static void multiply_packed(const gemm *gemm, matrix a, target result, char *scratch)
{
    panels b = {(char *)gemm->packed, a.columns, result.columns};
    for (int64_t row = 0; row < a.rows; row += gemm->block_rows) {
        target rows = target_block(result, row, gemm->block_rows, 0, result.columns);
        for (int64_t done = 0; done < b.rows; done += gemm->block_depth)
            multiply_block(gemm, left_block(gemm, a, row, done, scratch), b, done, rows, done,
                           b.rows);
    }
}

/* With few rows, the left operand stays in the cache, and each panel is used as soon as it is
 * packed. A left operand that has to be copied is better copied seldom. */
static int64_t block_columns(const gemm *gemm, matrix a)
{
    return a.column_stride == 1 && a.rows <= 2 * BLOCK_ROWS ? 2 * gemm->tile->panel_width
                                                            : BLOCK_COLUMN_BYTES / gemm->item;
}

static void multiply_plain(const gemm *gemm, matrix a, matrix b, target result, char *scratch)
{
    int64_t columns = block_columns(gemm, a);
    for (int64_t done = 0; done < b.rows; done += gemm->block_depth)
        for (int64_t column = 0; column < b.columns; column += columns) {
            matrix block = matrix_block(b, done, gemm->block_depth, column, columns);
            panels right = {scratch + gemm->left_bytes, block.rows, block.columns};
            pack_rows(gemm, right, 0, block);
            for (int64_t row = 0; row < a.rows; row += gemm->block_rows)
                multiply_block(gemm, left_block(gemm, a, row, done, scratch), right, 0,
                               target_block(result, row, gemm->block_rows, column, columns), done,
                               b.rows);
        }
}

static weft_error *run_matmul(const kernel_call *call)
{
    const gemm *gemm = call->state;
    const operand *operands = call->step->operands;
    target whole = call_target(call);
    for (int64_t batch = 0, row = 0; row < whole.rows; batch++) {
        matrix a = operand_matrix(&operands[1], call->data[1], batch);
        target result = target_block(whole, row, a.rows, 0, whole.columns);
        if (gemm->packed)
            multiply_packed(gemm, a, result, call->scratch);
        else
            multiply_plain(gemm, a, operand_matrix(&operands[2], call->data[2], batch), result,
                           call->scratch);
        row += a.rows;
    }
    return NULL;
}

/* Convolution */

static panels group_panels(const gemm *gemm, const convolution *conv, const void *all,
                           int64_t group)
{
    char *data = (char *)all + group * panels_bytes(gemm, conv->depth, conv->outputs);
    return (panels){data, conv->depth, conv->outputs};
}

static weft_error *pack_conv(const void *plain, void *packed, void *context)
{
    const packing *packing = context;
    convolution conv = convolution_of(packing->step);
    for (int64_t tap = 0; tap < conv.taps; tap++) {
        matrix weights = convolution_tap(&conv, &packing->step->operands[2], plain, tap);
        for (int64_t group = 0; group < conv.groups; group++)
            pack_rows(packing->gemm, group_panels(packing->gemm, &conv, packed, group),
                      tap * conv.inputs,
                      matrix_block(weights, 0, conv.inputs, group * conv.outputs, conv.outputs));
    }
    return NULL;
}

static weft_error *prepare_conv(const step *step, kernel_setup *setup, vector_level level)
{
    convolution conv = convolution_of(step);
    gemm *gemm = NULL;
    TRY(gemm_new(step, level, conv.positions, conv.depth, &gemm));
    return prepare_weights(step, setup, gemm, "panels by group",
                           conv.groups * panels_bytes(gemm, conv.depth, conv.outputs), pack_conv);
}

static weft_error *conv_weights(const kernel_call *call, pack_function *fill, const void **weights)
{
    const gemm *gemm = call->state;
    char *room = (char *)call->scratch + gemm->left_bytes;
    *weights = gemm->packed ? gemm->packed : room;
    return gemm->packed ? NULL : fill(call->data[2], room, &(packing){call->step, gemm});
}

static weft_error *run_conv(const kernel_call *call)
{
    const gemm *gemm = call->state;
    const void *weights = NULL;
    TRY(conv_weights(call, pack_conv, &weights));
    convolution conv = convolution_of(call->step);
    target whole = call_target(call);
    patch_block block = {.rows = gemm->block_rows, .columns = gemm->block_depth};
    for (block.row = 0; block.row < conv.positions; block.row += block.rows)
        for (block.group = 0; block.group < conv.groups; block.group++) {
            panels b = group_panels(gemm, &conv, weights, block.group);
            target result =
                target_block(whole, block.row, block.rows, block.group * b.columns, b.columns);
            for (block.column = 0; block.column < b.rows; block.column += block.columns) {
                matrix a = convolution_patches(&conv, call->data[1], block, call->scratch);
                multiply_block(gemm, a, b, block.column, result, block.column, b.rows);
            }
        }
    return NULL;
}

/* Depthwise convolution: the channels fill the vectors, so there is no product to form. */

static weft_error *pack_depthwise(const void *plain, void *packed, void *context)
{
    return convolution_pack_depthwise(plain, packed, (void *)((const packing *)context)->step);
}

static weft_error *prepare_depthwise(const step *step, kernel_setup *setup, vector_level level)
{
    convolution conv = convolution_of(step);
    gemm *gemm = NULL;
    TRY(gemm_new(step, level, 1, 1, &gemm));
    gemm->left_bytes = memory_round_up(2 * conv.taps * sizeof(char *));
    return prepare_weights(step, setup, gemm, "channels by tap",
                           conv.taps * conv.groups * conv.item, pack_depthwise);
}

/* Lists the channels of x and of the weights for each tap that is not padding, and counts them. */
static int64_t list_taps(const convolution *conv, const position *position, const char *x,
                         const char *weights, const char **inputs, const char **factors)
{
    const int64_t *size = conv->window.size;
    int64_t bytes = conv->groups * conv->item;
    int64_t count = 0;
    for (int64_t i = 0; i < size[0]; i++)
        for (int64_t j = 0; j < size[1]; j++, weights += size[2] * bytes) {
            int64_t line = position_line(position, conv, i, j);
            for (int64_t k = 0; line >= 0 && k < size[2]; k++) {
                int64_t place = position_place(position, conv, 2, k);
                if (place >= 0 && place < conv->places[2]) {
                    inputs[count] = x + (line + place) * bytes;
                    factors[count++] = weights + k * bytes;
                }
            }
        }
    return count;
}

static weft_error *run_depthwise(const kernel_call *call)
{
    const gemm *gemm = call->state;
    const void *weights = NULL;
    TRY(conv_weights(call, pack_depthwise, &weights));
    convolution conv = convolution_of(call->step);
    target whole = call_target(call);
    const char **inputs = (const char **)call->scratch;
    const char **factors = inputs + conv.taps;
    position position = {0};
    for (int64_t row = 0; row < whole.rows; row++) {
        int64_t count = list_taps(&conv, &position, call->data[1], weights, inputs, factors);
        target result = target_block(whole, row, 1, 0, whole.columns);
        gemm->tile->blend(&result, inputs, factors, count);
        position_advance(&position, &conv);
    }
    return NULL;
}

/* X(job, primitive, applicability test, ...) */
#define JOBS(X, ...)                                                                               \
    X(matmul, PRIMITIVE_MATMUL, NULL, __VA_ARGS__)                                                 \
    X(conv, PRIMITIVE_CONV, convolution_mixes_channels, __VA_ARGS__)                               \
    X(depthwise, PRIMITIVE_CONV, convolution_is_depthwise, __VA_ARGS__)
#ifdef HAVE_X86_64
#define ROWS(X) JOBS(X, VECTOR_BASELINE) JOBS(X, VECTOR_AVX2) JOBS(X, VECTOR_AVX512)
#else
#define ROWS(X) JOBS(X, VECTOR_BASELINE)
#endif

#define PREPARE(job, primitive, test, level)                                                       \
    static weft_error *prepare_##job##_##level(const step *step, kernel_setup *setup)              \
    {                                                                                              \
        return prepare_##job(step, setup, level);                                                  \
    }
#define ROW(job, primitive, test, level)                                                           \
    {primitive,                                                                                    \
     TILE_DTYPES,                                                                                  \
     DEVICE_CPU,                                                                                   \
     BACKEND_SIMD,                                                                                 \
     level,                                                                                        \
     .applies = (test),                                                                            \
     .prepare = prepare_##job##_##level,                                                           \
     .release = memory_free,                                                                       \
     .run = run_##job},

ROWS(PREPARE)
kernel_list gemm_kernels = {ROWS(ROW){0}};
