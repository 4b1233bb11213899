/* Every scalar function and cast on a device. One program computes many of them, and its first
 * operands are bits that choose its result: a program for each would take too long to compile. */
#include "base/memory.h"
#include "tests/kernels/device_runner.h"

enum { LENGTH = 700, MOST_CHOICES = 28 };

typedef struct chooser {
    kernel_case drawn;
    int bit_count;
    int values[MOST_CHOICES];
    int count;
} chooser;

static void chooser_start(chooser *map, weft_dtype dtype, int bit_count)
{
    case_start(&map->drawn, PRIMITIVE_MAP, dtype, SHAPE(LENGTH));
    map->bit_count = bit_count;
    map->count = 0;
    for (int bit = 0; bit < bit_count; bit++)
        case_add(&map->drawn, WEFT_BOOL, SHAPE(LENGTH), VALUES_WILD)->strides[0] = 0;
}

/* Adds an instruction, and returns the number of its value. */
static int append(chooser *map, instruction instruction)
{
    step *step = &map->drawn.step;
    CU_ASSERT_FATAL(step->instruction_count < MAX_INSTRUCTIONS);
    map->drawn.program[step->instruction_count] = instruction;
    return step->operand_count + step->instruction_count++;
}

static void check_choices(const device_rig *rig, chooser *map)
{
    weft_dtype dtype = map->drawn.operands[0].dtype;
    for (int bit = 0; bit < map->bit_count; bit++)
        for (int i = 0; i + (1 << bit) < map->count; i += 2 << bit)
            map->values[i] =
                append(map, (instruction){SCALAR_WHERE,
                                          dtype,
                                          {1 + bit, map->values[i + (1 << bit)], map->values[i]}});
    case_fill(&map->drawn);
    for (int choice = 0; choice < map->count; choice++) {
        for (int bit = 0; bit < map->bit_count; bit++)
            *(uint8_t *)map->drawn.data[1 + bit] = choice >> bit & 1;
        rig_compare(rig, &map->drawn);
    }
    case_free(&map->drawn);
}

/* Checks as many functions as fit one program, from `function` on. Returns the next one. */
static scalar_id check_functions(const device_rig *rig, weft_dtype dtype, scalar_id function)
{
    enum { BITS = 5 };
    chooser map;
    chooser_start(&map, dtype, BITS);
    for (int i = 0; i < MAX_ARITY; i++)
        case_add(&map.drawn, dtype, SHAPE(LENGTH), VALUES_WILD);
    for (; function < SCALAR_WHERE && map.count < MOST_CHOICES; function++) {
        const scalar_entry *entry = &scalar_table[function];
        if (!dtype_in(dtype, entry->types))
            continue;
        int value = append(&map, (instruction){function,
                                               entry->gives_bool ? WEFT_BOOL : dtype,
                                               {BITS + 1, BITS + 2, BITS + 3}});
        map.values[map.count++] =
            entry->gives_bool ? append(&map, (instruction){SCALAR_CAST, dtype, {value}}) : value;
    }
    if (map.count)
        check_choices(rig, &map);
    return function;
}

DEVICE_TEST(every_scalar_function)
{
    dtype_set always = DTYPE_BIT(WEFT_INT64) | DTYPES_BOOL;
    FOR_DTYPES (dtype, rig_types(rig, DTYPES_ANY & ~always) |
                           (always & device_traits_of(rig->device)->types))
        for (scalar_id function = 0; function < SCALAR_WHERE;)
            function = check_functions(rig, dtype, function);
}

DEVICE_TEST(every_cast)
{
    dtype_set types = device_traits_of(rig->device)->types;
    FOR_DTYPES (to, types) {
        chooser map;
        chooser_start(&map, to, 4);
        int first = map.drawn.step.operand_count;
        /* A map has room for eleven inputs beside its bits. Halves are widened first, as the next
         * test has it. */
        FOR_DTYPES (from, types & DTYPES_ANY)
            case_add(&map.drawn, from, SHAPE(LENGTH), VALUES_WILD);
        for (int from = first; from < map.drawn.step.operand_count; from++)
            map.values[map.count++] = append(&map, (instruction){SCALAR_CAST, to, {from}});
        check_choices(rig, &map);
    }
}

/* Every half, and the float64 values at and on either side of each tie between two of them. */
DEVICE_TEST(halves_are_widened_exactly_and_rounded_once)
{
    enum { CODES = 1 << 16, NEAR_TIES = 3 * CODES };
    FOR_DTYPES (half, DTYPES_HALF) {
        kernel_case drawn;
        case_of_function(&drawn, SCALAR_CAST, half, WEFT_FLOAT32, CODES);
        case_fill(&drawn);
        for (int code = 0; code < CODES; code++)
            ((uint16_t *)drawn.data[1])[code] = (uint16_t)code;
        rig_compare(rig, &drawn);
        case_free(&drawn);
        if (!dtype_in(WEFT_FLOAT64, device_traits_of(rig->device)->types))
            continue;
        case_of_function(&drawn, SCALAR_CAST, WEFT_FLOAT64, half, NEAR_TIES);
        case_fill(&drawn);
        for (int i = 0; i < NEAR_TIES; i++) {
            const uint16_t pair[] = {(uint16_t)(i / 3), (uint16_t)(i / 3 + 1)};
            double tie = (element_real(half, pair, 0) + element_real(half, pair, 1)) / 2;
            ((double *)drawn.data[1])[i] = tie * (1 + (i % 3 - 1) * 0x1p-40);
        }
        rig_compare(rig, &drawn);
        case_free(&drawn);
    }
}

/* A compiler that may assume no overflow would fold both comparisons to false. */
DEVICE_TEST(signed_integers_wrap)
{
    static const instruction program[] = {
        {SCALAR_ADD, WEFT_INT32, {1, 2}}, {SCALAR_LESS, WEFT_BOOL, {3, 1}},
        {SCALAR_ABS, WEFT_INT32, {3}},    {SCALAR_SUB, WEFT_INT32, {1, 1}},
        {SCALAR_LESS, WEFT_BOOL, {5, 6}}, {SCALAR_AND, WEFT_BOOL, {4, 7}},
    };
    kernel_case drawn;
    case_start(&drawn, PRIMITIVE_MAP, WEFT_BOOL, SHAPE(1));
    drawn.step.program = program;
    drawn.step.instruction_count = COUNT_OF(program);
    case_add(&drawn, WEFT_INT32, SHAPE(1), VALUES_WILD);
    case_add(&drawn, WEFT_INT32, SHAPE(1), VALUES_WILD);
    drawn.data[1] = &(int32_t){INT32_MAX};
    drawn.data[2] = &(int32_t){1};
    uint8_t both_wrapped = 0;
    ASSERT_OK(rig_launch(rig, &drawn, 0, &both_wrapped));
    CU_ASSERT_EQUAL(both_wrapped, 1);
}
