/* weft's own matrix product. The right operand is packed into panels, once if it is constant; the
 * left one is read where it lies, or copied a block at a time.
 *
 * This file cuts a matmul into blocks that fit the caches. In this folder, microkernel.h multiplies
 * those blocks, matrix.h has the views of operands that all products use, and partial.h the loads
 * and stores at the ends of rows. */
#include "base/memory.h"
#include "codelets/cpu/gemm/microkernel.h"
#include "codelets/cpu/lists.h"

/* A block of the left operand and two panels share the second-level cache. */
enum { BLOCK_ROWS = 24 * REGISTER_ROWS, BLOCK_COLUMN_BYTES = 4096 };

/* The state of a matmul, which memory_free releases. */
typedef struct gemm {
    const microkernel *micro;
    int64_t item;
    int64_t block_rows, block_depth;
    size_t left_bytes; /* at the start of the scratch; the panels follow unless they are packed */
    const void *packed;
} gemm;

/* A matrix as panels_pack lays it out. */
typedef struct panels {
    char *data;
    int64_t rows, columns;
} panels;

static size_t panels_bytes(const gemm *gemm, int64_t rows, int64_t columns)
{
    return rows * whole_vectors(gemm->micro, columns) * gemm->item;
}

static char *panel_at(const gemm *gemm, panels b, int64_t row, int64_t column)
{
    int64_t width = panel_width_for(gemm->micro, b.columns - column);
    return b.data + (column * b.rows + row * width) * gemm->item;
}

/* Multiplies `a` by the `a.columns` rows of `b` from `row` on. `done` of the product's `depth`
 * terms are in the result already, and the epilogue waits for the last of them. */
static void multiply_block(const gemm *gemm, matrix a, panels b, int64_t row, target result,
                           int64_t done, int64_t depth)
{
    if (done + a.columns < depth)
        result = target_without_epilogue(result);
    int64_t width = gemm->micro->panel_width;
    int64_t next_row = row + a.columns < b.rows ? row + a.columns : 0;
    panel_product product = {a, .accumulate = done > 0, .ahead.data = panel_at(gemm, b, row, 0)};
    for (int64_t column = 0; column < b.columns; column += width) {
        product.panel = product.ahead.data;
        product.result = target_block(result, 0, result.rows, column, width);
        product.ahead.data = column + width < b.columns ? panel_at(gemm, b, row, column + width)
                                                        : panel_at(gemm, b, next_row, 0);
        product.ahead.bytes = a.columns * panel_width_for(gemm->micro, b.columns - column) * a.item;
        gemm->micro->multiply(&product);
    }
}

/* A part is some rows of one panel. */
typedef struct matmul_packing {
    const gemm *gemm;
    const operand *weights;
    int64_t part_rows, panel_parts;
} matmul_packing;

static weft_error *pack_weights(const void *plain, void *packed, const void *context, int64_t part)
{
    const matmul_packing *packing = context;
    const microkernel *micro = packing->gemm->micro;
    matrix b = operand_matrix(packing->weights, plain, 0);
    int64_t row = part % packing->panel_parts * packing->part_rows;
    int64_t column = part / packing->panel_parts * micro->panel_width;
    panels_pack(micro, (char *)packed + panels_bytes(packing->gemm, b.rows, column), b.rows, row,
                matrix_block(b, row, packing->part_rows, column, micro->panel_width));
    return NULL;
}

/* Panels follow each other, so those of some columns are a stretch of the whole matrix's. */
static weft_error *prepare_panels(const step *part, kernel_setup *setup, gemm *gemm)
{
    matrix b = operand_matrix(&part->operands[2], NULL, 0);
    const operand *whole = setup->whole_weights;
    int64_t first = setup->first_column, end = first + b.columns, width = gemm->micro->panel_width;
    setup->packs_whole =
        whole && first % width == 0 && (end % width == 0 || end == whole->shape.dims[1]);
    operand operands[] = {part->operands[0], part->operands[1],
                          setup->packs_whole ? *whole : part->operands[2]};
    step packed = {.primitive = PRIMITIVE_MATMUL, .operands = operands, .operand_count = 3};
    int64_t columns = setup->packs_whole ? whole->shape.dims[1] : b.columns;
    int64_t part_rows = panel_part_rows(gemm->micro, b.rows, gemm->item);
    matmul_packing packing = {gemm, &operands[2], part_rows, divide_up(b.rows, part_rows)};
    packer packer = {pack_weights, &packing, packing.panel_parts * divide_up(columns, width)};
    TRY(weights_prepare(&packed, setup, panels_layout(gemm->micro, "panels"),
                        panels_bytes(gemm, b.rows, columns), packer, &gemm->packed));
    if (setup->packs_whole)
        gemm->packed = (const char *)gemm->packed + panels_bytes(gemm, b.rows, first);
    return NULL;
}

static weft_error *prepare(const step *step, kernel_setup *setup, vector_level level)
{
    matrix a = operand_matrix(&step->operands[1], NULL, 0);
    matrix b = operand_matrix(&step->operands[2], NULL, 0);
    gemm gemm = {microkernel_for(step_dtype(step), level), a.item,
                 even_block(a.rows, BLOCK_ROWS, REGISTER_ROWS),
                 even_block(a.columns, BLOCK_DEPTH_BYTES / a.item, 1)};
    if (a.column_stride != 1)
        gemm.left_bytes = memory_round_up(gemm.block_rows * gemm.block_depth * a.item);
    setup->scratch_bytes = gemm.left_bytes;
    /* The state is allocated before the packed weights. In the other order malloc leaves holes
     * between those, which add a tenth to the memory of a small transformer. */
    TRY(kernel_keep_state(setup, &gemm, sizeof gemm));
    /* Padding would make a kept copy of a narrow matrix many times its size. */
    if (!weights_are_packable(step) || 2 * b.columns < gemm.micro->lanes) {
        int64_t columns = min_int(b.columns, BLOCK_COLUMN_BYTES / a.item);
        setup->scratch_bytes += panels_bytes(&gemm, gemm.block_depth, columns);
        return NULL;
    }
    weft_error *error = prepare_panels(step, setup, setup->state);
    if (error) {
        memory_free(setup->state);
        setup->state = NULL;
    }
    return error;
}

/* A block of `a`. It is copied if its terms lie far apart, since they would evict each other. */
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

/* How many columns of the right operand to pack at once. With few rows, the left operand stays in
 * the cache, and each panel is used as soon as it is packed. A left operand that has to be copied
 * is better copied seldom. */
static int64_t block_columns(const gemm *gemm, matrix a)
{
    return a.column_stride == 1 && a.rows <= 2 * BLOCK_ROWS ? 2 * gemm->micro->panel_width
                                                            : BLOCK_COLUMN_BYTES / gemm->item;
}

static void multiply_plain(const gemm *gemm, matrix a, matrix b, target result, char *scratch)
{
    int64_t columns = block_columns(gemm, a);
    for (int64_t done = 0; done < b.rows; done += gemm->block_depth)
        for (int64_t column = 0; column < b.columns; column += columns) {
            matrix block = matrix_block(b, done, gemm->block_depth, column, columns);
            panels right = {scratch + gemm->left_bytes, block.rows, block.columns};
            panels_pack(gemm->micro, right.data, block.rows, 0, block);
            for (int64_t row = 0; row < a.rows; row += gemm->block_rows)
                multiply_block(gemm, left_block(gemm, a, row, done, scratch), right, 0,
                               target_block(result, row, gemm->block_rows, column, columns), done,
                               b.rows);
        }
}

static weft_error *run(const kernel_call *call)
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

EACH_LEVEL(PREPARE_AT_LEVEL, prepare)

#define ENTRY(level, ...)                                                                          \
    {PRIMITIVE_MATMUL,           MICROKERNEL_DTYPES,     DEVICE_CPU, BACKEND_SIMD, level,          \
     .prepare = prepare_##level, .release = memory_free, .run = run},
kernel_list gemm_kernels = {EACH_LEVEL(ENTRY){0}};
