/* One item for each update, on a result that already holds the base.
 *
 * Replacing takes two launches: each update claims its target with its turn, and then the one with
 * the last turn writes. The other ways of combining commute, so they need only be atomic. Where the
 * device has no atomics of that width, the item of a column's first turn takes all its turns. */

#define IS_ATOMIC (ELEMENT_BYTES < 8 || HAS_WIDE_ATOMICS)

#if IS_ATOMIC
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
    word expected = 0; /* a guess, since a plain read would race with the other items */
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
#endif

/* Applies the update with this number, as the phase says. */
FUNCTION void apply(const scatter_parameters *p, uint32_t number, GLOBAL T *result,
                    GLOBAL const int64_t *index, GLOBAL const T *updates, GLOBAL uint32_t *claims,
                    GLOBAL fault *report)
{
    int32_t place = resolve(index[offset_of(&p->index, number)], p->index_length, report, p->tag);
    place -= p->first;
    if (place < 0 || place >= p->length)
        return;
    uint32_t row = number;
    uint32_t column = peel(&row, p->inner);
    uint32_t turn = peel(&row, p->turns);
    uint32_t target = (row * p->length + place) * p->inner.value + column;
    T update = updates[offset_of(&p->updates, number)];
    if (p->phase == SCATTER_COMBINE)
#if IS_ATOMIC
        combine_atomically((GLOBAL word *)result, target, p->combine, update);
#else
        result[target] = combine(p->combine, result[target], update);
#endif
    else if (p->phase == SCATTER_CLAIM)
        ATOMIC_MAX_32(claims + target, turn);
    else if (claims[target] == turn)
        result[target] = update;
}

KERNEL(BUFFER(result), BUFFER(index), BUFFER(updates), BUFFER(claims), BUFFER(report),
       PARAMETERS(scatter_parameters))
{
    uint32_t turns = NUMBER < p.count;
    if (!IS_ATOMIC && p.phase == SCATTER_COMBINE)
        turns = turns && NUMBER / p.inner.value % p.turns.value == 0 ? p.turns.value : 0;
    for (uint32_t turn = 0; turn < turns; turn++)
        apply(&p, NUMBER + turn * p.inner.value, ELEMENTS(T, result), ELEMENTS(int64_t, index),
              ELEMENTS(T, updates), ELEMENTS(uint32_t, claims), ELEMENTS(fault, report));
}
