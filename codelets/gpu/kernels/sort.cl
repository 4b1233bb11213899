/* One pass of a merge sort on places. Each item finds by bisection how many of the neighbouring run
 * go before its own element, and so where that lands. The first pass has runs of one. */

FUNCTION bool is_below(T a, T b)
{
    return a == a && !(b <= a);
}

KERNEL(BUFFER(result), BUFFER(x), BUFFER(runs), PARAMETERS(sort_parameters))
{
    if (NUMBER >= p.count)
        return;
    uint32_t line = NUMBER, i = (uint32_t)peel(&line, p.length), start = NUMBER - i;
    GLOBAL const T *row = ELEMENTS(T, x) + offset_of(&p.rows, line);
    uint32_t place = p.run > 1 ? (uint32_t)ELEMENTS(int64_t, runs)[NUMBER] : i;
    uint32_t rivals = (i ^ p.run) & ~(p.run - 1), low = rivals, high = rivals + p.run;
    high = high < p.length.value ? high : p.length.value;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        uint32_t rival = p.run > 1 ? (uint32_t)ELEMENTS(int64_t, runs)[start + middle] : middle;
        T a = row[p.descends ? place : rival], b = row[p.descends ? rival : place];
        if (rival < place ? !is_below(b, a) : is_below(a, b))
            low = middle + 1;
        else
            high = middle;
    }
    ELEMENTS(int64_t, result)[start + (i & ~p.run) + low - rivals] = place;
}
