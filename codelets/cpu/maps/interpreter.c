/* A block is a run of the result: a part of one axis, with the whole of each axis after it. It is
 * small enough for the program's values to stay in the first-level cache. The loops work in whole
 * chunks, so what is left of a block, its tail, goes through the program again: as the end of a
 * whole chunk, or else in padded copies. */
#include "codelets/cpu/maps/interpreter.h"

#include <string.h>

#include "base/memory.h"
#include "codelets/cpu/maps/forms.h"
#include "codelets/cpu/reference/element.h"
#include "codelets/cpu/simd/kernels.h"
#include "codelets/cpu/simd/move.h"

enum {
    CACHE_BYTES = 16 << 10, /* for all the buffers of a block */
    MIN_BLOCK = 256,
    MAX_BLOCK = 1024,
    LONG_ROW = 256, /* gathering so many elements costs more than another block */
    SHORT_ROW = 32
};

/* How the loops get at an operand's part of a block. */
typedef enum access {
    ACCESS_DIRECT,  /* where it lies */
    ACCESS_UNIFORM, /* it is one value, which is spread over the operand's chunk */
    ACCESS_GATHERED /* it is copied to the operand's buffer, or from there if it is the result */
} access;

typedef struct map_operand {
    const typed_loops *loops;
    access access;
    int32_t chunk; /* offsets in the scratch */
    int32_t buffer;
} map_operand;

/* A place is an operand, the result included, or one of the registers that follow them. */
typedef struct map_instruction {
    map_loop *loop; /* NULL for one of the rarer casts of narrow types */
    uint8_t value;  /* that it computes */
    uint8_t result;
    uint8_t arity;
    uint8_t arguments[MAX_ARITY]; /* values, until they are given places */
    uint8_t moving;
    bool uniform; /* its arguments are all uniform, so it computes just one chunk */
} map_instruction;

struct map_plan {
    const nest *nest;
    size_t scratch_bytes;
    int64_t chunk;   /* the longest chunk of any loop, in elements; a power of two */
    int64_t padding; /* tails are padded to this, since stale lanes take libm's slow paths */
    int axis;        /* the axis that blocks divide */
    int64_t extent;  /* of a block along it */
    int64_t inner;   /* the elements in each unit of the extent */
    int instruction_count;
    int register_count;
    int64_t register_bytes; /* of each register; they are at the start of the scratch */
    map_operand *operands;
    map_instruction program[];
};

map_loop *interpreter_loop(const nest *nest, const instruction *instruction,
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
            (map_instruction){interpreter_loop(nest, given, level),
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

weft_error *interpreter_plan(const nest *nest, const level_loops *level, map_plan **made)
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

size_t interpreter_scratch_bytes(const map_plan *plan)
{
    return plan->scratch_bytes;
}

double interpreter_time(const map_plan *plan, const level_loops *level)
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

/* What one call keeps from block to block. */
typedef struct map_frame {
    const nest *nest;
    const map_plan *plan;
    int operand_count;
    bool is_in_place;
    int64_t done; /* the elements from here on that are there already */
    char *scratch;
    char *places[MAX_VALUES];
    const char *held[MAX_OPERANDS]; /* where an operand's chunk or buffer was filled from */
} map_frame;

/* A cast that has no loop goes one element at a time. Leaving the whole program to the reference
 * kernel would make its other functions round differently than they do in other programs. */
static void cast_elements(const map_frame *frame, const map_instruction *cast, int64_t count)
{
    const instruction *source = &frame->nest->program[cast->value - frame->operand_count];
    weft_dtype from = nest_value_dtype(frame->nest, source->arguments[0]), to = source->dtype;
    int64_t from_size = (int64_t)weft_dtype_size(from), to_size = (int64_t)weft_dtype_size(to);
    for (int64_t i = 0; i < count; i++) {
        element value = {0};
        memcpy(&value, frame->places[cast->arguments[0]] + (cast->moving ? i : 0) * from_size,
               (size_t)from_size);
        value = element_cast(to, from, value);
        memcpy(frame->places[cast->result] + i * to_size, &value, (size_t)to_size);
    }
}

static void run_program(const map_frame *frame, int64_t count)
{
    const map_plan *plan = frame->plan;
    char *const *places = frame->places;
    int64_t uniform_count = min_int(count, plan->chunk);
    const map_instruction *end = plan->program + plan->instruction_count;
    for (const map_instruction *next = plan->program; next < end; next++) {
        int64_t length = next->uniform ? uniform_count : count;
        if (next->loop)
            next->loop(places[next->result], places[next->arguments[0]], places[next->arguments[1]],
                       places[next->arguments[2]], length, next->moving);
        else
            cast_elements(frame, next, length);
    }
}

/* Runs the last chunk of a block whose earlier ones are done, and which it overlaps. */
static void run_last_chunk(map_frame *frame, int64_t count)
{
    const map_plan *plan = frame->plan;
    for (int i = 0; i < frame->operand_count; i++)
        if (plan->operands[i].access != ACCESS_UNIFORM)
            frame->places[i] += (count - plan->chunk) * plan->operands[i].loops->size;
    run_program(frame, plan->chunk);
}

static void run_tail(map_frame *frame, int64_t begin, int64_t count)
{
    const map_plan *plan = frame->plan;
    int64_t padded = (count + plan->padding - 1) & -plan->padding;
    for (int i = 1; i < frame->operand_count; i++) {
        const map_operand *operand = &plan->operands[i];
        if (operand->access == ACCESS_UNIFORM)
            continue;
        const char *tail = frame->places[i] + begin * operand->loops->size;
        frame->places[i] = frame->scratch + operand->chunk;
        operand->loops->splat(frame->places[i], tail, padded);
        memcpy(frame->places[i], tail, (size_t)(count * operand->loops->size));
    }
    int64_t size = plan->operands[0].loops->size;
    char *result = frame->places[0] + begin * size;
    frame->places[0] = frame->scratch + plan->operands[0].chunk;
    run_program(frame, padded);
    memcpy(result, frame->places[0], (size_t)(count * size));
}

/* A walk over one block of an operand, whose strides go on `side`, and over its buffer. */
static void walk_block(const map_frame *frame, int index, int64_t extent, int side, walk *walk)
{
    const nest *nest = frame->nest;
    int64_t pitch = frame->plan->inner;
    walk_start(walk);
    for (int axis = frame->plan->axis; axis < nest->rank; axis++) {
        bool is_divided = axis == frame->plan->axis;
        pitch /= is_divided ? 1 : nest->dims[axis];
        walk_axis added = {is_divided ? extent : nest->dims[axis], {pitch, pitch}};
        added.strides[side] = nest->operands[index].strides[axis];
        walk_add(walk, added);
    }
}

static void gather_block(const map_frame *frame, int index, void *buffer, const char *source,
                         int64_t extent)
{
    walk walk;
    walk_block(frame, index, extent, FROM, &walk);
    copy_box(frame->plan->operands[index].loops, buffer, source, &walk);
}

static void scatter_block(const map_frame *frame, char *result, const void *buffer, int64_t extent)
{
    walk walk;
    walk_block(frame, 0, extent, TO, &walk);
    copy_box(frame->plan->operands[0].loops, result, buffer, &walk);
}

/* Points an operand's place at its part of a block. Scalars and bias vectors are copied once. */
static void load_operand(map_frame *frame, int index, char *source, int64_t extent)
{
    const map_plan *plan = frame->plan;
    const map_operand *operand = &plan->operands[index];
    if (operand->access == ACCESS_DIRECT) {
        frame->places[index] = source;
        return;
    }
    bool uniform = operand->access == ACCESS_UNIFORM;
    frame->places[index] = frame->scratch + (uniform ? operand->chunk : operand->buffer);
    if (frame->held[index] == source)
        return;
    if (uniform)
        operand->loops->splat(frame->places[index], source, plan->chunk);
    else
        gather_block(frame, index, frame->places[index], source, extent);
    frame->held[index] = extent == plan->extent ? source : NULL;
}

static char *block_start(const map_frame *frame, char *const *data, int index, int64_t begin)
{
    const nest_operand *operand = &frame->nest->operands[index];
    return element_at(data[index], begin * operand->strides[frame->plan->axis], operand->size);
}

static void run_block(map_frame *frame, char *const *data, int64_t begin, int64_t extent)
{
    const map_plan *plan = frame->plan;
    bool is_scattered = plan->operands[0].access == ACCESS_GATHERED;
    char *result = block_start(frame, data, 0, begin);
    frame->places[0] = is_scattered ? frame->scratch + plan->operands[0].buffer : result;
    for (int i = 1; i < frame->operand_count; i++)
        load_operand(frame, i, block_start(frame, data, i, begin), extent);
    int64_t count = extent * plan->inner;
    int64_t body = count & -plan->chunk;
    if (body)
        run_program(frame, body);
    if (body < count && body && !frame->is_in_place)
        run_last_chunk(frame, count);
    else if (body < count)
        run_tail(frame, body, count - body);
    if (is_scattered)
        scatter_block(frame, result, frame->scratch + plan->operands[0].buffer, extent);
}

/* The part of a block that is done may have replaced an input, and then cannot be computed again.
 */
__attribute__((noinline)) static void finish_block(map_frame *frame, char *const *data,
                                                   int64_t begin, int64_t extent)
{
    char *result = block_start(frame, data, 0, begin);
    _Alignas(double) char before[MAX_BLOCK * sizeof(double)], after[sizeof before];
    gather_block(frame, 0, before, result, extent);
    run_block(frame, data, begin, extent);
    gather_block(frame, 0, after, result, extent);
    memcpy(after, before, (size_t)(frame->done * frame->nest->operands[0].size));
    scatter_block(frame, result, after, extent);
}

/* Runs the blocks along the divided axis, at one place on the axes before it. */
static void run_blocks(map_frame *frame, char *const *data)
{
    const map_plan *plan = frame->plan;
    int64_t length = frame->nest->dims[plan->axis];
    for (int64_t begin = 0; begin < length; begin += plan->extent) {
        int64_t extent = min_int(plan->extent, length - begin);
        if (frame->done <= 0)
            run_block(frame, data, begin, extent);
        else if (frame->done < extent * plan->inner)
            finish_block(frame, data, begin, extent);
        frame->done -= extent * plan->inner;
    }
}

static void copy_input(const map_plan *plan, char *const *data)
{
    const nest *nest = plan->nest;
    const int64_t *to = nest->operands[0].strides, *from = nest->operands[1].strides;
    walk walk;
    walk_start(&walk);
    for (int axis = 0; axis < nest->rank; axis++)
        walk_add(&walk, (walk_axis){nest->dims[axis], {to[axis], from[axis]}});
    copy_box(plan->operands[0].loops, data[0], data[1], &walk);
}

void interpreter_run(const map_plan *plan, char **data, char *scratch, int64_t done)
{
    if (!plan->nest->instruction_count) {
        if (data[0] != data[1])
            copy_input(plan, data);
        return;
    }
    map_frame frame; /* too large to clear on every call */
    frame.nest = plan->nest;
    frame.plan = plan;
    frame.operand_count = plan->nest->operand_count;
    frame.done = done;
    frame.scratch = scratch;
    frame.is_in_place = false;
    for (int i = 1; i < frame.operand_count; i++) {
        frame.held[i] = NULL;
        frame.is_in_place |= data[i] == data[0];
    }
    for (int i = 0; i < plan->register_count; i++)
        frame.places[frame.operand_count + i] = scratch + i * plan->register_bytes;

    int64_t place[MAX_RANK];
    for (int axis = 0; axis < plan->axis; axis++)
        place[axis] = 0;
    do
        run_blocks(&frame, data);
    while (nest_advance(plan->nest, plan->axis, place, data));
}
