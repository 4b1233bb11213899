#include "codelets/gpu/source.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"

#define PROGRAM_ENTRY(ID, name, types, buffers, ...)                                               \
    {#name, DTYPES_##types, buffers, {__VA_ARGS__}},
const program_entry program_table[PROGRAM_COUNT] = {PROGRAMS(PROGRAM_ENTRY)};

/* The scalar table's expressions, with its macros expanded. */
#define QUOTED(...) #__VA_ARGS__
#define EXPRESSIONS(ID, name, arity, types, result, cost, real, integer, ...)                      \
    {QUOTED(real), QUOTED(integer)},
static const struct {
    const char *real, *integer;
} expressions[] = {SCALAR_FUNCTIONS(EXPRESSIONS)};

#define REAL_TYPE(id, name, T, lowest, highest) [id] = {#T, "-INFINITY", "INFINITY"},
#define INTEGER_TYPE(id, name, T, lowest, highest) [id] = {#T, QUOTED(lowest), QUOTED(highest)},
static const struct {
    const char *name, *lowest, *highest;
} types[DTYPE_LIMIT] = {[WEFT_BOOL] = {"uint8_t", "0", "1"},
                        [WEFT_FLOAT16] = {"uint16_t"},
                        [WEFT_BFLOAT16] = {"uint16_t"},
                        REAL_DTYPES(REAL_TYPE) INTEGER_DTYPES(INTEGER_TYPE)};

/* A growing text. After a failure it takes no more. */
typedef struct source_writer {
    char *text;
    size_t length, capacity;
    bool has_failed;
    dtype_set defined[SCALAR_COUNT]; /* the types for which each function has been written */
} source_writer;

PRINTF_LIKE(2) static void put(source_writer *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    out->has_failed |=
        length < 0 || !memory_reserve(&out->text, &out->capacity, out->length + length + 1, 1);
    if (out->has_failed)
        return;
    va_start(arguments, format);
    out->length += vsnprintf(out->text + out->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
}

static void put_file(source_writer *out, const char *name)
{
    for (const embedded_file *file = embedded_files; file->name; file++)
        if (!strcmp(file->name, name))
            put(out, "#line 1 \"%s\"\n%s#line 1 \"generated\"\n", name, file->text);
}

static void put_opening(source_writer *out, source_target target, dtype_set used)
{
    put(out, "#define GROUP_BITS %d\n#define HAS_WIDE_ATOMICS %d\n", target.group_bits,
        target.has_wide_atomics);
    put_file(out, target.kind == DEVICE_CUDA ? "prelude_cuda.cl" : "prelude_opencl.cl");
    put_file(out, "integers.cl");
    put_file(out, "parameters.h");
    put_file(out, "common.cl");
    if (used & DTYPES_HALF)
        put_file(out, "halves.cl");
}

static char *finished(source_writer *out)
{
    if (!out->has_failed)
        return out->text;
    memory_free(out->text);
    return NULL;
}

/* Device compilers cannot be told that signed integers wrap, so the functions that may overflow
 * work on unsigned ones. */
static const char *working_type(scalar_id function, weft_dtype dtype)
{
    bool wraps = function == SCALAR_ADD || function == SCALAR_SUB || function == SCALAR_MUL ||
                 function == SCALAR_NEG;
    if (!wraps || dtype_in(dtype, DTYPES_REAL))
        return "T";
    return weft_dtype_size(dtype) == sizeof(uint64_t) ? "uint64_t" : "uint32_t";
}

/* Defines an entry of the scalar table as a function with a name like add_float32. */
static void put_function(source_writer *out, scalar_id function, weft_dtype dtype)
{
    if (function >= COUNT_OF(expressions) || dtype_in(dtype, out->defined[function]))
        return;
    out->defined[function] |= DTYPE_BIT(dtype);
    const scalar_entry *entry = &scalar_table[function];
    const char *result = entry->gives_bool ? "uint8_t" : "T";
    put(out, "#define T %s\nFUNCTION %s %s_%s(", types[dtype].name, result, entry->name,
        weft_dtype_name(dtype));
    for (int i = 0; i < entry->arity; i++)
        put(out, "%s%s %c", i ? ", " : "", working_type(function, dtype), 'a' + i);
    /* A sum of bools is 0 or 1 as well. */
    scalar_id meaning = dtype == WEFT_BOOL && function == SCALAR_ADD ? SCALAR_OR : function;
    put(out, ") { return (%s)(%s); }\n#undef T\n", result,
        dtype_in(dtype, DTYPES_REAL) ? expressions[meaning].real : expressions[meaning].integer);
}

/* Defines what the kernel files may assume of their element type, T. */
static void put_type(source_writer *out, weft_dtype dtype)
{
    static const scalar_id combiners[] = {SCALAR_ADD, SCALAR_MUL, SCALAR_MIN, SCALAR_MAX};
    for (size_t i = 0; i < COUNT_OF(combiners); i++)
        put_function(out, combiners[i], dtype);
    put_function(out, SCALAR_RELU, dtype);
    put(out, "enum { COMBINE_ADD = %d, COMBINE_MUL = %d, COMBINE_MIN = %d, COMBINE_MAX = %d };\n",
        SCALAR_ADD, SCALAR_MUL, SCALAR_MIN, SCALAR_MAX);
    put(out, "typedef %s T;\n#define TYPED(name) name##_%s\n", types[dtype].name,
        weft_dtype_name(dtype));
    put(out, "#define IS_REAL %d\n#define ELEMENT_BYTES %zu\n", dtype_in(dtype, DTYPES_REAL),
        weft_dtype_size(dtype));
    put(out, "#define LOWEST ((T)%s)\n#define HIGHEST ((T)%s)\n", types[dtype].lowest,
        types[dtype].highest);
}

/* Defines a type in which elements are stored, and the macros that turn one into a T and back. */
static void put_storage(source_writer *out, const char *type, weft_dtype dtype)
{
    const char *name = weft_dtype_name(dtype);
    put(out, "typedef %s %s;\n", types[dtype].name, type);
    if (dtype_in(dtype, DTYPES_HALF))
        put(out, "#define FROM_%s widen_%s\n#define TO_%s narrow_%s\n", type, name, type, name);
    else
        put(out, "#define FROM_%s(x) (x)\n#define TO_%s(x) (x)\n", type, type);
}

char *source_of_program(source_target target, program_id program, weft_dtype dtype,
                        weft_dtype result)
{
    const program_entry *entry = &program_table[program];
    source_writer out = {0};
    put_opening(&out, target, DTYPE_BIT(dtype) | DTYPE_BIT(result));
    put_type(&out, weft_dtype_wide(dtype));
    put_storage(&out, "S", dtype);
    put_storage(&out, "R", result);
    for (size_t i = 0; i < COUNT_OF(entry->files) && entry->files[i]; i++)
        put_file(&out, entry->files[i]);
    return finished(&out);
}

/* `value` is an expression that can be repeated. */
static void put_wide_cast(source_writer *out, weft_dtype to, weft_dtype from, const char *value)
{
    const char *lowest = types[to].lowest;
    const char *highest = types[to].highest;
    if (to == WEFT_BOOL) {
        put(out, "%s != 0", value);
        return;
    }
    if (dtype_in(from, DTYPES_REAL) && dtype_in(to, DTYPES_INTEGER)) {
        put(out, "%s != %s ? 0 : ", value, value);
        put(out, "%s <= (%s)%s ? %s : ", value, types[from].name, lowest, lowest);
        put(out, "%s >= (%s)%s ? %s : ", value, types[from].name, highest, highest);
    }
    put(out, "(%s)%s", types[to].name, value);
}

static void put_cast(source_writer *out, weft_dtype to, weft_dtype from, int number)
{
    char value[32];
    if (dtype_in(from, DTYPES_HALF))
        (void)snprintf(value, sizeof value, "widen_%s(v%d)", weft_dtype_name(from), number);
    else
        (void)snprintf(value, sizeof value, "v%d", number);
    from = weft_dtype_wide(from);
    if (to != WEFT_FLOAT16 && to != WEFT_BFLOAT16) {
        put_wide_cast(out, to, from, value);
        return;
    }
    const char *to_float = from == WEFT_FLOAT32 || weft_dtype_size(from) < sizeof(float) ? "(float)"
                           : from == WEFT_FLOAT64          ? "odd_of_float64"
                           : dtype_in(from, DTYPES_SIGNED) ? "odd_of_int64"
                                                           : "odd_of_uint64";
    put(out, "narrow_%s(%s(%s))", weft_dtype_name(to), to_float, value);
}

static void put_expression(source_writer *out, const step *step, int value)
{
    const instruction *instruction = &step->program[value - step->operand_count];
    const int *arguments = instruction->arguments;
    const scalar_entry *entry = &scalar_table[instruction->function];
    weft_dtype dtype = step_value_dtype(step, arguments[0]);
    if (instruction_is_choice(instruction)) {
        put(out, "inside%d ? v%d : v%d", value, arguments[1], arguments[2]);
    } else if (instruction->function == SCALAR_WHERE) {
        put(out, "v%d ? v%d : v%d", arguments[0], arguments[1], arguments[2]);
    } else if (instruction->function == SCALAR_CAST) {
        put_cast(out, instruction->dtype, dtype, arguments[0]);
    } else {
        put(out, "%s_%s(", entry->name, weft_dtype_name(dtype));
        for (int i = 0; i < entry->arity; i++)
            put(out, "v%d%s", arguments[i], i + 1 < entry->arity ? ", " : ")");
    }
}

/* Finds which patches hold the element, and from that which values it needs. An input that it does
 * not need may have no element there. */
static void put_choices(source_writer *out, const step *step)
{
    int rank = step->operands[0].shape.rank, word = (step->operand_count - 1) * (1 + rank);
    int last = step->operand_count + step->instruction_count - 1;
    put(out, "    uint32_t place[RANK];\n    find_place(&p, NUMBER, place);\n");
    for (int value = 1; value <= last; value++) {
        put(out, "    bool needs%d = %d;\n", value, value == last);
        if (value < step->operand_count ||
            !instruction_is_choice(&step->program[value - step->operand_count]))
            continue;
        put(out, "    bool inside%d = is_inside(&p, %d, place);\n", value, word);
        word += 2 * rank;
    }
    for (int value = last; value >= step->operand_count; value--) {
        const instruction *instruction = &step->program[value - step->operand_count];
        const int *arguments = instruction->arguments;
        if (instruction_is_choice(instruction)) {
            put(out, "    needs%d |= needs%d & inside%d;\n", arguments[1], value, value);
            put(out, "    needs%d |= needs%d & !inside%d;\n", arguments[2], value, value);
            continue;
        }
        for (int i = 0; i < scalar_table[instruction->function].arity; i++)
            put(out, "    needs%d |= needs%d;\n", arguments[i], value);
    }
}

static void put_input(source_writer *out, const step *step, int value)
{
    const char *type = types[step->operands[value].dtype].name;
    if (step->primitive == PRIMITIVE_MAP)
        put(out, "ELEMENTS(%s, x%d)[at[%d]]", type, value, value - 1);
    else
        put(out, "needs%d ? ELEMENTS(%s, x%d)[offset_at(&p, %d, place)] : 0", value, type, value,
            value - 1);
}

char *source_of_map(source_target target, const step *step)
{
    bool is_map = step->primitive == PRIMITIVE_MAP;
    source_writer out = {0};
    put_opening(&out, target, step_dtypes(step));
    put(&out, "#define INPUT_COUNT %d\n", step->operand_count - 1);
    put_file(&out, "map.cl");
    if (!is_map) {
        put(&out, "#define RANK %d\n", step->operands[0].shape.rank);
        put_file(&out, "piecewise.cl");
    }
    for (int i = 0; i < step->instruction_count; i++)
        put_function(&out, step->program[i].function,
                     step_value_dtype(step, step->program[i].arguments[0]));

    put(&out, "KERNEL(");
    for (int i = 0; i < step->operand_count; i++)
        put(&out, "BUFFER(x%d), ", i);
    put(&out, "PARAMETERS(%s_parameters))\n{\n    if (NUMBER >= p.count)\n        return;\n",
        primitive_names[step->primitive]);
    if (is_map)
        put(&out, "    int32_t at[INPUT_COUNT];\n    locate(&p, NUMBER, at);\n");
    else
        put_choices(&out, step);
    int value_count = step->operand_count + step->instruction_count;
    for (int value = 1; value < value_count; value++) {
        put(&out, "    %s v%d = ", types[step_value_dtype(step, value)].name, value);
        if (value < step->operand_count)
            put_input(&out, step, value);
        else
            put_expression(&out, step, value);
        put(&out, ";\n");
    }
    put(&out, "    ELEMENTS(%s, x0)[NUMBER] = v%d;\n}\n", types[step->operands[0].dtype].name,
        value_count - 1);
    return finished(&out);
}
