#include "base/scalar.h"

enum { GIVES_SAME, GIVES_BOOL };

#define ENTRY(ID, name, arity, types, result, cost, real, integer, ...)                            \
    [SCALAR_##ID] = {#name, arity, DTYPES_##types, GIVES_##result, cost, {__VA_ARGS__}},

const scalar_entry scalar_table[SCALAR_COUNT] = {
    [SCALAR_WHERE] = {"where", 3, DTYPES_STORED, false, 1, {"0", "a", "1 - a"}},
    [SCALAR_CAST] = {"cast", 1, DTYPES_STORED, false, 1, {"1"}},
    SCALAR_FUNCTIONS(ENTRY)};
