#include "codelets/cpu/gemm/microkernel.h"

#include <string.h>

#include "codelets/cpu/gemm/partial.h"

/* A narrow panel leaves registers for more rows. */
enum { MOST_REGISTER_ROWS = 8 };

/* Consecutive register blocks of one height. Each term of their sums prefetches the address
 * `ahead`, and moves it on by `pace` bytes. */
typedef struct block_run {
    int64_t row, end;
    int64_t terms; /* in each sum */
    uintptr_t ahead;
    int64_t pace;
} block_run;

typedef void block_routine(const panel_product *product, const block_run *run);

INLINE void prefetch_block(const char *corner, int64_t row_bytes, int rows, int bytes)
{
    UNROLLED (row, rows) {
        UNROLLED (line, (bytes + CACHE_LINE - 1) / CACHE_LINE)
            __builtin_prefetch(corner + line * CACHE_LINE);
        corner += row_bytes;
    }
}

/* `routines` has one for each height. The heights that are used differ by one row at most, since
 * a short block would leave the multipliers idle. */
INLINE void multiply_with(block_routine *const routines[], const panel_product *product)
{
    int64_t rows = product->result.rows;
    int64_t blocks = routines[MOST_REGISTER_ROWS] ? divide_up(rows, MOST_REGISTER_ROWS)
                                                  : divide_up(rows, REGISTER_ROWS);
    int64_t height = rows / blocks, taller = rows % blocks;
    int64_t terms = max_int(product->indirect.segments, 1) * product->a.columns;
    block_run run = {0, taller * (height + 1), terms, (uintptr_t)product->ahead.data};
    if (product->ahead.bytes)
        run.pace = min_int(divide_up(product->ahead.bytes, blocks * terms), CACHE_LINE);
    else
        run.ahead = (uintptr_t)product->panel; /* prefetching an unmapped address is slow */
    if (taller)
        routines[height + 1](product, &run);
    run = (block_run){run.end, rows, terms, run.ahead + taller * terms * run.pace, run.pace};
    routines[height](product, &run);
}

/* X(rows, vectors), for the register blocks that fit 16 vector registers, and those that fit 32 */
#define SHORT_BLOCKS(X, n) X(1, n) X(2, n) X(3, n) X(4, n) X(5, n) X(6, n)
#define TALL_BLOCKS(X, n) SHORT_BLOCKS(X, n) X(7, n) X(8, n)
#define BLOCKS_IN_16(X) TALL_BLOCKS(X, 1) SHORT_BLOCKS(X, 2)
#define BLOCKS_IN_32(X) TALL_BLOCKS(X, 1) TALL_BLOCKS(X, 2) SHORT_BLOCKS(X, 3) SHORT_BLOCKS(X, 4)

#define UNFUSED(a, b, sum) ((a) * (b) + (sum))

#define LEVELLED(name) name##_baseline
#define FUSED(suffix) UNFUSED
#define TARGET
#define WORDS four_words
#define PANEL_VECTORS 2
#define BLOCKS BLOCKS_IN_16
#include "codelets/cpu/gemm/microkernel_level.h"

#ifdef HAVE_X86_64
#define LEVELLED(name) name##_avx2
#define FUSED(suffix) _mm256_fmadd_##suffix
#define TARGET TARGET_AVX2
#define WORDS __m256
#define PANEL_VECTORS 2
#define BLOCKS BLOCKS_IN_16
#include "codelets/cpu/gemm/microkernel_level.h"

#define LEVELLED(name) name##_avx512
#define FUSED(suffix) _mm512_fmadd_##suffix
#define TARGET TARGET_AVX512
#define WORDS __m512
#define PANEL_VECTORS 4
#define BLOCKS BLOCKS_IN_32
#include "codelets/cpu/gemm/microkernel_level.h"
#endif

const microkernel *microkernel_for(weft_dtype dtype, vector_level level)
{
    static const microkernel *const *const levels[] = {
        microkernels_baseline,
#ifdef HAVE_X86_64
        microkernels_avx2,
        microkernels_avx512,
#endif
    };
    return levels[level][dtype];
}

void panels_pack(const microkernel *micro, void *panels, int64_t depth, int64_t row, matrix from)
{
    for (int64_t column = 0; column < from.columns; column += micro->panel_width) {
        int64_t width = panel_width_for(micro, from.columns - column);
        char *to = (char *)panels + (column * depth + row * width) * from.item;
        if (column + width > from.columns)
            memset(to, 0, from.rows * width * from.item);
        matrix_copy(to, width, matrix_block(from, 0, from.rows, column, width));
    }
}

int64_t panel_part_rows(const microkernel *micro, int64_t rows, int64_t cell_bytes)
{
    enum { UNIT = 16 }; /* which matrix_copy transposes fastest */
    int64_t most = max_int(PACKED_PART_BYTES / (micro->panel_width * cell_bytes), UNIT);
    return even_block(max_int(rows, 1), most, UNIT);
}

digest panels_layout(const microkernel *micro, const char *name)
{
    int64_t sizes[] = {micro->lanes, micro->panel_width};
    return digest_add(digest_of_text(name), sizes, sizeof sizes);
}
