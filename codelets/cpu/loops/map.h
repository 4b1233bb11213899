/* The instructions of a map on type T: one loop for each scalar function, and for each cast. */

/* Defines a map_loop that gives a Result from a, of type First, and from b and c, of type T. */
#define DEFINE_MAP_LOOP(name, arity, Result, First, expression)                                    \
    static inline void name(void *result, const void *first, const void *second,                   \
                            const void *third, int64_t count, unsigned moving)                     \
    {                                                                                              \
        enum { CHUNK = VECTOR_BYTES / SCALAR_MIN(sizeof(Result), sizeof(First)) };                 \
        typedef Result result_type;                                                                \
        result_type *results = result;                                                             \
        const int64_t masks[] = {moving & 1 ? -1 : 0, moving & 2 ? -1 : 0, moving & 4 ? -1 : 0};   \
        for (int64_t i = 0; i < count; i += CHUNK) {                                               \
            const First *as = (const First *)first + (i & masks[0]);                               \
            const T *bs = (const T *)second + (i & masks[1]);                                      \
            const T *cs = (const T *)third + (i & masks[2]);                                       \
            FOR_LANES (lane, CHUNK) {                                                              \
                const First a = as[lane];                                                          \
                const T b = (arity) > 1 ? bs[lane] : 0;                                            \
                const T c = (arity) > 2 ? cs[lane] : 0;                                            \
                (void)a, (void)b, (void)c;                                                         \
                results[i + lane] = (result_type)(expression);                                     \
            }                                                                                      \
        }                                                                                          \
    }

#undef EXPRESSION
#ifdef T_IS_REAL
#define EXPRESSION(real, integer) real
#else
#define EXPRESSION(real, integer) integer
#endif

#define RESULT_SAME T
#define RESULT_BOOL uint8_t
#define DEFINE_FUNCTION(ID, name, arity, types, result, cost, real, integer, ...)                  \
    DEFINE_MAP_LOOP(TYPED(map_##ID), arity, RESULT_##result, T, EXPRESSION(real, integer))
/* The compiler drops the loops that the table does not name. */
#define FUNCTION_ENTRY(ID, name, arity, types, ...)                                                \
    [SCALAR_##ID] = DTYPES_##types & DTYPE_BIT(DTYPE) ? TYPED(map_##ID) : NULL,

SCALAR_FUNCTIONS(DEFINE_FUNCTION)
DEFINE_MAP_LOOP(TYPED(map_where), 3, T, uint8_t, a ? b : c)

#ifdef T_IS_REAL
#define DEFINE_PAIRS(FIRST, expression)                                                            \
    DEFINE_MAP_LOOP(TYPED(FIRST##_add), 3, T, T, (expression) + c)                                 \
    DEFINE_MAP_LOOP(TYPED(FIRST##_sub), 3, T, T, (expression)-c)                                   \
    DEFINE_MAP_LOOP(TYPED(FIRST##_mul), 3, T, T, (expression)*c)                                   \
    DEFINE_MAP_LOOP(TYPED(FIRST##_from), 3, T, T, c - (expression))
#define PAIR_ENTRIES(FIRST)                                                                        \
    {                                                                                              \
        TYPED(FIRST##_add), TYPED(FIRST##_sub), TYPED(FIRST##_mul), TYPED(FIRST##_from)            \
    }

DEFINE_PAIRS(add, a + b)
DEFINE_PAIRS(sub, a - b)
DEFINE_PAIRS(mul, (a * b))
#endif

#define CLAMPED(To, lowest, highest)                                                               \
    (a != a ? 0 : a <= (T)(lowest) ? (To)(lowest) : a >= (T)(highest) ? (To)(highest) : (To)a)
#define DEFINE_CAST(id, name, To, lowest, highest)                                                 \
    DEFINE_MAP_LOOP(TYPED(cast_##name##_from), 1, To, T,                                           \
                    (id) == WEFT_BOOL ? (To)(a != 0)                                               \
                    : DTYPE_BIT(id) & DTYPES_REAL                                                  \
                        ? (To)a                                                                    \
                        : EXPRESSION(CLAMPED(To, lowest, highest), (To)a))
#define CAST_ENTRY(id, name, To, lowest, highest) [id] = TYPED(cast_##name##_from),

ALL_DTYPES(DEFINE_CAST)

static void TYPED(splat)(void *to, const void *value, int64_t count)
{
    const T element = *(const T *)value;
    for (int64_t i = 0; i < count; i += LANES)
        FOR_LANES (lane, LANES)
            ((T *)to)[i + lane] = element;
}
