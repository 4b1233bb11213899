#include "codelets/gpu/catalogue.h"

#include <stdio.h>

#include "base/memory.h"
#include "codelets/gpu/parameters.h"
#include "codelets/gpu/source.h"

typedef struct visitor {
    source_target target;
    source_visitor *visit;
    void *context;
} visitor;

/* Visits one source and frees it. A NULL source means that memory ran out. */
static weft_error *show(const visitor *visitor, const char *stem, weft_dtype dtype, char *source)
{
    if (!source)
        return error_no_memory();
    char name[64];
    (void)snprintf(name, sizeof name, "%s_%s", stem, weft_dtype_name(dtype));
    weft_error *error = visitor->visit(name, source, visitor->context);
    memory_free(source);
    return error;
}

/* A map whose values all lead to its result, so that no compiler can drop one. */
typedef struct sampler {
    step step;
    operand operands[3];
    instruction program[4 * (SCALAR_COUNT + DTYPE_LIMIT)];
} sampler;

static int last_value(const sampler *map)
{
    return map->step.operand_count + map->step.instruction_count - 1;
}

static void append(sampler *map, scalar_id function, weft_dtype dtype, int second, int third)
{
    instruction next = {function, dtype, {last_value(map), second, third}};
    map->program[map->step.instruction_count++] = next;
}

static weft_error *show_map(const visitor *visitor, weft_dtype dtype)
{
    sampler map = {{PRIMITIVE_MAP, 1, COUNT_OF(map.operands), map.operands, map.program},
                   {{dtype}, {dtype}, {dtype}}};
    for (scalar_id function = 0; function < SCALAR_WHERE; function++) {
        const scalar_entry *entry = &scalar_table[function];
        int before = last_value(&map);
        if (!dtype_in(dtype, entry->types))
            continue;
        append(&map, function, entry->gives_bool ? WEFT_BOOL : dtype, 1, 2);
        if (entry->gives_bool)
            append(&map, SCALAR_WHERE, dtype, before, 1);
    }
    for (weft_dtype other = 0; (int)other < DTYPE_LIMIT; other++)
        if (dtype_in(other, DTYPES_ANY_OR_HALF)) {
            append(&map, SCALAR_CAST, other, 0, 0);
            append(&map, SCALAR_CAST, dtype, 0, 0);
        }
    return show(visitor, "map", dtype, source_of_map(visitor->target, &map.step));
}

/* The sum of one input and a choice between it and another. */
static weft_error *show_piecewise(const visitor *visitor, weft_dtype dtype)
{
    operand operands[] = {{dtype, .shape.rank = 3}, {dtype}, {dtype}};
    const instruction program[] = {{SCALAR_WHERE, dtype, {0, 2, 1}}, {SCALAR_ADD, dtype, {1, 3}}};
    step step = {PRIMITIVE_PIECEWISE, 1, COUNT_OF(operands), operands, program, COUNT_OF(program)};
    return show(visitor, "piecewise", dtype, source_of_map(visitor->target, &step));
}

weft_error *device_sources_visit(device_kind kind, source_visitor *visit, void *context)
{
    const visitor visitor = {{kind, FULL_GROUP_BITS, true}, visit, context};
    for (weft_dtype dtype = 0; (int)dtype < DTYPE_LIMIT; dtype++) {
        if (dtype_in(dtype, DTYPES_ANY))
            TRY(show_map(&visitor, dtype));
        if (dtype_in(dtype, DTYPES_REAL))
            TRY(show_piecewise(&visitor, dtype));
        for (program_id program = 0; program < PROGRAM_COUNT; program++)
            if (dtype_in(dtype, program_table[program].types))
                TRY(show(&visitor, program_table[program].name, dtype,
                         source_of_program(visitor.target, program, dtype, dtype)));
    }
    return NULL;
}
