#include "tests/kernels/cases.h"

#include <string.h>

#include "base/memory.h"
#include "base/sparse.h"
#include "codelets/cpu/linalg/factor.h"
#include "tests/support/harness.h"

bool chance(int odds)
{
    return test_random() % (uint64_t)odds == 0;
}

weft_dtype draw_dtype(dtype_set types)
{
    if ((types & DTYPES_REAL) && chance(2))
        types &= DTYPES_REAL;
    weft_dtype dtype = WEFT_UNDEFINED;
    while (!dtype_in(dtype, types))
        dtype = (weft_dtype)test_random_int(0, DTYPE_LIMIT - 1);
    return dtype;
}

/* Draws a length that is short, or near a power of two, where vectors and blocks end. */
static int64_t draw_length(int64_t most)
{
    int64_t length =
        chance(2) ? test_random_int(1, 6) : (1 << test_random_int(3, 8)) + test_random_int(-1, 1);
    if (chance(8))
        length = test_random_int(1, most);
    return length <= most ? length : test_random_int(1, most);
}

static weft_shape draw_shape(int rank, int64_t most_elements)
{
    weft_shape shape = {.rank = rank};
    int first = chance(2) ? rank - 1 : (int)test_random_int(0, rank - 1);
    for (int i = 0; i < rank; i++) {
        int64_t length = draw_length(most_elements);
        shape.dims[(first + rank - i) % rank] = length;
        most_elements /= length;
    }
    return shape;
}

static weft_shape draw_any_shape(int least_rank)
{
    return draw_shape((int)test_random_int(least_rank, 4), 6000);
}

/* Lays the axes before `end` out anew, around those from `end` on, which stay dense. */
static void draw_strides_before(operand *operand, int end)
{
    if (chance(3))
        return;
    int order[MAX_RANK] = {0};
    bool shuffled = chance(2);
    for (int i = 0; i < end; i++) {
        int other = shuffled ? (int)test_random_int(0, i) : i;
        order[i] = order[other];
        order[other] = i;
    }
    int64_t stride = shape_span(&operand->shape, end, operand->shape.rank);
    for (int i = end - 1; i >= 0; i--) {
        int64_t length = operand->shape.dims[order[i]];
        stride += chance(6) ? test_random_int(1, 2) : 0;
        int64_t direction = chance(5) ? 0 : chance(10) ? -1 : 1;
        operand->strides[order[i]] = length == 1 ? test_random_int(-9, 999) : direction * stride;
        stride *= direction ? length : 1;
    }
}

static void draw_strides(operand *operand)
{
    draw_strides_before(operand, operand->shape.rank);
}

operand *case_add(kernel_case *drawn, weft_dtype dtype, const weft_shape *shape, value_kind values)
{
    int index = drawn->step.operand_count++;
    drawn->values[index] = values;
    drawn->operands[index] = (operand){dtype, drawn->step.outer, .shape = *shape};
    operand_make_dense(&drawn->operands[index]);
    return &drawn->operands[index];
}

static void start_with_outer(kernel_case *drawn, primitive primitive, weft_dtype dtype,
                             const weft_shape *shape, int outer)
{
    *drawn = (kernel_case){.step = {primitive, outer, 0, drawn->operands, drawn->program,
                                    .start = drawn->starts, .step = drawn->steps}};
    case_add(drawn, dtype, shape, VALUES_WILD);
}

void case_start(kernel_case *drawn, primitive primitive, weft_dtype dtype, const weft_shape *shape)
{
    start_with_outer(drawn, primitive, dtype, shape, shape->rank);
}

/* Sets `combine`, and returns the kind of values on which it stays within the tolerance. */
static value_kind draw_combine(kernel_case *drawn, const scalar_id *choices, int count)
{
    scalar_id combine = drawn->step.combine = choices[test_random_int(0, count - 1)];
    drawn->scale = combine == SCALAR_ADD;
    if (combine == SCALAR_MUL)
        return VALUES_NEAR_ONE;
    return combine == SCALAR_ADD || chance(2) ? VALUES_HOLED : VALUES_WILD;
}

static const scalar_id combiners[] = {SCALAR_ADD, SCALAR_MAX, SCALAR_MIN, SCALAR_MUL, SCALAR_CAST};

/* One of the values so far that has this type, more often a late one; 0 if there is none. */
static int draw_value(const step *step, weft_dtype dtype)
{
    int chosen = 0;
    for (int value = 1; value < step->operand_count + step->instruction_count; value++)
        if (step_value_dtype(step, value) == dtype && (!chosen || chance(3)))
            chosen = value;
    return chosen;
}

static weft_dtype result_dtype(scalar_id function, weft_dtype dtype, weft_dtype cast_to)
{
    return function == SCALAR_CAST             ? cast_to
           : scalar_table[function].gives_bool ? WEFT_BOOL
                                               : dtype;
}

/* Only the last instruction may be a costly one, which libraries round in their own ways: a
 * comparison or a cast after it would blow the difference up. */
static void try_instruction(kernel_case *drawn, bool last)
{
    step *step = &drawn->step;
    int value_count = step->operand_count + step->instruction_count;
    int chosen = chance(2) ? value_count - 1 : (int)test_random_int(1, value_count - 1);
    weft_dtype dtype = step_value_dtype(step, chosen);
    scalar_id function = (scalar_id)test_random_int(0, SCALAR_COUNT - 1);
    if (!dtype_in(dtype, scalar_table[function].types) ||
        (!last && scalar_table[function].cost > 5))
        return;
    instruction made = {function, result_dtype(function, dtype, draw_dtype(DTYPES_ANY))};
    int arity = scalar_table[function].arity;
    for (int i = 0; i < arity; i++)
        made.arguments[i] = draw_value(step, dtype);
    made.arguments[test_random_int(0, arity - 1)] = chosen;
    if (function == SCALAR_WHERE)
        made.arguments[0] = draw_value(step, WEFT_BOOL);
    if (made.arguments[0])
        drawn->program[step->instruction_count++] = made;
}

static void draw_map(kernel_case *drawn, weft_dtype dtype)
{
    bool large = chance(10);
    weft_shape shape = draw_shape((int)test_random_int(1, 4), large ? 1500 : 6000);
    case_start(drawn, PRIMITIVE_MAP, dtype, &shape);
    for (int64_t left = test_random_int(1, large ? MAX_OPERANDS - 1 : 4); left > 0; left--) {
        bool same = drawn->step.operand_count == 1 || !chance(4);
        draw_strides(case_add(drawn, same ? dtype : draw_dtype(DTYPES_ANY), &shape,
                              chance(2) ? VALUES_WILD : VALUES_TAME));
    }
    int length = large && chance(2) ? MAX_INSTRUCTIONS : (int)test_random_int(1, 8);
    while (drawn->step.instruction_count < length)
        try_instruction(drawn, drawn->step.instruction_count == length - 1);
    drawn->operands[0].dtype = drawn->program[length - 1].dtype;
}

static extent *patch_of(kernel_case *drawn, int value)
{
    return drawn->patches + (ptrdiff_t)value * drawn->operands[0].shape.rank;
}

/* A range that lacks a few indices at one end, as a shifted input's does, or else any range. */
static extent draw_side(int64_t length)
{
    int64_t lacking = test_random_int(0, min_int(2, length - 1));
    if (!chance(4))
        return chance(2) ? (extent){lacking, length} : (extent){0, length - lacking};
    int64_t begin = test_random_int(0, length - 1);
    return (extent){begin, test_random_int(begin + 1, length)};
}

/* Adds an input that covers the result, or else a patch of it that may be empty. With `is_shifted`
 * it has the result's strides or is a scalar, as in a stencil. */
static void add_patched(kernel_case *drawn, weft_dtype dtype, bool covers, bool is_shifted)
{
    weft_shape shape = drawn->operands[0].shape;
    extent *patch = patch_of(drawn, drawn->step.operand_count);
    bool is_empty = !covers && chance(10), is_scalar = chance(4);
    for (int axis = 0; axis < shape.rank; axis++) {
        extent whole = {0, is_empty ? 0 : shape.dims[axis]};
        patch[axis] = covers || is_empty || chance(2) ? whole : draw_side(whole.end);
        shape.dims[axis] = max_int(1, extent_length(patch[axis]));
    }
    operand *input = case_add(drawn, dtype, &shape, chance(2) ? VALUES_WILD : VALUES_TAME);
    for (int axis = 0; axis < shape.rank && is_shifted; axis++)
        input->strides[axis] = is_scalar ? 0 : drawn->operands[0].strides[axis];
    if (!is_shifted)
        draw_strides(input);
}

static int add_instruction(kernel_case *drawn, instruction added)
{
    drawn->program[drawn->step.instruction_count] = added;
    return drawn->step.operand_count + drawn->step.instruction_count++;
}

/* The first two inputs cover the result. Each of the others, or something made of it, is chosen
 * within its patch, and is then combined with all that came before. */
static void draw_piecewise(kernel_case *drawn, weft_dtype dtype)
{
    static const scalar_id joins[] = {SCALAR_ADD, SCALAR_SUB, SCALAR_MUL, SCALAR_MAX};
    weft_shape shape = draw_any_shape(1);
    case_start(drawn, PRIMITIVE_PIECEWISE, dtype, &shape);
    drawn->step.patches = drawn->patches;
    bool is_stencil = chance(2), computes = dtype_in(dtype, DTYPES_NUMBER);
    int inputs = (int)test_random_int(3, chance(10) ? MAX_INSTRUCTIONS / 3 : 7), total = 1;
    for (int i = 1; i <= inputs; i++)
        add_patched(drawn, dtype, i <= 2, is_stencil);
    for (int i = 3; i <= inputs; i++) {
        int inside = i;
        if (computes && chance(3))
            inside = add_instruction(drawn, (instruction){SCALAR_MUL, dtype, {i, total}});
        bool joins_total = computes && !chance(4);
        int choice = add_instruction(
            drawn, (instruction){SCALAR_WHERE, dtype, {0, inside, joins_total ? 2 : total}});
        memcpy(patch_of(drawn, choice), patch_of(drawn, i), (size_t)shape.rank * sizeof(extent));
        instruction join = {joins[test_random() % COUNT_OF(joins)], dtype, {total, choice}};
        total = joins_total ? add_instruction(drawn, join) : choice;
    }
}

void case_of_function(kernel_case *drawn, scalar_id function, weft_dtype dtype, weft_dtype cast_to,
                      int64_t count)
{
    weft_dtype result = result_dtype(function, dtype, cast_to);
    case_start(drawn, PRIMITIVE_MAP, result, SHAPE(count));
    drawn->program[drawn->step.instruction_count++] = (instruction){function, result};
    for (int i = 0; i < scalar_table[function].arity; i++) {
        bool condition = function == SCALAR_WHERE && i == 0;
        case_add(drawn, condition ? WEFT_BOOL : dtype, SHAPE(count), VALUES_WILD);
        drawn->program[0].arguments[i] = i + 1;
    }
}

static void draw_copy(kernel_case *drawn, weft_dtype dtype)
{
    weft_shape shape = draw_any_shape(1);
    case_start(drawn, PRIMITIVE_COPY, dtype, &shape);
    draw_strides(case_add(drawn, dtype, &shape, VALUES_WILD));
}

static void draw_concat(kernel_case *drawn, weft_dtype dtype)
{
    weft_shape shape = draw_any_shape(1);
    int axis = (int)test_random_int(0, shape.rank - 1);
    start_with_outer(drawn, PRIMITIVE_CONCAT, dtype, &shape, axis);
    for (int64_t left = shape.dims[axis]; left > 0; left -= shape.dims[axis]) {
        bool last = drawn->step.operand_count == MAX_INPUTS;
        shape.dims[axis] = last ? left : draw_length(left);
        draw_strides(case_add(drawn, dtype, &shape, VALUES_WILD));
    }
}

static void draw_embed(kernel_case *drawn, weft_dtype dtype)
{
    weft_shape shape = draw_any_shape(1);
    int outer = (int)test_random_int(0, shape.rank - 1);
    start_with_outer(drawn, PRIMITIVE_EMBED, dtype, &shape, outer);
    for (int axis = 0; axis < shape.rank; axis++) {
        drawn->steps[axis] = 1;
        if (axis < outer)
            continue;
        int64_t stride = chance(2) ? 1 : test_random_int(1, 3);
        int64_t count = test_random_int(1, divide_up(shape.dims[axis], stride));
        int64_t low = test_random_int(0, shape.dims[axis] - 1 - (count - 1) * stride);
        bool reversed = chance(4);
        drawn->starts[axis] = reversed ? low + (count - 1) * stride : low;
        drawn->steps[axis] = reversed ? -stride : stride;
        shape.dims[axis] = count;
    }
    draw_strides(case_add(drawn, dtype, &shape, VALUES_WILD));
}

static void draw_reduce(kernel_case *drawn, weft_dtype dtype)
{
    weft_shape shape = draw_shape((int)test_random_int(2, 4), 12000);
    weft_shape kept = shape;
    kept.rank = (int)test_random_int(1, shape.rank - 1);
    case_start(drawn, PRIMITIVE_REDUCE, dtype, &kept);
    draw_strides(case_add(drawn, dtype, &shape, draw_combine(drawn, combiners, 4)));
}

static void draw_argreduce(kernel_case *drawn, weft_dtype dtype)
{
    weft_shape shape = draw_any_shape(2);
    weft_shape kept = shape;
    kept.rank--;
    case_start(drawn, PRIMITIVE_ARGREDUCE, WEFT_INT64, &kept);
    draw_strides(case_add(drawn, dtype, &shape, draw_combine(drawn, combiners + 1, 2)));
    drawn->step.last = chance(2);
}

static void draw_prefix(kernel_case *drawn, weft_dtype dtype)
{
    weft_shape shape = draw_any_shape(1);
    start_with_outer(drawn, PRIMITIVE_PREFIX, dtype, &shape, shape.rank - 1);
    draw_strides(case_add(drawn, dtype, &shape, VALUES_HOLED));
    drawn->scale = 1;
    if (--shape.rank && chance(3))
        draw_strides(
            case_add(drawn, dtype == WEFT_FLOAT32 ? WEFT_FLOAT64 : dtype, &shape, VALUES_TAME));
}

static void draw_sort(kernel_case *drawn, weft_dtype dtype)
{
    weft_shape shape = draw_any_shape(1);
    weft_shape kept = shape;
    int64_t length = shape.dims[shape.rank - 1], *count = &kept.dims[shape.rank - 1];
    if (!chance(3))
        *count = draw_length(length);
    start_with_outer(drawn, PRIMITIVE_SORT, WEFT_INT64, &kept, shape.rank - 1);
    draw_strides_before(case_add(drawn, dtype, &shape, draw_combine(drawn, combiners + 1, 2)),
                        shape.rank - 1);
    if (--shape.rank && chance(3)) {
        drawn->step.run_length = draw_length(length);
        drawn->index_limit = length - *count + 1;
        draw_strides(case_add(drawn, WEFT_INT64, &shape, VALUES_PLACE));
    }
}

static void add_index(kernel_case *drawn, const weft_shape *shape, int64_t limit)
{
    operand *index = case_add(drawn, WEFT_INT64, shape, VALUES_INDEX);
    draw_strides(index);
    if (chance(2))
        index->strides[shape->rank - 1] = 0;
    drawn->index_limit = limit;
}

static void draw_gather(kernel_case *drawn, weft_dtype dtype)
{
    weft_shape shape = draw_shape((int)test_random_int(1, 3), 1000);
    weft_shape table = shape;
    table.dims[table.rank++] = draw_length(12);
    case_start(drawn, PRIMITIVE_GATHER, dtype, &shape);
    draw_strides(case_add(drawn, dtype, &table, VALUES_WILD));
    add_index(drawn, &shape, table.dims[shape.rank]);
}

/* A column of places, repeated along the rows of a matrix of this shape. */
static void add_places(kernel_case *drawn, const weft_shape *shape, value_kind values)
{
    operand *places = case_add(drawn, WEFT_INT64, shape, values);
    places->strides[0] = 1;
    places->strides[1] = 0;
}

static void draw_scatter(kernel_case *drawn, weft_dtype dtype)
{
    bool has_runs = chance(4);
    weft_shape updates = draw_shape(has_runs ? 2 : (int)test_random_int(1, 3), 1000);
    int axis = has_runs ? 0 : (int)test_random_int(0, updates.rank - 1);
    weft_shape shape = updates;
    shape.dims[axis] = draw_length(12);
    start_with_outer(drawn, PRIMITIVE_SCATTER, dtype, &shape, axis);
    value_kind values = dtype_in(dtype, DTYPES_STORAGE) /* these are only moved */
                            ? draw_combine(drawn, (scalar_id[]){SCALAR_CAST}, 1)
                            : draw_combine(drawn, combiners, COUNT_OF(combiners));
    draw_strides(case_add(drawn, dtype, &shape, values));
    if (chance(2)) {
        drawn->step.first_index = test_random_int(0, 9);
        drawn->step.index_length =
            drawn->step.first_index + shape.dims[axis] + test_random_int(0, 9);
    }
    drawn->index_limit = step_index_length(&drawn->step);
    if (has_runs) {
        drawn->step.run_length = draw_length(updates.dims[0]);
        drawn->step.bucket_bits = (int)test_random_int(0, 3);
        add_places(drawn, &updates, VALUES_PLACE);
    } else {
        add_index(drawn, &updates, drawn->index_limit);
    }
    draw_strides(case_add(drawn, dtype, &updates, values));
    if (has_runs && chance(2))
        add_places(drawn, &updates, VALUES_ROW);
}

static void draw_epilogue(kernel_case *drawn)
{
    const operand *result = &drawn->operands[0];
    epilogue *epilogue = &drawn->step.epilogue;
    if (chance(2)) {
        epilogue->bias = drawn->step.operand_count;
        operand *bias = case_add(drawn, result->dtype,
                                 SHAPE(result->shape.dims[result->shape.rank - 1]), VALUES_TAME);
        bias->follows = 0;
        bias->constant = chance(2);
    }
    if (chance(3)) {
        epilogue->residual = drawn->step.operand_count;
        case_add(drawn, result->dtype, &result->shape, VALUES_HOLED);
    }
    epilogue->relu = chance(2);
    drawn->scale = 1;
}

static void draw_matmul(kernel_case *drawn, weft_dtype dtype)
{
    int batch_rank = chance(2) ? 0 : (int)test_random_int(1, 2);
    weft_shape sizes = draw_shape(3, batch_rank ? 40000 : 400000);
    if (chance(3))
        sizes = *SHAPE(test_random_int(1, 70), test_random_int(1, 70), test_random_int(1, 70));
    weft_shape shapes[3] = {{.rank = batch_rank + 2}};
    for (int axis = 0; axis < batch_rank; axis++)
        shapes[0].dims[axis] = test_random_int(1, 3);
    shapes[1] = shapes[2] = shapes[0];
    shapes[0].dims[batch_rank] = shapes[1].dims[batch_rank] = min_int(sizes.dims[0], 300);
    shapes[0].dims[batch_rank + 1] = shapes[2].dims[batch_rank + 1] = min_int(sizes.dims[1], 300);
    shapes[1].dims[batch_rank + 1] = shapes[2].dims[batch_rank] = min_int(sizes.dims[2], 1100);

    start_with_outer(drawn, PRIMITIVE_MATMUL, dtype, &shapes[0], batch_rank + 1);
    draw_strides(case_add(drawn, dtype, &shapes[1], chance(4) ? VALUES_HOLED : VALUES_TAME));
    operand *b = case_add(drawn, dtype, &shapes[2], VALUES_TAME);
    draw_strides(b);
    b->follows = batch_rank;
    b->constant = chance(2);
    draw_epilogue(drawn);
}

/* A window, the image[n, S.., c] under it, and its positions[n, P.., c]. */
typedef struct drawn_window {
    window window;
    weft_shape image, positions;
    int64_t taps;
} drawn_window;

static drawn_window draw_window(int64_t channels)
{
    /* The windows of real networks, which tuned kernels single out. */
    bool usual = chance(3);
    int64_t usual_size = chance(3) ? 1 : 3;
    int64_t usual_stride = chance(3) ? 2 : 1;
    int rank = usual ? 2 : (int)test_random_int(1, MAX_SPATIAL);
    drawn_window drawn = {{rank}, {rank + 2, {test_random_int(1, 2)}}, .taps = 1};
    drawn.image.dims[rank + 1] = channels;
    drawn.positions = drawn.image;
    window *window = &drawn.window;
    for (int axis = 0; axis < rank; axis++) {
        window->size[axis] = usual ? usual_size : test_random_int(1, rank == 1 ? 20 : 3);
        window->stride[axis] = usual ? usual_stride : test_random_int(1, 3);
        window->dilation[axis] = usual || !chance(3) ? 1 : test_random_int(2, 3);
        window->pad[axis] = usual ? usual_size / 2 : test_random_int(0, 2);
        int64_t end_pad = usual ? window->pad[axis] : test_random_int(0, 3);
        int64_t span = (window->size[axis] - 1) * window->dilation[axis] + 1;
        int64_t least = max_int(1, span - window->pad[axis] - end_pad);
        int64_t length = least + test_random_int(0, channels > 200 ? 1 : 40 / rank / rank);
        drawn.image.dims[axis + 1] = length;
        drawn.positions.dims[axis + 1] =
            (length + window->pad[axis] + end_pad - span) / window->stride[axis] + 1;
        drawn.taps *= window->size[axis];
    }
    return drawn;
}

static void start_window(kernel_case *drawn, primitive primitive, weft_dtype dtype,
                         const weft_shape *shape, const window *window)
{
    start_with_outer(drawn, primitive, dtype, shape, 1);
    drawn->step.window = *window;
}

static void draw_conv(kernel_case *drawn, weft_dtype dtype)
{
    bool depthwise = chance(6);
    int64_t groups = depthwise ? draw_length(40) : chance(4) ? test_random_int(2, 3) : 1;
    int64_t inputs = depthwise ? 1 : draw_length(65 / groups);
    int64_t outputs = depthwise && !chance(4) ? 1 : draw_length(65 / groups);
    drawn_window slid = draw_window(groups * inputs);
    int rank = slid.image.rank;
    weft_shape weights = {rank, {groups * outputs}};
    for (int axis = 0; axis < slid.window.rank; axis++)
        weights.dims[axis + 1] = slid.window.size[axis];
    weights.dims[rank - 1] = inputs;
    slid.positions.dims[rank - 1] = groups * outputs;

    start_window(drawn, PRIMITIVE_CONV, dtype, &slid.positions, &slid.window);
    drawn->step.groups = groups;
    case_add(drawn, dtype, &slid.image, VALUES_TAME);
    operand *w = case_add(drawn, dtype, &weights, VALUES_TAME);
    draw_strides(w);
    w->follows = 0;
    w->constant = !chance(3);
    draw_epilogue(drawn);
}

static void draw_pool(kernel_case *drawn, weft_dtype dtype)
{
    drawn_window slid = draw_window(chance(20) ? 1100 : draw_length(70));
    start_window(drawn, PRIMITIVE_POOL, dtype, &slid.positions, &slid.window);
    case_add(drawn, dtype, &slid.image, draw_combine(drawn, combiners, 2));
}

static weft_shape patches_shape(const drawn_window *slid)
{
    weft_shape shape = slid->positions;
    shape.dims[shape.rank] = shape.dims[shape.rank - 1];
    shape.dims[shape.rank++ - 1] = slid->taps;
    return shape;
}

static void draw_unfold(kernel_case *drawn, weft_dtype dtype)
{
    drawn_window slid = draw_window(draw_length(35));
    weft_shape patches = patches_shape(&slid);
    start_window(drawn, PRIMITIVE_UNFOLD, dtype, &patches, &slid.window);
    case_add(drawn, dtype, &slid.image, VALUES_WILD);
}

static void draw_fold(kernel_case *drawn, weft_dtype dtype)
{
    drawn_window slid = draw_window(draw_length(35));
    weft_shape patches = patches_shape(&slid);
    start_window(drawn, PRIMITIVE_FOLD, dtype, &slid.image, &slid.window);
    case_add(drawn, dtype, &patches, VALUES_HOLED);
    drawn->scale = 1;
}

static void draw_rows(kernel_case *drawn, primitive primitive, weft_dtype dtype, value_kind values)
{
    weft_shape shape = draw_any_shape(1);
    start_with_outer(drawn, primitive, dtype, &shape, shape.rank - 1);
    draw_strides_before(case_add(drawn, dtype, &shape, values), shape.rank - 1);
}

static void draw_softmax(kernel_case *drawn, weft_dtype dtype)
{
    draw_rows(drawn, PRIMITIVE_SOFTMAX, dtype, chance(2) ? VALUES_LOGITS : VALUES_HOLED);
    drawn->step.logarithm = chance(2);
    drawn->scale = drawn->step.logarithm ? 1e-2 : 1e-30;
}

static void draw_normalize(kernel_case *drawn, weft_dtype dtype)
{
    draw_rows(drawn, PRIMITIVE_NORMALIZE, dtype, chance(2) ? VALUES_NEAR_ONE : VALUES_HOLED);
    drawn->step.epsilon = chance(2) ? 1e-5 : 1e-12;
    drawn->scale = 1e-2;
}

/* Half of the lengths have only small factors, and so take several passes. */
static int64_t draw_fourier_length(void)
{
    static const int64_t factors[] = {2, 2, 2, 4, 8, 3, 5, 7, 11, 13};
    if (chance(2))
        return draw_length(127);
    int64_t length = 1;
    for (int64_t most = test_random_int(2, 60); length < most;)
        length *= factors[test_random_int(0, COUNT_OF(factors) - 1)];
    return length;
}

static int64_t draw_fourier_count(int64_t length)
{
    return chance(2) ? length : chance(2) ? length / 2 + 1 : test_random_int(1, length);
}

static void draw_fft(kernel_case *drawn, weft_dtype dtype)
{
    int64_t length = draw_fourier_length();
    fourier fourier = {chance(2) ? 1 : 0.3, (int32_t)length, chance(2),
                       chance(4),           chance(4),       chance(2)};
    weft_shape shape = draw_shape((int)test_random_int(0, 3), 4000 / length + 1);
    int outer = chance(2) ? shape.rank : (int)test_random_int(0, shape.rank);
    for (int axis = shape.rank - 1; axis >= outer; axis--)
        shape.dims[axis + 1 + fourier.is_planar] = shape.dims[axis];
    shape.rank += 2;
    int axis = outer + fourier.is_planar, parts_axis = fourier.is_planar ? outer : shape.rank - 1;
    shape.dims[axis] = draw_fourier_count(length);
    shape.dims[parts_axis] = chance(3) ? 1 : 2;
    start_with_outer(drawn, PRIMITIVE_FFT, dtype, &shape, outer);
    drawn->step.fourier = fourier;
    drawn->scale = 1;
    shape.dims[axis] = draw_fourier_count(length);
    shape.dims[parts_axis] = 1;
    for (int parts = chance(3) ? 1 : 2; parts > 0; parts--)
        draw_strides(case_add(drawn, dtype, &shape, VALUES_TAME));
    if (drawn->step.operand_count == 3 && chance(2))
        drawn->operands[2] = drawn->operands[1];
}

static void draw_attention(kernel_case *drawn, weft_dtype dtype)
{
    int64_t batch = test_random_int(1, 2), heads = test_random_int(1, 2);
    int64_t queries = draw_length(70), keys = draw_length(9000 / queries / batch / heads / 4 + 140);
    int64_t key_depth = draw_length(keys * queries > 500 ? 3 : 40), depth = draw_length(9);
    start_with_outer(drawn, PRIMITIVE_ATTENTION, dtype, SHAPE(batch, queries, heads, depth), 2);
    drawn->scale = 1;
    drawn->step.scale = chance(2) ? 1 : -0.3;
    drawn->step.hides = chance(2);
    drawn->step.clears_nan = chance(2);
    const weft_shape shapes[] = {*SHAPE(batch, queries, heads, key_depth),
                                 *SHAPE(batch, keys, heads, key_depth),
                                 *SHAPE(batch, keys, heads, depth)};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        draw_strides(case_add(drawn, dtype, &shapes[i], chance(6) ? VALUES_HOLED : VALUES_TAME));
    if (!chance(4))
        draw_strides(case_add(drawn, dtype, SHAPE(batch, queries, heads, keys), VALUES_MASK));
}

static void draw_adjoint(kernel_case *drawn, primitive primitive, weft_dtype dtype)
{
    drawn_window slid = draw_window(draw_length(20));
    weft_shape *x = &slid.image, *y = &slid.positions, w = *x;
    x->dims[0] = y->dims[0] = test_random_int(1, 4);
    w.dims[0] = y->dims[y->rank - 1] = draw_length(20);
    for (int axis = 0; axis < slid.window.rank; axis++)
        w.dims[axis + 1] = slid.window.size[axis];
    bool has_parts = primitive == PRIMITIVE_CONV_WEIGHTS;
    weft_shape shapes[] = {has_parts ? w : *x, has_parts ? *x : *y, has_parts ? *y : w};
    int64_t parts = test_random_int(1, 2);
    for (size_t i = 0; i < COUNT_OF(shapes) && has_parts; i++) {
        for (int axis = shapes[i].rank++; axis > 0; axis--)
            shapes[i].dims[axis] = shapes[i].dims[axis - 1];
        shapes[i].dims[0] = parts;
    }
    start_window(drawn, primitive, dtype, &shapes[0], &slid.window);
    case_add(drawn, dtype, &shapes[1], VALUES_TAME);
    case_add(drawn, dtype, &shapes[2], VALUES_TAME)->follows = has_parts;
    drawn->scale = 1;
}

static void draw_conv_input(kernel_case *drawn, weft_dtype dtype)
{
    draw_adjoint(drawn, PRIMITIVE_CONV_INPUT, dtype);
}

static void draw_conv_weights(kernel_case *drawn, weft_dtype dtype)
{
    draw_adjoint(drawn, PRIMITIVE_CONV_WEIGHTS, dtype);
}

/* A batch of m x n matrices, stored by rows or by columns, for a result of this size. */
static void draw_panel(kernel_case *drawn, primitive primitive, weft_dtype dtype, int64_t m,
                       int64_t n, int64_t rows, int64_t columns)
{
    int64_t batch = test_random_int(1, 3);
    start_with_outer(drawn, primitive, dtype, SHAPE(batch, rows, columns), 1);
    drawn->scale = 1;
    operand *x = case_add(drawn, dtype, SHAPE(batch, m, n), m == n ? VALUES_DOMINANT : VALUES_TAME);
    if (chance(2)) {
        x->strides[1] = 1;
        x->strides[2] = m;
    }
}

static void draw_cholesky(kernel_case *drawn, weft_dtype dtype)
{
    int64_t n = draw_length(40);
    draw_panel(drawn, PRIMITIVE_CHOLESKY, dtype, n, n, n, n);
}

static void draw_substitute(kernel_case *drawn, weft_dtype dtype)
{
    int64_t n = draw_length(24), k = draw_length(40);
    bool from_right = chance(2);
    draw_panel(drawn, PRIMITIVE_SUBSTITUTE, dtype, n, n, from_right ? k : n, from_right ? n : k);
    drawn->step.from_right = from_right;
    drawn->step.upper = chance(2);
    drawn->step.unit = chance(2);
    draw_strides(case_add(drawn, dtype, &drawn->operands[0].shape, VALUES_TAME));
}

static void draw_lu(kernel_case *drawn, weft_dtype dtype)
{
    int64_t n = draw_length(9), m = n + 2 * (draw_length(20) - 1);
    draw_panel(drawn, PRIMITIVE_LU, dtype, m, n, m, n + 2);
}

static void draw_reflect(kernel_case *drawn, weft_dtype dtype)
{
    int64_t n = draw_length(9), m = n + 2 * (draw_length(65) - 1);
    draw_panel(drawn, PRIMITIVE_REFLECT, dtype, m, n, m + 2 * n, n);
}

static void draw_svd(kernel_case *drawn, weft_dtype dtype)
{
    int64_t n = draw_length(9);
    draw_panel(drawn, PRIMITIVE_SVD, dtype, n, n, 2 * n + 1, n);
}

static void draw_eigh(kernel_case *drawn, weft_dtype dtype)
{
    int64_t n = chance(3) ? test_random_int(TINY_SIDE + 1, TINY_SIDE + 3) : draw_length(9);
    draw_panel(drawn, PRIMITIVE_EIGH, dtype, n, n, 1 + n, n);
}

/* Adds the operands that both products of a sparse matrix have. Returns the type of the indices. */
static weft_dtype start_sparse_product(kernel_case *drawn, primitive primitive, weft_dtype dtype)
{
    int64_t width = chance(3) ? 1 : test_random_int(2, 70), entries = draw_length(700);
    weft_dtype index_dtype = draw_dtype(DTYPES_INDEX);
    start_with_outer(drawn, primitive, dtype, SHAPE(draw_length(40), width), 1);
    drawn->index_limit = draw_length(40);
    draw_strides(case_add(drawn, dtype, &drawn->operands[0].shape, VALUES_HOLED));
    operand *factor = case_add(drawn, dtype, SHAPE(drawn->index_limit, width), VALUES_HOLED);
    if (chance(4))
        draw_strides(factor);
    draw_strides(case_add(drawn, dtype, SHAPE(entries), VALUES_TAME));
    case_add(drawn, index_dtype, SHAPE(entries),
             primitive == PRIMITIVE_COO_PRODUCT && chance(2) ? VALUES_INDEX : VALUES_PLACE);
    return index_dtype;
}

/* case_fill draws the rows of these three, and their bounds or their starts. */
static void draw_coo_product(kernel_case *drawn, weft_dtype dtype)
{
    weft_dtype index_dtype = start_sparse_product(drawn, PRIMITIVE_COO_PRODUCT, dtype);
    int64_t entries = drawn->operands[SPARSE_VALUES].shape.dims[0];
    case_add(drawn, index_dtype, SHAPE(entries), VALUES_PLACE);
    if (chance(3))
        return;
    drawn->step.first_index = test_random_int(0, 30);
    drawn->step.index_length =
        drawn->step.first_index + drawn->operands[0].shape.dims[0] + test_random_int(0, 30);
    drawn->step.run_length = chance(3) ? 0 : draw_length(entries);
    for (int i = 0; i < 2 && drawn->step.run_length; i++)
        case_add(drawn, index_dtype, SHAPE(entries / drawn->step.run_length), VALUES_PLACE);
}

static void draw_csr_product(kernel_case *drawn, weft_dtype dtype)
{
    weft_dtype index_dtype = start_sparse_product(drawn, PRIMITIVE_CSR_PRODUCT, dtype);
    case_add(drawn, index_dtype, SHAPE(drawn->operands[0].shape.dims[0] + 1), VALUES_PLACE);
    drawn->step.first_entry = test_random_int(0, 9);
    drawn->step.first_column = test_random_int(0, 9);
}

static void draw_entry_rows(kernel_case *drawn, weft_dtype dtype)
{
    dtype = dtype_in(dtype, DTYPES_INDEX) ? dtype : WEFT_INT32;
    case_start(drawn, PRIMITIVE_ENTRY_ROWS, dtype, SHAPE(draw_length(700)));
    case_add(drawn, dtype, SHAPE(draw_length(300) + 1), VALUES_PLACE);
    drawn->index_limit = 1;
    drawn->step.first_entry = chance(2) ? 0 : test_random_int(1, 300);
}

void case_widen_result(kernel_case *drawn)
{
    const epilogue *epilogue = &drawn->step.epilogue;
    drawn->operands[0].dtype = drawn->operands[epilogue->bias].dtype =
        drawn->operands[epilogue->residual].dtype = WEFT_FLOAT32;
}

void case_draw(kernel_case *drawn, primitive primitive, weft_dtype dtype)
{
#define DRAWER(ID, name) draw_##name,
    static void (*const drawers[])(kernel_case *, weft_dtype) = {PRIMITIVES(DRAWER)};
    drawers[primitive](drawn, dtype);
    if (!dtype_in(dtype, DTYPES_HALF) || !primitive_reads_halves(primitive))
        return;
    if (chance(3))
        case_widen_result(drawn);
    if (primitive == PRIMITIVE_ATTENTION && chance(2))
        drawn->operands[4].dtype = WEFT_FLOAT32;
}

void store_by_columns(operand *matrix)
{
    int last = matrix->shape.rank - 1;
    matrix->strides[last - 1] = 1;
    matrix->strides[last] = matrix->shape.dims[last - 1];
}
