/* An item for each element of the result. An index out of range is reported, and gives 0. */
KERNEL(BUFFER(result), BUFFER(table), BUFFER(index), BUFFER(report), PARAMETERS(gather_parameters))
{
    if (NUMBER >= p.count)
        return;
    int32_t place = resolve(ELEMENTS(int64_t, index)[offset_of(&p.index, NUMBER)], p.length,
                            ELEMENTS(fault, report), p.tag);
    ELEMENTS(T, result)[NUMBER] =
        place < 0 ? 0 : ELEMENTS(T, table)[offset_of(&p.table, NUMBER) + place * p.stride];
}
