/* The loops that move elements of type T. */

/* Four elements, aligned as one is. */
typedef T TYPED(quad) __attribute__((vector_size(4 * sizeof(T)), aligned(sizeof(T)), may_alias));

/* Sets to[i * to_pitch + j] = from[j * from_pitch + i], for i and j below 4. */
SPECIALISED void TYPED(transpose_quads)(T *to, int64_t to_pitch, const T *from, int64_t from_pitch)
{
    typedef TYPED(quad) quad;
    quad a = *(const quad *)from;
    quad b = *(const quad *)(from + from_pitch);
    quad c = *(const quad *)(from + 2 * from_pitch);
    quad d = *(const quad *)(from + 3 * from_pitch);
    /* Two rounds of interleaving, each of which is one shuffle for every quad. */
    quad low_ac = {a[0], c[0], a[1], c[1]};
    quad low_bd = {b[0], d[0], b[1], d[1]};
    quad high_ac = {a[2], c[2], a[3], c[3]};
    quad high_bd = {b[2], d[2], b[3], d[3]};
    *(quad *)to = (quad){low_ac[0], low_bd[0], low_ac[1], low_bd[1]};
    *(quad *)(to + to_pitch) = (quad){low_ac[2], low_bd[2], low_ac[3], low_bd[3]};
    *(quad *)(to + 2 * to_pitch) = (quad){high_ac[0], high_bd[0], high_ac[1], high_bd[1]};
    *(quad *)(to + 3 * to_pitch) = (quad){high_ac[2], high_bd[2], high_ac[3], high_bd[3]};
}

/* Transposes a multiple of four rows and of four columns, in blocks that stay in the cache. */
static void TYPED(transpose)(T *to, int64_t to_pitch, const T *from, int64_t from_pitch,
                             int64_t rows, int64_t columns)
{
    enum { BLOCK = 32 };
    for (int64_t top = 0; top < rows; top += BLOCK)
        for (int64_t left = 0; left < columns; left += BLOCK)
            for (int64_t i = top; i < min_int(top + BLOCK, rows); i += 4)
                for (int64_t j = left; j < min_int(left + BLOCK, columns); j += 4) {
                    const T *corner = from + j * from_pitch + i;
                    TYPED(transpose_quads)(to + i * to_pitch + j, to_pitch, corner, from_pitch);
                }
}

static void TYPED(copy_singly)(T *to, const T *from, walk_axis rows, walk_axis columns)
{
    for (int64_t i = 0; i < rows.length; i++)
        for (int64_t j = 0; j < columns.length; j++)
            to[i * rows.strides[TO] + j * columns.strides[TO]] =
                from[i * rows.strides[FROM] + j * columns.strides[FROM]];
}

static void TYPED(copy_transposed)(T *to, const T *from, walk_axis rows, walk_axis columns)
{
    int64_t height = rows.length & -4;
    int64_t width = columns.length & -4;
    TYPED(transpose)(to, rows.strides[TO], from, columns.strides[FROM], height, width);
    walk_axis right = {columns.length - width, {1, columns.strides[FROM]}};
    if (right.length)
        TYPED(copy_singly)(to + width, from + width * columns.strides[FROM], rows, right);
    rows.length -= height;
    columns.length = width;
    if (rows.length)
        TYPED(copy_singly)(to + height * rows.strides[TO], from + height, rows, columns);
}

/* Turns three planes of colour into pixels of three channels. */
static void TYPED(interleave_three)(T *to, const T *from, int64_t from_pitch, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        to[3 * i] = from[i];
        to[3 * i + 1] = from[from_pitch + i];
        to[3 * i + 2] = from[2 * from_pitch + i];
    }
}

/* Takes one part of some complex numbers. */
static void TYPED(take_alternate)(T *to, const T *from, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        to[i] = from[2 * i];
}

/* Fills at least one vector's worth. The last vector overlaps the one before it. */
SPECIALISED void TYPED(fill_run)(T *to, T value, int64_t count)
{
    for (int64_t i = 0; i < count - LANES; i += LANES)
        FOR_LANES (lane, LANES)
            to[i + lane] = value;
    FOR_LANES (lane, LANES)
        to[count - LANES + lane] = value;
}

static void TYPED(copy)(void *target, const void *source, const walk_axis *rows,
                        const walk_axis *columns)
{
    enum { MEMCPY_BYTES = 16 };
    T *to = target;
    const T *from = source;
    int64_t count = columns->length;
    size_t bytes = (size_t)count * sizeof(T);
    bool dense = columns->strides[TO] == 1;
    if (dense && columns->strides[FROM] == 1 && bytes >= MEMCPY_BYTES) {
        for (int64_t i = 0; i < rows->length; i++)
            memcpy(to + i * rows->strides[TO], from + i * rows->strides[FROM], bytes);
    } else if (dense && columns->strides[FROM] == 0 && count >= LANES) {
        for (int64_t i = 0; i < rows->length; i++)
            TYPED(fill_run)(to + i * rows->strides[TO], from[i * rows->strides[FROM]], count);
    } else if (dense && columns->strides[FROM] == 2 && count > LANES) {
        for (int64_t i = 0; i < rows->length; i++) {
            const T *row = from + i * rows->strides[FROM];
            TYPED(take_alternate)(to + i * rows->strides[TO], row, count);
        }
    } else if (dense && rows->strides[FROM] == 1 && rows->length >= 4 && count >= 4) {
        TYPED(copy_transposed)(to, from, *rows, *columns);
    } else if (dense && rows->strides[FROM] == 1 && rows->strides[TO] == 3 && count == 3) {
        TYPED(interleave_three)(to, from, columns->strides[FROM], rows->length);
    } else {
        TYPED(copy_singly)(to, from, *rows, *columns);
    }
}

static int64_t TYPED(gather)(void *to, const void *from, const int64_t *index, const walk_axis *row,
                             const walk_axis *table)
{
    const walk_axis along = *row;
    const walk_axis indexed = *table;
    for (int64_t i = 0; i < along.length; i++) {
        int64_t place = index[i * along.strides[INDEX]];
        place += place < 0 ? indexed.length : 0;
        if ((uint64_t)place >= (uint64_t)indexed.length)
            return i;
        ((T *)to)[i] = ((const T *)from)[i * along.strides[FROM] + place * indexed.strides[FROM]];
    }
    return along.length;
}

/* Asks the cache for the start of the rows that a scatter will soon reach. The processor cannot
 * foresee where a row begins, but follows it from there. */
SPECIALISED void TYPED(prefetch_rows)(T *to, const T *from, const row_move *moves, int64_t left,
                                      int64_t length)
{
    enum { AHEAD = 8, LINE = 64 / sizeof(T), MOST_LINES = 4 };
    for (int64_t i = 0; left > AHEAD && i < min_int(length, (int64_t)MOST_LINES * LINE);
         i += LINE) {
        __builtin_prefetch(to + moves[AHEAD].to + i, 1);
        __builtin_prefetch(from + moves[AHEAD].from + i);
    }
}

static void TYPED(replace)(void *target, const void *source, const row_move *moves, int64_t count,
                           const walk_axis *row)
{
    T *to = target;
    const T *from = source;
    if (row->length == 1) {
        for (int64_t i = 0; i < count; i++)
            to[moves[i].to] = from[moves[i].from];
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        TYPED(prefetch_rows)(to, from, moves + i, count - i, row->length);
        TYPED(copy)(to + moves[i].to, from + moves[i].from, &(walk_axis){.length = 1}, row);
    }
}
