/* A copy by way of a block in local memory, so that both its reads and its writes coalesce. */
KERNEL(BUFFER(to), BUFFER(from), PARAMETERS(transpose_parameters))
{
    SHARED T block[TRANSPOSE_BLOCK][TRANSPOSE_BLOCK + 1]; /* the extra column staggers the banks */
    uint32_t matrix = GROUP;
    int32_t left = peel(&matrix, p.column_blocks) * TRANSPOSE_BLOCK;
    int32_t top = peel(&matrix, p.row_blocks) * TRANSPOSE_BLOCK;
    int32_t rows = p.rows - top;
    int32_t columns = p.columns - left;
    int32_t fast = ITEM % TRANSPOSE_BLOCK;

    GLOBAL const T *source = ELEMENTS(T, from) + offset_of(&p.from, matrix);
    for (int32_t slow = ITEM / TRANSPOSE_BLOCK; slow < TRANSPOSE_BLOCK && slow < columns;
         slow += GROUP_SIZE / TRANSPOSE_BLOCK)
        if (fast < rows)
            block[fast][slow] = source[(top + fast) * p.from_row + (left + slow) * p.from_column];
    BARRIER();

    GLOBAL T *target = ELEMENTS(T, to) + offset_of(&p.to, matrix);
    for (int32_t slow = ITEM / TRANSPOSE_BLOCK; slow < TRANSPOSE_BLOCK && slow < rows;
         slow += GROUP_SIZE / TRANSPOSE_BLOCK)
        if (fast < columns)
            target[(top + slow) * p.to_row + (left + fast) * p.to_column] = block[slow][fast];
}
