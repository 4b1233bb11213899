/* Moving lines of T into the lanes of a batch's work, and back. Each loop is written once for both
 * directions, and a store scales what it moves. */

typedef T TYPED(unaligned) __attribute__((vector_size(sizeof(VECTOR)), aligned(sizeof(T))));

/* A strip and one group's work. These are copies, which no store to memory can change. */
typedef struct TYPED(move) {
    fft_strip strip;
    VECTOR *work;
    const int32_t *sources;
    T scale;
    bool stores;
} TYPED(move);

SPECIALISED VECTOR TYPED(result_at)(const TYPED(move) * move, int64_t j, int part)
{
    return move->work[move->sources[move->strip.first + j * move->strip.spacing] + part] *
           move->scale;
}

SPECIALISED VECTOR *TYPED(input_at)(const TYPED(move) * move, int64_t j)
{
    return move->work + move->strip.first + j * move->strip.spacing;
}

#define LOW_BLOCKS(lane, size) ((lane) & (size) ? LANES + (lane) - (size) : (lane))
#define HIGH_BLOCKS(lane, size) (((lane) & (size) ? LANES + (lane) : (lane) + (size)) % (2 * LANES))
#define ALTERNATE_LANES(lane, first) (2 * (lane) + (first))
#define INTERLEAVED(lane, first) ((first) + (lane) / 2 + (lane) % 2 * LANES)

/* Within each square of 2 size rows, exchanges the two blocks that are off the diagonal. */
#define EXCHANGE_BLOCKS(rows, size)                                                                \
    FOR_LANES (i)                                                                                  \
        if ((size) < LANES && !(i & (size))) {                                                     \
            VECTOR low = (rows)[i], high = (rows)[(i + (size)) % LANES];                           \
            (rows)[i] = SHUFFLE(low, high, LOW_BLOCKS, size);                                      \
            (rows)[(i + (size)) % LANES] = SHUFFLE(low, high, HIGH_BLOCKS, size);                  \
        }

SPECIALISED void TYPED(transpose)(VECTOR *rows){EXCHANGE_BLOCKS(rows, 1) EXCHANGE_BLOCKS(rows, 2)
                                                    EXCHANGE_BLOCKS(rows, 4)
                                                        EXCHANGE_BLOCKS(rows, 8)}

/* Moves elements j to j + LANES of lines that are contiguous. */
SPECIALISED void TYPED(move_square)(const TYPED(move) * move, T *const *lines, int64_t j)
{
    VECTOR rows[LANES];
    FOR_LANES (i)
        rows[i] = move->stores ? TYPED(result_at)(move, j + i, 0)
                               : *(const TYPED(unaligned) *)(lines[i] + j);
    TYPED(transpose)(rows);
    FOR_LANES (i)
        if (move->stores)
            *(TYPED(unaligned) *)(lines[i] + j) = rows[i];
        else
            *TYPED(input_at)(move, j + i) = rows[i];
}

/* Moves element j of lines that lie anywhere. */
SPECIALISED void TYPED(move_singly)(const TYPED(move) * move, T *const *lines, int64_t j)
{
#define ELEMENT_OF_LINE(lane, offset) lines[lane][offset]
    int64_t offset = j * move->strip.stride;
    if (!move->stores) {
        *TYPED(input_at)(move, j) = (VECTOR){LANE_LIST(ELEMENT_OF_LINE, offset)};
        return;
    }
    VECTOR result = TYPED(result_at)(move, j, 0);
    FOR_LANES (i)
        lines[i][offset] = result[i];
}

/* Moves one part of element j of lines that lie side by side, from `place` on. */
SPECIALISED void TYPED(move_across)(const TYPED(move) * move, T *place, int64_t j, int part)
{
    if (move->stores)
        *(TYPED(unaligned) *)place = TYPED(result_at)(move, j, part);
    else
        TYPED(input_at)(move, j)[part] = *(const TYPED(unaligned) *)place;
}

/* The same for both parts, where they alternate. */
SPECIALISED void TYPED(move_pairs)(const TYPED(move) * move, T *place, int64_t j)
{
    TYPED(unaligned) *memory = (TYPED(unaligned) *)place;
    if (move->stores) {
        VECTOR real = TYPED(result_at)(move, j, 0), imaginary = TYPED(result_at)(move, j, 1);
        memory[0] = SHUFFLE(real, imaginary, INTERLEAVED, 0);
        memory[1] = SHUFFLE(real, imaginary, INTERLEAVED, LANES / 2);
    } else {
        VECTOR low = memory[0], high = memory[1];
        TYPED(input_at)(move, j)[0] = SHUFFLE(low, high, ALTERNATE_LANES, 0);
        TYPED(input_at)(move, j)[1] = SHUFFLE(low, high, ALTERNATE_LANES, 1);
    }
}

/* `planes` is 2 if the parts lie apart, and `line_stride` is 2 if they alternate. */
SPECIALISED void TYPED(move_side_by_side)(TYPED(move) move, const fft_batch *batch, int planes,
                                          int64_t line_stride)
{
    enum { AHEAD = 8, LINE = 64 / sizeof(T) };
    VECTOR *work = move.work;
    T *real = move.strip.data, *imaginary = move.strip.imaginary;
    int64_t lines = batch->lines, vectors = batch->plan->vectors, stride = move.strip.stride;
    for (int64_t j = 0; j < move.strip.count; j++) {
        /* The processor does not look ahead from one page to the next. */
        for (int64_t i = 0; i < lines * line_stride && j + AHEAD < move.strip.count; i += LINE) {
            __builtin_prefetch(real + (j + AHEAD) * stride + i);
            if (planes == 2)
                __builtin_prefetch(imaginary + (j + AHEAD) * stride + i);
        }
        move.work = work;
        for (int64_t next = 0; next < lines; next += LANES, move.work += vectors) {
            int64_t offset = j * stride + min_int(next, lines - LANES) * line_stride;
            if (line_stride == 2)
                TYPED(move_pairs)(&move, real + offset, j);
            else
                TYPED(move_across)(&move, real + offset, j, 0);
            if (planes == 2)
                TYPED(move_across)(&move, imaginary + offset, j, 1);
        }
    }
}

SPECIALISED void TYPED(move_line_by_line)(TYPED(move) move, const fft_batch *batch)
{
    int64_t count = move.strip.count;
    for (int64_t next = 0; next < batch->lines; next += LANES, move.work += batch->plan->vectors) {
        int64_t first = max_int(min_int(next, batch->lines - LANES), 0);
        T *lines[LANES];
        FOR_LANES (i)
            lines[i] = (T *)move.strip.data +
                       min_int(first + i, batch->lines - 1) * move.strip.line_stride;
        int64_t j = 0;
        for (; move.strip.stride == 1 && j + LANES <= count; j += LANES)
            TYPED(move_square)(&move, lines, j);
        for (; j < count; j++)
            TYPED(move_singly)(&move, lines, j);
    }
}

SPECIALISED void TYPED(move_strip)(const fft_batch *batch, const fft_strip *strip, bool stores)
{
    TYPED(move) move = {*strip, batch->work, batch->plan->sources, (T)batch->plan->scale, stores};
    if (strip->imaginary && strip->line_stride == 2)
        TYPED(move_side_by_side)(move, batch, 1, 2);
    else if (strip->imaginary)
        TYPED(move_side_by_side)(move, batch, 2, 1);
    else if (strip->line_stride == 1 && batch->lines >= LANES)
        TYPED(move_side_by_side)(move, batch, 1, 1);
    else
        TYPED(move_line_by_line)(move, batch);
}

static void TYPED(load)(const fft_batch *batch, const fft_strip *strip)
{
    TYPED(move_strip)(batch, strip, false);
}

static void TYPED(store)(const fft_batch *batch, const fft_strip *strip)
{
    TYPED(move_strip)(batch, strip, true);
}
