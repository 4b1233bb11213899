#include "codelets/cpu/maps/nest.h"

#include "base/memory.h"

/* A box of a step's result, and what is computed there. */
typedef struct piece {
    extent box[MAX_RANK];
    bool is_live[MAX_VALUES];
    uint8_t chosen[MAX_VALUES]; /* for a live choice, the value that it gives */
    /* The side of a live choice that crosses the box, on the earliest axis that has one. */
    int cut_axis;
    int64_t cut;
} piece;

static int rank_of(const step *step)
{
    return step->operands[0].shape.rank;
}

/* Returns the value that a choice gives in the whole piece, or else notes a cut and returns 0. */
static int decide(const step *step, int value, piece *piece)
{
    const int *arguments = step->program[value - step->operand_count].arguments;
    const extent *patch = step_patch(step, value), *box = piece->box;
    for (int axis = 0; axis < rank_of(step); axis++)
        if (!extents_overlap(patch[axis], box[axis]))
            return arguments[2];
    for (int axis = 0; axis < rank_of(step); axis++) {
        bool starts_inside = patch[axis].begin > box[axis].begin;
        if (!starts_inside && patch[axis].end >= box[axis].end)
            continue;
        if (axis < piece->cut_axis) {
            piece->cut_axis = axis;
            piece->cut = starts_inside ? patch[axis].begin : patch[axis].end;
        }
        return 0;
    }
    return arguments[1];
}

/* Returns false if the piece has to be cut first. */
static bool find_live_values(const step *step, piece *piece)
{
    int last = step->operand_count + step->instruction_count - 1;
    for (int value = 0; value <= last; value++)
        piece->is_live[value] = value == 0 || value == last;
    piece->cut_axis = MAX_RANK;
    for (int value = last; value >= step->operand_count; value--) {
        const instruction *instruction = &step->program[value - step->operand_count];
        if (!piece->is_live[value])
            continue;
        if (instruction_is_choice(instruction)) {
            piece->chosen[value] = (uint8_t)decide(step, value, piece);
            piece->is_live[piece->chosen[value]] = true;
            continue;
        }
        for (int i = 0; i < scalar_table[instruction->function].arity; i++)
            piece->is_live[instruction->arguments[i]] = true;
    }
    return piece->cut_axis == MAX_RANK;
}

/* A nest with no operands, instructions or axes yet, and with room for the piece's. */
static nest *allocate(const step *step, const piece *piece)
{
    size_t operands = 0, instructions = 0, rank = (size_t)rank_of(step);
    for (int value = 0; value < step->operand_count + step->instruction_count; value++)
        *(value < step->operand_count ? &operands : &instructions) += piece->is_live[value];
    nest *made = memory_zeroed(1, sizeof *made + operands * sizeof(nest_operand) +
                                      (1 + operands) * rank * sizeof(int64_t) +
                                      instructions * sizeof(instruction));
    if (!made)
        return NULL;
    made->operands = (nest_operand *)(made + 1);
    made->dims = (int64_t *)(made->operands + operands);
    for (size_t i = 0; i < operands; i++)
        made->operands[i].strides = made->dims + (1 + i) * rank;
    made->program = (instruction *)(made->dims + (1 + operands) * rank);
    return made;
}

static int add_operand(nest *nest, const step *step, const piece *piece, int source)
{
    const operand *whole = &step->operands[source];
    nest_operand *added = &nest->operands[nest->operand_count];
    added->dtype = whole->dtype;
    added->source = source;
    added->size = (int64_t)weft_dtype_size(whole->dtype);
    for (int axis = 0; axis < rank_of(step) && step->primitive == PRIMITIVE_PIECEWISE; axis++) {
        int64_t origin = source ? step_patch(step, source)[axis].begin : 0;
        added->offset += (piece->box[axis].begin - origin) * whole->strides[axis] * added->size;
    }
    return nest->operand_count++;
}

static void add_values(nest *nest, const step *step, const piece *piece)
{
    int numbers[MAX_VALUES];
    for (int value = 0; value < step->operand_count; value++)
        if (piece->is_live[value])
            numbers[value] = add_operand(nest, step, piece, value);
    for (int i = 0, value = step->operand_count; i < step->instruction_count; i++, value++) {
        const instruction *given = &step->program[i];
        if (!piece->is_live[value])
            continue;
        if (instruction_is_choice(given)) {
            numbers[value] = numbers[piece->chosen[value]];
            continue;
        }
        numbers[value] = nest->operand_count + nest->instruction_count;
        instruction *added = &nest->program[nest->instruction_count++];
        *added = (instruction){given->function, given->dtype};
        for (int j = 0; j < scalar_table[given->function].arity; j++)
            added->arguments[j] = numbers[given->arguments[j]];
    }
}

/* Joins the last two axes into one of `length`, if in every operand `pitch` steps along the last
 * make one step along the other. */
static bool join_axes(nest *nest, int64_t pitch, int64_t length)
{
    int last = nest->rank - 1;
    for (int i = 0; i < nest->operand_count; i++)
        if (nest->operands[i].strides[last - 1] != pitch * nest->operands[i].strides[last])
            return false;
    for (int i = 0; i < nest->operand_count; i++)
        nest->operands[i].strides[last - 1] = nest->operands[i].strides[last];
    nest->dims[last - 1] = length;
    nest->rank--;
    return true;
}

static void add_axes(nest *nest, const step *step, const piece *piece)
{
    for (int axis = 0; axis < rank_of(step); axis++) {
        int64_t length = extent_length(piece->box[axis]);
        if (length == 1)
            continue;
        for (int i = 0; i < nest->operand_count; i++)
            nest->operands[i].strides[nest->rank] =
                step->operands[nest->operands[i].source].strides[axis];
        nest->dims[nest->rank++] = length;
        if (nest->rank > 1)
            join_axes(nest, length, length * nest->dims[nest->rank - 2]);
    }
    if (!nest->rank) {
        nest->dims[nest->rank++] = 1;
        nest->operands[0].strides[0] = 1;
    }
}

static nest *make_nest(const step *step, const piece *piece)
{
    nest *made = allocate(step, piece);
    if (made) {
        add_values(made, step, piece);
        add_axes(made, step, piece);
    }
    return made;
}

/* The inside of a stencil lacks only a few columns, and one long loop is quicker than many short
 * ones. What it reads in a gap lies between two elements of an input, and so is mapped memory. */
static void bridge_gaps(nest *nest)
{
    int last = nest->rank - 1;
    if (!last || nest->operands[0].strides[last] != 1)
        return;
    int64_t pitch = nest->operands[0].strides[last - 1], length = nest->dims[last];
    if (length < pitch && 3 * length > 2 * pitch &&
        join_axes(nest, pitch, (nest->dims[last - 1] - 1) * pitch + length))
        nest->bridged_pitch = pitch;
}

/* A nest that bridges gaps has most of each of its rows. So whatever lies in those gaps has a
 * smaller `bridged_pitch`, and must come after it. */
static void insert(nest **list, nest *added)
{
    while (*list && (*list)->bridged_pitch > added->bridged_pitch)
        list = &(*list)->next;
    added->next = *list;
    *list = added;
}

/* Leaves the piece's box as it was. */
static weft_error *add_nests(nest **list, const step *step, piece *piece)
{
    if (!find_live_values(step, piece)) {
        extent *side = &piece->box[piece->cut_axis], whole = *side;
        int64_t cut = piece->cut;
        *side = (extent){cut, whole.end};
        TRY(add_nests(list, step, piece));
        *side = (extent){whole.begin, cut};
        TRY(add_nests(list, step, piece));
        *side = whole;
        return NULL;
    }
    nest *made = make_nest(step, piece);
    if (!made)
        return error_no_memory();
    bridge_gaps(made);
    insert(list, made);
    if (!made->bridged_pitch)
        return NULL;
    nest *plain = make_nest(step, piece);
    if (!plain)
        return error_no_memory();
    plain->is_stand_in = true;
    insert(list, plain);
    return NULL;
}

weft_error *nests_of_step(const step *step, nest **first)
{
    piece whole = {0};
    for (int axis = 0; axis < rank_of(step); axis++)
        whole.box[axis].end = step->operands[0].shape.dims[axis];
    *first = NULL;
    weft_error *error = add_nests(first, step, &whole);
    if (error) {
        nests_free(*first);
        *first = NULL;
    }
    return error;
}

void nests_free(nest *first)
{
    for (nest *next = NULL; first; first = next) {
        next = first->next;
        memory_free(first);
    }
}
