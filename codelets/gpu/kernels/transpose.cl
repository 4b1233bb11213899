/* A copy by way of a block in local memory, so that both its reads and its writes coalesce. Of
 * the groups that stand for one full one, the first takes the whole block. */
KERNEL(BUFFER(to), BUFFER(from), PARAMETERS(transpose_parameters))
{
    SHARED T block[TRANSPOSE_BLOCK][TRANSPOSE_BLOCK + 1]; /* the extra column staggers the banks */
    uint32_t matrix = GROUP / GROUP_SPLIT;
    int32_t left = peel(&matrix, p.column_blocks) * TRANSPOSE_BLOCK;
    int32_t top = peel(&matrix, p.row_blocks) * TRANSPOSE_BLOCK;
    int32_t rows = GROUP % GROUP_SPLIT ? 0 : p.rows - top;
    int32_t columns = p.columns - left;

    GLOBAL const T *source = ELEMENTS(T, from) + offset_of(&p.from, matrix);
    for (uint32_t i = ITEM; i < TRANSPOSE_BLOCK * TRANSPOSE_BLOCK; i += GROUP_SIZE) {
        int32_t fast = i % TRANSPOSE_BLOCK, slow = i / TRANSPOSE_BLOCK;
        if (fast < rows && slow < columns)
            block[fast][slow] = source[(top + fast) * p.from_row + (left + slow) * p.from_column];
    }
    BARRIER();

    GLOBAL T *target = ELEMENTS(T, to) + offset_of(&p.to, matrix);
    for (uint32_t i = ITEM; i < TRANSPOSE_BLOCK * TRANSPOSE_BLOCK; i += GROUP_SIZE) {
        int32_t fast = i % TRANSPOSE_BLOCK, slow = i / TRANSPOSE_BLOCK;
        if (slow < rows && fast < columns)
            target[(top + slow) * p.to_row + (left + fast) * p.to_column] = block[slow][fast];
    }
}
