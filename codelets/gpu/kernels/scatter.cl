/* One item for each update, on a result that already holds the base.
 *
 * Replacing takes two launches: each update claims its target with its turn, and then the one with
 * the last turn writes. The other ways of combining commute, so they need only be atomic. */

#if ELEMENT_BYTES == 8
typedef uint64_t word;
#define COMPARE_AND_SWAP COMPARE_AND_SWAP_64
#else
typedef uint32_t word;
#define COMPARE_AND_SWAP COMPARE_AND_SWAP_32
#endif

enum { PER_WORD = sizeof(word) / sizeof(T) };

FUNCTION void combine_atomically(GLOBAL word *words, uint32_t target, int32_t how, T update)
{
    GLOBAL word *place = words + target / PER_WORD;
    word expected = *place;
    for (;;) {
        union {
            word whole;
            T elements[PER_WORD];
        } next;
        next.whole = expected;
        next.elements[target % PER_WORD] = combine(how, next.elements[target % PER_WORD], update);
        word found = COMPARE_AND_SWAP(place, expected, next.whole);
        if (found == expected)
            return;
        expected = found;
    }
}

KERNEL(BUFFER(result), BUFFER(index), BUFFER(updates), BUFFER(claims), BUFFER(report),
       PARAMETERS(scatter_parameters))
{
    if (NUMBER >= p.count)
        return;
    int32_t place = resolve(ELEMENTS(int64_t, index)[offset_of(&p.index, NUMBER)], p.index_length,
                            ELEMENTS(fault, report), p.tag);
    place -= p.first;
    if (place < 0 || place >= p.length)
        return;
    uint32_t row = NUMBER;
    uint32_t column = peel(&row, p.inner);
    uint32_t turn = peel(&row, p.turns);
    uint32_t target = (row * p.length + place) * p.inner.value + column;
    GLOBAL const T *update = ELEMENTS(T, updates) + offset_of(&p.updates, NUMBER);
    if (p.phase == SCATTER_COMBINE)
        combine_atomically(ELEMENTS(word, result), target, p.combine, *update);
    else if (p.phase == SCATTER_CLAIM)
        ATOMIC_MAX_32(ELEMENTS(uint32_t, claims) + target, turn);
    else if (ELEMENTS(uint32_t, claims)[target] == turn)
        ELEMENTS(T, result)[target] = *update;
}
