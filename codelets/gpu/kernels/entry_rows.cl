/* An item for each entry, which bisects the starts for the last row that does not start after it. */
KERNEL(BUFFER(result), BUFFER(starts), PARAMETERS(entry_rows_parameters))
{
    if (NUMBER >= p.count)
        return;
    uint32_t low = 0, high = p.row_count;
    while (high - low > 1) {
        uint32_t middle = low + (high - low) / 2;
        bool is_after = ELEMENTS(T, starts)[middle] > p.first_entry + NUMBER;
        low = is_after ? low : middle;
        high = is_after ? middle : high;
    }
    ELEMENTS(T, result)[NUMBER] = (T)low;
}
