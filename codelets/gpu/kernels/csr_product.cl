/* An item for each element of a result that already holds the base. It adds its row's terms in
 * their order, and so gives the very bits that a core does. */
#define INDEX_AT(name, place)                                                                      \
    (p.has_wide_indices ? ELEMENTS(int64_t, name)[place] : (int64_t)ELEMENTS(int32_t, name)[place])

KERNEL(BUFFER(result), BUFFER(factor), BUFFER(values), BUFFER(columns), BUFFER(starts),
       PARAMETERS(csr_parameters))
{
    if (NUMBER >= p.count)
        return;
    uint32_t row = NUMBER;
    int32_t offset = peel(&row, p.width) * p.column_stride;
    int32_t end = (int32_t)(INDEX_AT(starts, row + 1) - p.first_entry);
    T sum = ELEMENTS(T, result)[NUMBER];
    for (int32_t entry = (int32_t)(INDEX_AT(starts, row) - p.first_entry); entry < end; entry++) {
        int32_t column = (int32_t)(INDEX_AT(columns, entry) - p.first_column);
        sum += ELEMENTS(T, values)[entry * p.value_stride] *
               ELEMENTS(T, factor)[column * p.row_stride + offset];
    }
    ELEMENTS(T, result)[NUMBER] = sum;
}
