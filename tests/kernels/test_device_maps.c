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
    dtype_set types = DTYPES_ANY & device_traits_of(rig->device)->types;
    FOR_DTYPES (to, types) {
        chooser map;
        chooser_start(&map, to, 4);
        int first = map.drawn.step.operand_count;
        FOR_DTYPES (from, types)
            case_add(&map.drawn, from, SHAPE(LENGTH), VALUES_WILD);
        for (int from = first; from < map.drawn.step.operand_count; from++)
            map.values[map.count++] = append(&map, (instruction){SCALAR_CAST, to, {from}});
        check_choices(rig, &map);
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
