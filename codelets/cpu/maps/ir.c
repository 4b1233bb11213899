/* Addresses are integers in the text, which then differs little between versions of LLVM. */
#include "codelets/cpu/maps/ir.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "codelets/cpu/maps/forms.h"
#include "codelets/cpu/maps/llvm.h"
#include "codelets/cpu/maps/plan.h"

enum {
    MOST_LANES = IR_SLOT_BYTES / 8,
    MOST_STRIDED_LANES = 16,
    ALIGNED_TURNS = 16 /* a row of this many turns of the loop is worth one more, to align it */
};

/* How an operand lies along a row. */
typedef enum spacing { SPACING_UNIFORM, SPACING_DENSE, SPACING_STRIDED } spacing;

static spacing spacing_of(const nest *nest, int index)
{
    int64_t stride = nest->operands[index].strides[nest->rank - 1];
    return stride == 0 ? SPACING_UNIFORM : stride == 1 ? SPACING_DENSE : SPACING_STRIDED;
}

static int count_spaced(const nest *nest, spacing spacing)
{
    int count = 0;
    for (int i = 0; i < nest->operand_count; i++)
        count += spacing_of(nest, i) == spacing;
    return count;
}

static int count_calls(const nest *nest, const level_loops *level)
{
    int count = 0;
    for (int i = 0; i < nest->instruction_count; i++)
        count += !instruction_form(nest, &nest->program[i], level->vector_bytes);
    return count;
}

static int64_t widest_size(const nest *nest)
{
    int64_t widest = 1;
    for (int value = 0; value < nest->operand_count + nest->instruction_count; value++)
        widest = max_int(widest, (int64_t)weft_dtype_size(nest_value_dtype(nest, value)));
    return widest;
}

/* Two vectors at a time hide the loop's own instructions, four hide the latency of a long program,
 * and eight share the cost of a call. A short row takes fewer, so that its turns overlap little. */
int ir_lanes(const nest *nest, const level_loops *level)
{
    enum { LONG_PROGRAM = 16 };
    for (int i = 0; i < nest->instruction_count; i++)
        if (!instruction_loop(nest, &nest->program[i], level))
            return 0;
    bool is_strided = count_spaced(nest, SPACING_STRIDED) > 0;
    int64_t vectors = count_calls(nest, level)                 ? 8
                      : is_strided                             ? 1
                      : nest->instruction_count < LONG_PROGRAM ? 2
                                                               : 4;
    int64_t one = level->vector_bytes / widest_size(nest), columns = nest->dims[nest->rank - 1];
    int64_t lanes = min_int(vectors * one, is_strided ? MOST_STRIDED_LANES : MOST_LANES);
    while (lanes > columns || (lanes > one && 2 * lanes > columns && columns % lanes))
        lanes /= 2;
    return nest->instruction_count && lanes > 1 ? (int)lanes : 0;
}

double ir_time(const nest *nest, const level_loops *level)
{
    const double each_vector = 0.65, each_instruction = 0.15, each_strided = 0.3, each_call = 5;
    const double each_operand = 0.5, each_plane = 15;
    int lanes = ir_lanes(nest, level), calls = count_calls(nest, level), last = nest->rank - 1;
    if (!lanes)
        return INFINITY;
    int64_t columns = nest->dims[last], rows = last ? nest->dims[last - 1] : 1;
    int64_t planes = nest_span(nest, 0) / (rows * columns);
    double vectors = (double)divide_up(lanes * widest_size(nest), level->vector_bytes);
    double turn = vectors * (each_vector + each_instruction * (nest->instruction_count - calls)) +
                  each_strided * lanes * count_spaced(nest, SPACING_STRIDED) + each_call * calls;
    double row = (double)divide_up(columns, lanes) * turn + each_operand * nest->operand_count;
    return (double)planes * ((double)rows * row + each_plane);
}

digest ir_key(const nest *nest, const level_loops *level)
{
    int32_t words[3 + 2 * MAX_OPERANDS] = {(int32_t)level->vector_bytes, ir_lanes(nest, level),
                                           nest->operand_count};
    for (int i = 0; i < nest->operand_count; i++) {
        words[3 + 2 * i] = nest->operands[i].dtype;
        words[4 + 2 * i] = spacing_of(nest, i);
    }
    return digest_add(digest_of(words, sizeof words), nest->program,
                      (size_t)nest->instruction_count * sizeof(instruction));
}

typedef struct ir_writer {
    FILE *out;
    const nest *nest;
    const level_loops *level;
    int lanes;
    bool has_typed_pointers;
    int names; /* the temporaries so far, which are %tN; value N is %vN */
    bool is_written[MAX_VALUES];
    bool is_uniform[MAX_VALUES]; /* along a row */
    bool is_mask[MAX_VALUES];    /* a bool that is surely 0 or 1 */
} ir_writer;

typedef struct ir_text {
    char text[64];
} ir_text;

PRINTF_LIKE(1) static ir_text text_of(const char *format, ...)
{
    ir_text made;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(made.text, sizeof made.text, format, arguments);
    va_end(arguments);
    return made;
}

PRINTF_LIKE(2) static void put(ir_writer *writer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vfprintf(writer->out, format, arguments);
    va_end(arguments);
}

/* Writes an instruction, and returns the name of its result. */
PRINTF_LIKE(2) static ir_text define(ir_writer *writer, const char *format, ...)
{
    ir_text name = text_of("%%t%d", writer->names++);
    put(writer, "%s = ", name.text);
    va_list arguments;
    va_start(arguments, format);
    (void)vfprintf(writer->out, format, arguments);
    va_end(arguments);
    put(writer, "\n");
    return name;
}

static ir_text element_type(weft_dtype dtype)
{
    if (dtype_in(dtype, DTYPES_REAL))
        return text_of("%s", dtype == WEFT_FLOAT32 ? "float" : "double");
    return text_of("i%zu", 8 * weft_dtype_size(dtype));
}

static ir_text vector_type(const ir_writer *writer, weft_dtype dtype)
{
    return text_of("<%d x %s>", writer->lanes, element_type(dtype).text);
}

static ir_text type_of(const ir_writer *writer, int value)
{
    return vector_type(writer, nest_value_dtype(writer->nest, value));
}

static ir_text pointer_type(const ir_writer *writer, const char *type)
{
    return writer->has_typed_pointers ? text_of("%s*", type) : text_of("ptr");
}

static ir_text pointer(ir_writer *writer, const char *type, ir_text address)
{
    return define(writer, "inttoptr i64 %s to %s", address.text, pointer_type(writer, type).text);
}

static ir_text load(ir_writer *writer, ir_text type, ir_text address)
{
    ir_text from = pointer(writer, type.text, address);
    return define(writer, "load %s, %s %s, align 1", type.text,
                  pointer_type(writer, type.text).text, from.text);
}

static void store(ir_writer *writer, ir_text type, ir_text value, ir_text address)
{
    ir_text to = pointer(writer, type.text, address);
    put(writer, "store %s %s, %s %s, align 1\n", type.text, value.text,
        pointer_type(writer, type.text).text, to.text);
}

static const int no_arguments[MAX_ARITY];

/* Writes a form of forms.h. `dtype` is that of $T. */
static void put_form(ir_writer *writer, const char *form, int result, const int *arguments,
                     weft_dtype dtype)
{
    for (; *form; form++) {
        if (*form != '$')
            (void)fputc(*form, writer->out);
        else if (strchr("rabc", *++form))
            put(writer, "%%v%d", *form == 'r' ? result : arguments[*form - 'a']);
        else if (*form == 'R' || *form == 'T')
            put(writer, "%s",
                (*form == 'R' ? type_of(writer, result) : vector_type(writer, dtype)).text);
        else if (*form == 'M')
            put(writer, "<%d x i1>", writer->lanes);
        else if (*form == 'I')
            put(writer, "v%df%zu", writer->lanes, 8 * weft_dtype_size(dtype));
        else if (*form == 's')
            put(writer, "%s", dtype_in(dtype, DTYPES_SIGNED) ? "s" : "u");
        else
            for (int lane = 0; lane < writer->lanes; lane++)
                put(writer, "%s%s 1.0%s", lane ? ", " : "<", element_type(dtype).text,
                    lane + 1 < writer->lanes ? "" : ">");
    }
}

static void name_value(ir_writer *writer, int value, ir_text source)
{
    ir_text type = type_of(writer, value);
    put(writer, "%%v%d = bitcast %s %s to %s\n", value, type.text, source.text, type.text);
}

/* Gives a bool that has just one of its two names the other. */
static void finish_value(ir_writer *writer, int value)
{
    writer->is_written[value] = true;
    if (nest_value_dtype(writer->nest, value) == WEFT_BOOL)
        put_form(writer,
                 writer->is_mask[value] ? "$r = zext $M $r.m to $T\n"
                                        : "$r.m = icmp ne $T $r, zeroinitializer\n",
                 value, no_arguments, WEFT_BOOL);
}

/* The address of an operand's element in column %i. */
static ir_text address_of(ir_writer *writer, int index)
{
    ir_text offset =
        spacing_of(writer->nest, index) == SPACING_STRIDED
            ? define(writer, "mul i64 %%i, %%step%d", index)
            : define(writer, "mul i64 %%i, %" PRId64, writer->nest->operands[index].size);
    return define(writer, "add i64 %%row%d, %s", index, offset.text);
}

static void put_input(ir_writer *writer, int index)
{
    ir_text type = type_of(writer, index), vector = text_of("undef");
    ir_text element = element_type(writer->nest->operands[index].dtype);
    spacing spacing = spacing_of(writer->nest, index);
    bool is_uniform = spacing == SPACING_UNIFORM;
    ir_text address = is_uniform ? text_of("%%row%d", index) : address_of(writer, index);
    if (spacing == SPACING_DENSE)
        vector = load(writer, type, address);
    for (int lane = 0; lane < (spacing == SPACING_STRIDED ? writer->lanes : is_uniform); lane++) {
        ir_text loaded = load(writer, element, address);
        vector = define(writer, "insertelement %s %s, %s %s, i32 %d", type.text, vector.text,
                        element.text, loaded.text, lane);
        address = define(writer, "add i64 %s, %%step%d", address.text, index);
    }
    if (is_uniform)
        vector = define(writer, "shufflevector %s %s, %s undef, <%d x i32> zeroinitializer",
                        type.text, vector.text, type.text, writer->lanes);
    name_value(writer, index, vector);
    finish_value(writer, index);
}

/* The room has a slot for the result, and then one for each argument. */
static void put_call(ir_writer *writer, int value, const instruction *instruction)
{
    static const char parameters[] = "void (i64, i64, i64, i64, i64, i32)";
    for (int i = 0; i < scalar_table[instruction->function].arity; i++) {
        int argument = instruction->arguments[i];
        store(writer, type_of(writer, argument), text_of("%%v%d", argument),
              text_of("%%slot%d", i));
    }
    uintptr_t loop = (uintptr_t)instruction_loop(writer->nest, instruction, writer->level);
    ir_text function = pointer(writer, parameters, text_of("%" PRIuPTR, loop));
    put(writer, "call void %s(i64 %%room, i64 %%slot0, i64 %%slot1, i64 %%slot2, i64 %d, i32 7)\n",
        function.text, writer->lanes);
    name_value(writer, value, load(writer, type_of(writer, value), text_of("%%room")));
}

/* An input is loaded just before its first use, so that it takes no register until then. */
static void put_instruction(ir_writer *writer, int value)
{
    const nest *nest = writer->nest;
    const instruction *instruction = &nest->program[value - nest->operand_count];
    const int *arguments = instruction->arguments;
    int arity = scalar_table[instruction->function].arity;
    for (int i = 0; i < arity; i++)
        if (!writer->is_written[arguments[i]])
            put_input(writer, arguments[i]);
    const char *form = instruction_form(nest, instruction, writer->level->vector_bytes);
    if (mask_form(instruction->function) && writer->is_mask[arguments[0]] &&
        writer->is_mask[arguments[1]])
        form = mask_form(instruction->function);
    if (form)
        put_form(writer, form, value, arguments, nest_value_dtype(nest, arguments[arity - 1]));
    else
        put_call(writer, value, instruction);
    writer->is_mask[value] = form && strstr(form, "$r.m =");
    finish_value(writer, value);
}

static void put_uniform_values(ir_writer *writer)
{
    const nest *nest = writer->nest;
    for (int value = 1; value < nest->operand_count; value++) {
        writer->is_uniform[value] = spacing_of(nest, value) == SPACING_UNIFORM;
        if (writer->is_uniform[value])
            put_input(writer, value);
    }
    for (int i = 0, value = nest->operand_count; i < nest->instruction_count; i++, value++) {
        writer->is_uniform[value] = true;
        for (int j = 0; j < scalar_table[nest->program[i].function].arity; j++)
            writer->is_uniform[value] &= writer->is_uniform[nest->program[i].arguments[j]];
        if (writer->is_uniform[value])
            put_instruction(writer, value);
    }
}

static ir_text half_of(ir_writer *writer, int value, int first_lane)
{
    ir_text type = type_of(writer, value), name = text_of("%%t%d", writer->names++);
    put(writer, "%s = shufflevector %s %%v%d, %s undef, <%d x i32> ", name.text, type.text, value,
        type.text, writer->lanes / 2);
    for (int lane = 0; lane < writer->lanes / 2; lane++)
        put(writer, "%si32 %d", lane ? ", " : "<", first_lane + lane);
    put(writer, ">\n");
    return name;
}

/* Returns `found`, or true if a lane of the value is NaN. One comparison looks at both halves. */
static ir_text look_for_nan(ir_writer *writer, int value, ir_text found)
{
    weft_dtype dtype = nest_value_dtype(writer->nest, value);
    if (!dtype_in(dtype, DTYPES_REAL))
        return found;
    int half = writer->lanes / 2;
    ir_text low = half_of(writer, value, 0), high = half_of(writer, value, half);
    ir_text mask = define(writer, "fcmp uno <%d x %s> %s, %s", half, element_type(dtype).text,
                          low.text, high.text);
    ir_text bits = define(writer, "bitcast <%d x i1> %s to i%d", half, mask.text, half);
    ir_text any = define(writer, "icmp ne i%d %s, 0", half, bits.text);
    return strcmp(found.text, "false") == 0 ? any
                                            : define(writer, "or i1 %s, %s", found.text, any.text);
}

/* A NaN's bits can show in the result, or in a narrow real that is made of it. */
static ir_text any_nan_shows(ir_writer *writer, int result)
{
    ir_text found = look_for_nan(writer, result, text_of("false"));
    for (int i = 0; i < writer->nest->instruction_count; i++) {
        const instruction *cast = &writer->nest->program[i];
        if (cast->function == SCALAR_CAST && dtype_in(cast->dtype, DTYPES_NARROW_REAL))
            found = look_for_nan(writer, cast->arguments[0], found);
    }
    return found;
}

static void store_result(ir_writer *writer, ir_text vector, ir_text address, const char *step)
{
    ir_text type = type_of(writer, 0), element = element_type(writer->nest->operands[0].dtype);
    if (spacing_of(writer->nest, 0) == SPACING_DENSE) {
        store(writer, type, vector, address);
        return;
    }
    for (int lane = 0; lane < writer->lanes; lane++) {
        store(writer, element,
              define(writer, "extractelement %s %s, i32 %d", type.text, vector.text, lane),
              address);
        address = define(writer, "add i64 %s, %s", address.text, step);
    }
}

static const char *target_attributes(int64_t vector_bytes)
{
#ifdef __x86_64__
#define CPU "\"target-cpu\"=\"x86-64\" \"tune-cpu\"=\"generic\" "
    if (vector_bytes == 64)
        return CPU "\"target-features\"=\"+avx512f,+avx512dq,+avx512bw,+avx512vl\" "
                   "\"min-legal-vector-width\"=\"512\" \"prefer-vector-width\"=\"512\"";
    return vector_bytes == 32 ? CPU "\"target-features\"=\"+avx2\"" : CPU;
#else
    (void)vector_bytes;
    return "";
#endif
}

static void put_entry(ir_writer *writer)
{
    static const char *const members[] = {"data", "pitch", "step"}; /* of an ir_operand */
    put_form(writer, form_declarations, 0, no_arguments, WEFT_FLOAT32);
    put_form(writer, form_declarations, 0, no_arguments, WEFT_FLOAT64);
    put(writer,
        "define i64 @" LLVM_ENTRY "(i64 %%operands, i64 %%rows, i64 %%columns, i64 %%room) "
        "nounwind %s {\nentry:\n%%last = sub i64 %%columns, %d\n",
        target_attributes(writer->level->vector_bytes), writer->lanes);
    for (int i = 0; i < MAX_ARITY; i++)
        put(writer, "%%slot%d = add i64 %%room, %d\n", i, (1 + i) * IR_SLOT_BYTES);
    for (int i = 0; i < writer->nest->operand_count; i++)
        for (int j = 0; j < 3; j++) {
            ir_text address = define(writer, "add i64 %%operands, %d", 8 * (3 * i + j));
            ir_text member = load(writer, text_of("i64"), address);
            put(writer, "%%%s%d = add i64 %s, 0\n", members[j], i, member.text);
        }
    put(writer, "br label %%start_row\n");
}

/* The skew is the column, at most 0, at which the result's address is aligned. */
static void put_row_start(ir_writer *writer)
{
    put(writer, "start_row:\n%%row = phi i64 [0, %%entry], [%%next_row, %%end_row]\n");
    for (int i = 0; i < writer->nest->operand_count; i++)
        put(writer, "%%row%d = phi i64 [%%data%d, %%entry], [%%next_row%d, %%end_row]\n", i, i, i);
    put_uniform_values(writer);
    put(writer,
        "%%number = udiv i64 %%row0, %" PRId64 "\n"
        "%%excess = urem i64 %%number, %d\n"
        "%%back = sub i64 0, %%excess\n"
        "%%is_long = icmp sge i64 %%columns, %d\n"
        "%%skew = select i1 %%is_long, i64 %%back, i64 0\n"
        "br label %%turn\n",
        writer->nest->operands[0].size, writer->lanes, ALIGNED_TURNS * writer->lanes);
}

/* A row has no remainder: its last turn overlaps the one before, as its second may the first. So
 * that this is right in place, a turn holds its result back until the next has read its inputs.
 * The first turn of a row has nothing held, and stores into the room. */
static void put_turn(ir_writer *writer, int result)
{
    put(writer,
        "turn:\n"
        "%%i = phi i64 [0, %%start_row], [%%next_i, %%go_on]\n"
        "%%aligned = phi i64 [%%skew, %%start_row], [%%next_aligned, %%go_on]\n"
        "%%held = phi %s [undef, %%start_row], [%%v%d, %%go_on]\n"
        "%%held_address = phi i64 [%%room, %%start_row], [%%address, %%go_on]\n"
        "%%held_step = phi i64 [0, %%start_row], [%%step0, %%go_on]\n",
        type_of(writer, 0).text, result);
    for (int value = writer->nest->operand_count; value <= result; value++)
        if (!writer->is_written[value])
            put_instruction(writer, value);
    store_result(writer, text_of("%%held"), text_of("%%held_address"), "%held_step");
    put(writer, "br i1 %s, label %%stop, label %%go_on\ngo_on:\n",
        any_nan_shows(writer, result).text);
    put(writer,
        "%%address = add i64 %s, 0\n"
        "%%next_aligned = add i64 %%aligned, %d\n"
        "%%fits = icmp slt i64 %%next_aligned, %%last\n"
        "%%next_i = select i1 %%fits, i64 %%next_aligned, i64 %%last\n"
        "%%has_turns = icmp slt i64 %%i, %%last\n"
        "br i1 %%has_turns, label %%turn, label %%end_row\n",
        address_of(writer, 0).text, writer->lanes);
}

static void put_row_end(ir_writer *writer, int result)
{
    put(writer, "end_row:\n");
    store_result(writer, text_of("%%v%d", result), text_of("%%address"), "%step0");
    for (int i = 0; i < writer->nest->operand_count; i++)
        put(writer, "%%next_row%d = add i64 %%row%d, %%pitch%d\n", i, i, i);
    put(writer, "%%next_row = add i64 %%row, 1\n"
                "%%has_rows = icmp slt i64 %%next_row, %%rows\n"
                "br i1 %%has_rows, label %%start_row, label %%finish\n"
                "finish:\n"
                "%%count = mul i64 %%rows, %%columns\n"
                "ret i64 %%count\n");
}

/* At a NaN, the row is done up to the end of the turn that was held. */
static void put_stop(ir_writer *writer)
{
    put(writer,
        "stop:\n"
        "%%held_bytes = sub i64 %%held_address, %%row0\n"
        "%%held_column = sdiv i64 %%held_bytes, %%step0\n"
        "%%held_end = add i64 %%held_column, %d\n"
        "%%is_first = icmp eq i64 %%i, 0\n"
        "%%of_row = select i1 %%is_first, i64 0, i64 %%held_end\n"
        "%%before_row = mul i64 %%row, %%columns\n"
        "%%stored = add i64 %%before_row, %%of_row\n"
        "ret i64 %%stored\n",
        writer->lanes);
}

void ir_write(FILE *out, const nest *nest, const level_loops *level, bool has_typed_pointers)
{
    ir_writer writer = {out, nest, level, ir_lanes(nest, level), has_typed_pointers};
    int result = nest->operand_count + nest->instruction_count - 1;
    put_entry(&writer);
    put_row_start(&writer);
    put_turn(&writer, result);
    put_row_end(&writer, result);
    put_stop(&writer);
    put(&writer, "}\n");
}
