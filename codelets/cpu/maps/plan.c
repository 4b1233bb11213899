#include "codelets/cpu/maps/plan.h"

#include <string.h>

#include "base/memory.h"
#include "codelets/cpu/maps/forms.h"

enum {
    CACHE_BYTES = 16 << 10, /* for all the buffers of a block */
    MIN_BLOCK = 256,
    LONG_ROW = 256, /* gathering so many elements costs more than another block */
    SHORT_ROW = 32
};

map_loop *instruction_loop(const nest *nest, const instruction *instruction,
                           const level_loops *level)
{
    int typed = instruction->arguments[instruction->function == SCALAR_WHERE];
    weft_dtype from = nest_value_dtype(nest, typed), to = instruction->dtype;
    const typed_loops *loops = loops_of(level, from);
    if (from == WEFT_FLOAT32 && level->quick[instruction->function])
        return level->quick[instruction->function];
    if (instruction->function != SCALAR_CAST)
        return loops->functions[instruction->function];
    if (DTYPE_BIT(from) & DTYPES_NARROW_REAL)
        return to == WEFT_FLOAT32 ? level->widen[from] : NULL;
    return from == WEFT_FLOAT32 && level->narrow[to] ? level->narrow[to] : loops->casts[to];
}

/* Sets `chunk` and `padding`, and returns the size of the widest type. */
static int64_t choose_chunk(const nest *nest, const level_loops *level, map_plan *plan)
{
    int64_t narrowest = sizeof(double);
    int64_t widest = 1;
    bool has_float = false;
    for (int value = 0; value < nest->operand_count + nest->instruction_count; value++) {
        weft_dtype dtype = nest_value_dtype(nest, value);
        narrowest = min_int(narrowest, loops_of(level, dtype)->size);
        widest = max_int(widest, loops_of(level, dtype)->size);
        has_float |= dtype == WEFT_FLOAT32;
    }
    plan->chunk = level->vector_bytes / narrowest;
    plan->padding = level->vector_bytes / (int64_t)(has_float ? sizeof(float) : sizeof(double));
    return widest;
}

/* Returns PAIR_PARTS unless the value is made by an instruction that can be one of a pair. */
static pair_part pair_part_of(const nest *nest, int value)
{
    if (value < nest->operand_count || !dtype_in(nest_value_dtype(nest, value), DTYPES_REAL))
        return PAIR_PARTS;
    scalar_id function = nest->program[value - nest->operand_count].function;
    return function == SCALAR_ADD   ? PAIR_ADD
           : function == SCALAR_SUB ? PAIR_SUB
           : function == SCALAR_MUL ? PAIR_MUL
                                    : PAIR_PARTS;
}

/* Lets an instruction also compute an argument that nothing else reads, and takes that argument's
 * count of readers to 0. */
static void make_pair(const nest *nest, const level_loops *level, uint8_t *readers,
                      map_instruction *made)
{
    pair_part second = pair_part_of(nest, made->value);
    for (int side = 0; side < 2 && second != PAIR_PARTS; side++) {
        int inner = made->arguments[side];
        pair_part first = pair_part_of(nest, inner);
        if (first == PAIR_PARTS || readers[inner] != 1)
            continue;
        const instruction *absorbed = &nest->program[inner - nest->operand_count];
        second = second == PAIR_SUB && side ? PAIR_FROM : second;
        made->loop = loops_of(level, absorbed->dtype)->pairs[first][second];
        made->arguments[made->arity++] = made->arguments[!side];
        made->arguments[0] = (uint8_t)absorbed->arguments[0];
        made->arguments[1] = (uint8_t)absorbed->arguments[1];
        readers[inner] = 0;
        return;
    }
}

/* Arithmetic goes in pairs where it can, since a loop's time is in its loads and stores. */
static weft_error *choose_loops(const nest *nest, const level_loops *level, map_plan *plan)
{
    uint8_t readers[MAX_VALUES] = {0};
    int last = nest->instruction_count - 1;
    for (int i = 0; i <= last; i++)
        for (int j = 0; j < scalar_table[nest->program[i].function].arity; j++)
            readers[nest->program[i].arguments[j]]++;
    for (int i = last; i >= 0; i--) {
        const instruction *given = &nest->program[i];
        const scalar_entry *entry = &scalar_table[given->function];
        if (i < last && !readers[nest->operand_count + i])
            continue;
        map_instruction *made = &plan->program[last - plan->instruction_count++];
        *made =
            (map_instruction){instruction_loop(nest, given, level),
                              (uint8_t)(nest->operand_count + i), .arity = (uint8_t)entry->arity};
        if (!made->loop && given->function != SCALAR_CAST)
            return error_new(WEFT_UNSUPPORTED, "%s is not defined on %s", entry->name,
                             weft_dtype_name(nest_value_dtype(nest, given->arguments[0])));
        for (int j = 0; j < entry->arity; j++)
            made->arguments[j] = (uint8_t)given->arguments[j];
        make_pair(nest, level, readers, made);
    }
    memmove(plan->program, plan->program + nest->instruction_count - plan->instruction_count,
            (size_t)plan->instruction_count * sizeof *plan->program);
    return NULL;
}

/* Gives each instruction its places. A register is free again after its value's last reader, and
 * not before, since a loop that widens would overrun its own argument. */
static void allocate_registers(const nest *nest, map_plan *plan)
{
    int first = nest->operand_count;
    uint8_t last_reader[MAX_VALUES] = {0}, places[MAX_VALUES] = {0};
    for (int i = 0; i < plan->instruction_count; i++)
        for (int j = 0; j < plan->program[i].arity; j++)
            last_reader[plan->program[i].arguments[j]] = (uint8_t)i;

    uint64_t taken = 0;
    for (int i = 0; i < plan->instruction_count; i++) {
        map_instruction *next = &plan->program[i];
        if (i < plan->instruction_count - 1) {
            int number = __builtin_ctzll(~taken);
            taken |= UINT64_C(1) << number;
            next->result = places[next->value] = (uint8_t)(first + number);
            plan->register_count = (int)max_int(plan->register_count, number + 1);
        }
        for (int j = 0; j < next->arity; j++) {
            int value = next->arguments[j];
            if (value < first)
                continue;
            next->arguments[j] = places[value];
            if (last_reader[value] == i)
                taken &= ~(UINT64_C(1) << (places[value] - first));
        }
    }
}

static access access_from(const nest *nest, int index, int first_axis)
{
    bool dense = true;
    bool uniform = true;
    int64_t stride = 1;
    for (int axis = nest->rank - 1; axis >= first_axis; axis--) {
        dense &= nest->operands[index].strides[axis] == stride;
        uniform &= nest->operands[index].strides[axis] == 0;
        stride *= nest->dims[axis];
    }
    return uniform ? ACCESS_UNIFORM : dense ? ACCESS_DIRECT : ACCESS_GATHERED;
}

static int count_gathered(const nest *nest, int first_axis)
{
    int count = 0;
    for (int i = 0; i < nest->operand_count; i++)
        count += access_from(nest, i, first_axis) == ACCESS_GATHERED;
    return count;
}

/* Whether a block of one row is better than one of several, for the gathering that it saves. An
 * operand that repeats the row is gathered just once, and so counts for little. */
static bool row_stands_alone(const nest *nest, int axis, int64_t row)
{
    int64_t saved = 0;
    for (int i = 0; i < nest->operand_count; i++)
        if (access_from(nest, i, axis - 1) == ACCESS_GATHERED &&
            access_from(nest, i, axis) != ACCESS_GATHERED)
            saved += nest->operands[i].strides[axis - 1] || row >= LONG_ROW ? row : 0;
    return saved >= LONG_ROW && row >= SHORT_ROW;
}

/* Adds whole axes to the block, from the last one back, while they fit and do not make a long row
 * be gathered. */
static void choose_block(const nest *nest, int64_t widest, map_plan *plan)
{
    int64_t buffers = plan->register_count + count_gathered(nest, 0) + 2;
    int64_t capacity = max_int(MIN_BLOCK, min_int(MAX_BLOCK, CACHE_BYTES / buffers / widest));
    plan->inner = 1;
    for (plan->axis = nest->rank - 1; plan->axis > 0; plan->axis--) {
        int64_t row = plan->inner * nest->dims[plan->axis];
        if (2 * row > capacity || row_stands_alone(nest, plan->axis, row))
            break;
        plan->inner = row;
    }
    plan->extent = capacity / plan->inner;
    /* Blocks have no tail if their extent is a multiple of this. */
    int64_t multiple = plan->chunk / min_int(plan->chunk, plan->inner & -plan->inner);
    if (plan->extent >= nest->dims[plan->axis])
        plan->extent = nest->dims[plan->axis];
    else if (plan->extent > multiple)
        plan->extent -= plan->extent % multiple;
}

/* Lays out the operands' chunks and buffers in the scratch, and returns its size. */
static size_t place_operands(const nest *nest, const level_loops *level, int64_t widest,
                             map_plan *plan)
{
    int64_t block = divide_up(plan->extent * plan->inner, plan->chunk) * plan->chunk;
    plan->register_bytes = (int64_t)memory_round_up((size_t)(block * widest));
    size_t used = (size_t)(plan->register_count * plan->register_bytes);
    for (int i = 0; i < nest->operand_count; i++) {
        map_operand *operand = &plan->operands[i];
        operand->loops = loops_of(level, nest->operands[i].dtype);
        operand->access = access_from(nest, i, plan->axis);
        operand->chunk = (int32_t)used;
        used += memory_round_up((size_t)(plan->chunk * operand->loops->size));
        operand->buffer = (int32_t)used;
        if (operand->access == ACCESS_GATHERED)
            used += memory_round_up((size_t)(block * operand->loops->size));
    }
    return used;
}

/* What is computed from uniform values alone is uniform too, unless it is the result. */
static void mark_uniform(const nest *nest, map_plan *plan)
{
    bool is_uniform[MAX_VALUES] = {0}; /* by place */
    for (int i = 1; i < nest->operand_count; i++)
        is_uniform[i] = plan->operands[i].access == ACCESS_UNIFORM;
    for (int i = 0; i < plan->instruction_count; i++) {
        map_instruction *next = &plan->program[i];
        for (int j = 0; j < next->arity; j++)
            next->moving |= (uint8_t)(!is_uniform[next->arguments[j]] << j);
        next->uniform = is_uniform[next->result] = !next->moving && next->result;
    }
}

weft_error *map_plan_create(const nest *nest, const level_loops *level, map_plan **made)
{
    map_plan *plan = *made =
        memory_zeroed(1, sizeof *plan + (size_t)nest->instruction_count * sizeof(map_instruction) +
                             (size_t)nest->operand_count * sizeof(map_operand));
    if (!plan)
        return error_no_memory();
    plan->nest = nest;
    plan->operands = (map_operand *)(plan->program + nest->instruction_count);
    TRY(choose_loops(nest, level, plan));
    int64_t widest = choose_chunk(nest, level, plan);
    allocate_registers(nest, plan);
    choose_block(nest, widest, plan);
    plan->scratch_bytes = place_operands(nest, level, widest, plan);
    mark_uniform(nest, plan);
    return NULL;
}

double map_plan_time(const map_plan *plan, const level_loops *level)
{
    const double each_vector = 0.8, each_loop = 3, each_strided = 0.6;
    const nest *nest = plan->nest;
    double count = (double)nest_span(nest, 0),
           blocks = count / (double)(plan->extent * plan->inner);
    double bytes = 0, strided = 0;
    for (int i = 0; i < plan->instruction_count; i++) {
        const instruction *given = &nest->program[plan->program[i].value - nest->operand_count];
        if (!plan->program[i].uniform && instruction_form(nest, given, level->vector_bytes))
            bytes +=
                (double)max_int(loops_of(level, given->dtype)->size,
                                loops_of(level, nest_value_dtype(nest, given->arguments[0]))->size);
    }
    for (int i = 0; i < nest->operand_count; i++) {
        const nest_operand *operand = &nest->operands[i];
        if (plan->operands[i].access != ACCESS_GATHERED || !operand->strides[plan->axis])
            continue;
        int64_t stride = operand->strides[nest->rank - 1];
        bytes += (double)operand->size;
        strided += stride != 0 && stride != 1;
    }
    return count * (each_vector * bytes / (double)level->vector_bytes + each_strided * strided) +
           blocks * each_loop * (plan->instruction_count + nest->operand_count);
}
