/* The reference kernels: the plainest statement of each primitive, which the others are tested
 * against. Each visits elements by their row-major number, and finds their offsets by division.
 *
 * Beside this file, element.h computes single elements of any type, and reference_attention.c has
 * attention. The references for linear algebra are in codelets/cpu/linalg/factor_plain.c. */
#include <math.h>
#include <string.h>

#include "codelets/cpu/lists.h"
#include "codelets/cpu/reference/element.h"

/* The offset of the element that is `number`-th along the axes from `begin` up to `end`. */
static int64_t offset_along(const operand *operand, int begin, int end, int64_t number)
{
    int64_t offset = 0;
    for (int axis = end - 1; axis >= begin; axis--) {
        offset += number % operand->shape.dims[axis] * operand->strides[axis];
        number /= operand->shape.dims[axis];
    }
    return offset;
}

static int64_t offset_of(const operand *operand, int64_t number)
{
    return offset_along(operand, 0, operand->shape.rank, number);
}

static int64_t last_dim(const operand *operand)
{
    return operand->shape.dims[operand->shape.rank - 1];
}

static element load_at(const kernel_call *call, int operand, int64_t offset)
{
    element value = {.uint64 = 0};
    size_t size = weft_dtype_size(call->step->operands[operand].dtype);
    memcpy(&value, (const char *)call->data[operand] + offset * (int64_t)size, size);
    return value;
}

static element load(const kernel_call *call, int operand, int64_t number)
{
    return load_at(call, operand, offset_of(&call->step->operands[operand], number));
}

static void store(const kernel_call *call, int64_t number, element value)
{
    size_t size = weft_dtype_size(call->step->operands[0].dtype);
    memcpy((char *)call->data[0] + number * (int64_t)size, &value, size);
}

static int64_t result_count(const kernel_call *call)
{
    return shape_count(&call->step->operands[0].shape);
}

/* Sums and products of reals are kept "wide", in double. Integers wrap in their own type. */
static weft_dtype wide_dtype(const kernel_call *call)
{
    return step_dtype(call->step) == WEFT_FLOAT32 ? WEFT_FLOAT64 : step_dtype(call->step);
}

static element widen(const kernel_call *call, element value)
{
    return step_dtype(call->step) == WEFT_FLOAT32 ? (element){.float64 = value.float32} : value;
}

static element load_wide(const kernel_call *call, int operand, int64_t number)
{
    return widen(call, load(call, operand, number));
}

static void store_wide(const kernel_call *call, int64_t number, element value)
{
    store(call, number, element_cast(step_dtype(call->step), wide_dtype(call), value));
}

static element apply_wide(const kernel_call *call, scalar_id function, element a, element b)
{
    return element_apply(function, wide_dtype(call), (element[MAX_ARITY]){a, b});
}

static const element zero = {.uint64 = 0};

static element evaluate(const instruction *instruction, const element *values,
                        const weft_dtype *dtypes)
{
    element arguments[MAX_ARITY] = {zero, zero, zero};
    for (int i = 0; i < scalar_table[instruction->function].arity; i++)
        arguments[i] = values[instruction->arguments[i]];
    weft_dtype dtype = dtypes[instruction->arguments[0]];
    if (instruction->function == SCALAR_WHERE)
        return arguments[0].boolean ? arguments[1] : arguments[2];
    if (instruction->function == SCALAR_CAST)
        return element_cast(instruction->dtype, dtype, arguments[0]);
    return element_apply(instruction->function, dtype, arguments);
}

/* The row-major number, within a value's patch, of the result's element; or -1 outside it. */
static int64_t number_in_patch(const step *step, int value, int64_t number)
{
    if (!step->patches)
        return number;
    const weft_shape *shape = &step->operands[0].shape;
    const extent *patch = step_patch(step, value);
    int64_t within = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t place = number / shape_span(shape, axis + 1, shape->rank) % shape->dims[axis];
        if (place < patch[axis].begin || place >= patch[axis].end)
            return -1;
        within = within * extent_length(patch[axis]) + place - patch[axis].begin;
    }
    return within;
}

static weft_error *run_map(const kernel_call *call)
{
    const step *step = call->step;
    element values[MAX_OPERANDS + MAX_INSTRUCTIONS] = {zero};
    weft_dtype dtypes[MAX_OPERANDS + MAX_INSTRUCTIONS] = {WEFT_UNDEFINED};
    for (int64_t i = 0, count = result_count(call); i < count; i++) {
        int value = 1;
        for (; value < step->operand_count; value++) {
            int64_t number = number_in_patch(step, value, i);
            values[value] = number < 0 ? zero : load(call, value, number);
            dtypes[value] = step->operands[value].dtype;
        }
        for (int j = 0; j < step->instruction_count; j++, value++) {
            if (instruction_is_choice(&step->program[j]))
                values[0].boolean = number_in_patch(step, value, i) >= 0;
            values[value] = evaluate(&step->program[j], values, dtypes);
            dtypes[value] = step->program[j].dtype;
        }
        store(call, i, values[value - 1]);
    }
    return NULL;
}

static weft_error *run_copy(const kernel_call *call)
{
    for (int64_t i = 0, count = result_count(call); i < count; i++)
        store(call, i, load(call, 1, i));
    return NULL;
}

static weft_error *run_concat(const kernel_call *call)
{
    const step *step = call->step;
    int64_t written = 0;
    for (int64_t row = 0; row < shape_span(&step->operands[0].shape, 0, step->outer); row++)
        for (int part = 1; part < step->operand_count; part++) {
            const weft_shape *shape = &step->operands[part].shape;
            int64_t length = shape_span(shape, step->outer, shape->rank);
            for (int64_t i = 0; i < length; i++)
                store(call, written++, load(call, part, row * length + i));
        }
    return NULL;
}

static weft_error *run_embed(const kernel_call *call)
{
    const step *step = call->step;
    operand target = step->operands[0];
    memset(call->data[0], 0, shape_bytes(&target.shape, target.dtype));
    operand_make_dense(&target);
    target.shape = step->operands[1].shape;
    int64_t origin = 0;
    for (int axis = 0; axis < target.shape.rank; axis++) {
        origin += step->start[axis] * target.strides[axis];
        target.strides[axis] *= step->step[axis];
    }
    for (int64_t i = 0, count = shape_count(&target.shape); i < count; i++)
        store(call, origin + offset_of(&target, i), load(call, 1, i));
    return NULL;
}

static weft_error *run_reduce(const kernel_call *call)
{
    const step *step = call->step;
    int64_t count = result_count(call);
    int64_t length = shape_count(&step->operands[1].shape) / count;
    for (int64_t i = 0; i < count; i++) {
        element total = load_wide(call, 1, i * length);
        for (int64_t j = 1; j < length; j++)
            total = apply_wide(call, step->combine, total, load_wide(call, 1, i * length + j));
        store_wide(call, i, total);
    }
    return NULL;
}

/* Whether `a` is strictly the better extreme. NaN beats every number. */
static bool beats(const kernel_call *call, element a, element b)
{
    if (apply_wide(call, SCALAR_NOT_EQUAL, b, b).boolean)
        return false;
    return call->step->combine == SCALAR_MAX ? !apply_wide(call, SCALAR_LESS_EQUAL, a, b).boolean
                                             : !apply_wide(call, SCALAR_LESS_EQUAL, b, a).boolean;
}

static weft_error *run_argreduce(const kernel_call *call)
{
    int64_t length = last_dim(&call->step->operands[1]);
    for (int64_t i = 0, count = result_count(call); i < count; i++) {
        int64_t best = 0;
        for (int64_t j = 1; j < length; j++) {
            element holder = load_wide(call, 1, i * length + best);
            element rival = load_wide(call, 1, i * length + j);
            if (call->step->last ? !beats(call, holder, rival) : beats(call, rival, holder))
                best = j;
        }
        store(call, i, (element){.int64 = best});
    }
    return NULL;
}

static weft_error *run_prefix(const kernel_call *call)
{
    int64_t length = last_dim(&call->step->operands[1]);
    element sum = zero;
    for (int64_t i = 0, count = result_count(call); i < count; i++) {
        element term = load_wide(call, 1, i);
        bool has_start = call->step->operand_count > 2;
        sum = has_start && i % length == 0 ? load(call, 2, i / length) : sum;
        sum = has_start || i % length ? apply_wide(call, SCALAR_ADD, sum, term) : term;
        store_wide(call, i, sum);
    }
    return NULL;
}

static bool is_below(const kernel_call *call, int64_t first, int64_t second)
{
    element a = load_wide(call, 1, first), b = load_wide(call, 1, second);
    return apply_wide(call, SCALAR_EQUAL, a, a).boolean &&
           !apply_wide(call, SCALAR_LESS_EQUAL, b, a).boolean;
}

static weft_error *prepare_sort(const step *step, kernel_setup *setup)
{
    setup->scratch_bytes = (size_t)last_dim(&step->operands[1]) * sizeof(int64_t);
    return NULL;
}

/* Inserts each place in turn among those before it, at a point found by bisection. */
static weft_error *run_sort(const kernel_call *call)
{
    int64_t length = last_dim(&call->step->operands[1]);
    int64_t kept = last_dim(&call->step->operands[0]), *row = call->scratch;
    for (int64_t i = 0, count = result_count(call) / kept * length; i < count; i++) {
        int64_t place = i % length, low = 0;
        for (int64_t high = place; low < high;) {
            int64_t middle = (low + high) / 2, rival = i - place + row[middle];
            if (call->step->combine == SCALAR_MAX ? is_below(call, rival, i)
                                                  : is_below(call, i, rival))
                high = middle;
            else
                low = middle + 1;
        }
        memmove(row + low + 1, row + low, (size_t)(place - low) * sizeof *row);
        row[low] = place;
        if (place < length - 1)
            continue;
        int64_t rank = call->step->run_length ? load(call, 2, i / length).int64 : 0;
        memcpy((int64_t *)call->data[0] + i / length * kept, row + rank,
               (size_t)kept * sizeof *row);
    }
    return NULL;
}

static weft_error *run_gather(const kernel_call *call)
{
    const operand *table = &call->step->operands[1];
    int last = table->shape.rank - 1;
    for (int64_t i = 0, count = result_count(call); i < count; i++) {
        int64_t place = 0;
        TRY(index_resolve(load(call, 2, i).int64, last_dim(table), &place));
        int64_t offset = offset_along(table, 0, last, i) + place * table->strides[last];
        store(call, i, load_at(call, 1, offset));
    }
    return NULL;
}

static weft_error *run_scatter(const kernel_call *call)
{
    const step *step = call->step;
    const weft_shape *updates = &step->operands[3].shape;
    int64_t length = step->operands[0].shape.dims[step->outer];
    int64_t inner = shape_span(updates, step->outer + 1, updates->rank);
    TRY(call->data[0] == call->data[1] ? NULL : run_copy(call));
    for (int64_t i = 0, count = shape_count(updates); i < count; i++) {
        int64_t place = 0;
        TRY(index_resolve(load(call, 2, i).int64, step_index_length(step), &place));
        place -= step->first_index;
        if (place < 0 || place >= length)
            continue;
        int64_t row = i / inner / updates->dims[step->outer];
        int64_t target = (row * length + place) * inner + i % inner;
        bool has_sources = step->operand_count > 4;
        element value = load(call, 3, has_sources ? load(call, 4, i).int64 * inner + i % inner : i);
        if (step->combine != SCALAR_CAST)
            value = element_apply(step->combine, step_dtype(step),
                                  (element[MAX_ARITY]){load_at(call, 0, target), value});
        store(call, target, value);
    }
    return NULL;
}

/* Adds to a wide `sum` the products of `length` elements of operands 1 and 2. */
static element add_products(const kernel_call *call, element sum, int64_t length,
                            const int64_t offsets[2], const int64_t strides[2])
{
    weft_dtype dtype = step_dtype(call->step);
    for (int64_t k = 0; k < length; k++) {
        int64_t a = offsets[0] + k * strides[0];
        int64_t b = offsets[1] + k * strides[1];
        /* Whole models run through here when they are checked, so reals avoid element_apply. */
        if (dtype == WEFT_FLOAT32) {
            sum.float64 += (double)((float *)call->data[1])[a] * ((float *)call->data[2])[b];
        } else if (dtype == WEFT_FLOAT64) {
            sum.float64 += ((double *)call->data[1])[a] * ((double *)call->data[2])[b];
        } else {
            element term = apply_wide(call, SCALAR_MUL, load_at(call, 1, a), load_at(call, 2, b));
            sum = apply_wide(call, SCALAR_ADD, sum, term);
        }
    }
    return sum;
}

static void store_with_epilogue(const kernel_call *call, int64_t number, element sum)
{
    const epilogue *epilogue = &call->step->epilogue;
    int64_t column = number % last_dim(&call->step->operands[0]);
    if (epilogue->bias)
        sum = apply_wide(call, SCALAR_ADD, sum, widen(call, load_at(call, epilogue->bias, column)));
    if (epilogue->residual)
        sum = apply_wide(call, SCALAR_ADD, sum, load_wide(call, epilogue->residual, number));
    if (epilogue->relu)
        sum = apply_wide(call, SCALAR_RELU, sum, zero);
    store_wide(call, number, sum);
}

static weft_error *run_matmul(const kernel_call *call)
{
    const operand *a = &call->step->operands[1];
    const operand *b = &call->step->operands[2];
    int batch_rank = a->shape.rank - 2;
    int64_t rows = a->shape.dims[batch_rank];
    int64_t columns = last_dim(b);
    const int64_t strides[] = {a->strides[batch_rank + 1], b->strides[batch_rank]};
    for (int64_t i = 0, count = result_count(call); i < count; i++) {
        const int64_t offsets[] = {offset_along(a, 0, batch_rank + 1, i / columns),
                                   offset_along(b, 0, batch_rank, i / columns / rows) +
                                       i % columns * b->strides[batch_rank + 1]};
        store_with_epilogue(call, i, add_products(call, zero, last_dim(a), offsets, strides));
    }
    return NULL;
}

static int64_t tap_count(const window *window)
{
    int64_t count = 1;
    for (int axis = 0; axis < window->rank; axis++)
        count *= window->size[axis];
    return count;
}

/* The pixel of image[n, S.., c] that a tap of the window at positions[n, P..] reads; -1 for
 * padding. Pixels, positions and taps are all given by their row-major number. */
static int64_t tap_pixel(const window *window, const operand *image, const operand *positions,
                         int64_t position, int64_t tap)
{
    int64_t pixel = 0;
    int64_t pitch = 1;
    for (int axis = (int)window->rank - 1; axis >= 0; axis--) {
        int64_t at = position % positions->shape.dims[axis + 1] * window->stride[axis] +
                     tap % window->size[axis] * window->dilation[axis] - window->pad[axis];
        if (at < 0 || at >= image->shape.dims[axis + 1])
            return -1;
        pixel += at * pitch;
        pitch *= image->shape.dims[axis + 1];
        position /= positions->shape.dims[axis + 1];
        tap /= window->size[axis];
    }
    return position * pitch + pixel;
}

static weft_error *run_conv(const kernel_call *call)
{
    const step *step = call->step;
    const operand *result = &step->operands[0];
    const operand *x = &step->operands[1];
    const operand *w = &step->operands[2];
    int64_t taps = tap_count(&step->window);
    const int64_t strides[] = {1, w->strides[w->shape.rank - 1]};
    for (int64_t i = 0, count = result_count(call); i < count; i++) {
        int64_t filter = i % last_dim(result);
        int64_t group = filter / (last_dim(result) / step->groups);
        element sum = zero;
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t pixel = tap_pixel(&step->window, x, result, i / last_dim(result), tap);
            const int64_t offsets[] = {pixel * last_dim(x) + group * last_dim(w),
                                       offset_of(w, (filter * taps + tap) * last_dim(w))};
            if (pixel >= 0)
                sum = add_products(call, sum, last_dim(w), offsets, strides);
        }
        store_with_epilogue(call, i, sum);
    }
    return NULL;
}

static weft_error *run_pool(const kernel_call *call)
{
    const step *step = call->step;
    const operand *x = &step->operands[1];
    int64_t channels = last_dim(x);
    for (int64_t i = 0, count = result_count(call); i < count; i++) {
        element total = element_identity(step->combine, wide_dtype(call));
        for (int64_t tap = 0; tap < tap_count(&step->window); tap++) {
            int64_t pixel = tap_pixel(&step->window, x, &step->operands[0], i / channels, tap);
            if (pixel >= 0)
                total = apply_wide(call, step->combine, total,
                                   widen(call, load_at(call, 1, pixel * channels + i % channels)));
        }
        store_wide(call, i, total);
    }
    return NULL;
}

static weft_error *run_unfold(const kernel_call *call)
{
    const step *step = call->step;
    const operand *x = &step->operands[1];
    int64_t channels = last_dim(x);
    int64_t taps = tap_count(&step->window);
    for (int64_t i = 0, count = result_count(call); i < count; i++) {
        int64_t cell = i / channels;
        int64_t pixel = tap_pixel(&step->window, x, &step->operands[0], cell / taps, cell % taps);
        store(call, i, pixel < 0 ? zero : load_at(call, 1, pixel * channels + i % channels));
    }
    return NULL;
}

static weft_error *prepare_fold(const step *step, kernel_setup *setup)
{
    const weft_shape *shape = &step->operands[0].shape;
    setup->scratch_bytes = (size_t)shape_span(shape, 1, shape->rank) * sizeof(element);
    return NULL;
}

/* Takes one image at a time, and keeps its wide sums in the scratch. */
static weft_error *run_fold(const kernel_call *call)
{
    const step *step = call->step;
    const operand *result = &step->operands[0];
    const operand *x = &step->operands[1];
    int64_t channels = last_dim(x);
    int64_t taps = tap_count(&step->window);
    int64_t sum_count = shape_span(&result->shape, 1, result->shape.rank);
    int64_t term_count = shape_span(&x->shape, 1, x->shape.rank);
    element *sums = call->scratch;
    for (int64_t image = 0; image < result->shape.dims[0]; image++) {
        memset(sums, 0, (size_t)sum_count * sizeof *sums);
        for (int64_t i = 0; i < term_count; i++) {
            int64_t cell = i / channels;
            int64_t pixel = tap_pixel(&step->window, result, x, cell / taps, cell % taps);
            if (pixel < 0)
                continue;
            element *sum = &sums[pixel * channels + i % channels];
            *sum = apply_wide(call, SCALAR_ADD, *sum, load_wide(call, 1, image * term_count + i));
        }
        for (int64_t i = 0; i < sum_count; i++)
            store_wide(call, image * sum_count + i, sums[i]);
    }
    return NULL;
}

static weft_error *run_softmax(const kernel_call *call)
{
    int64_t length = last_dim(&call->step->operands[1]);
    for (int64_t row = 0, count = result_count(call); row < count; row += length) {
        double peak = -INFINITY;
        for (int64_t i = row; i < row + length; i++)
            peak = fmax(peak, load_wide(call, 1, i).float64);
        /* The sum of the terms without the peak's own, which is 1 and could swamp them. */
        double rest = 0;
        bool has_met_peak = false;
        for (int64_t i = row; i < row + length; i++) {
            double term = exp(load_wide(call, 1, i).float64 - peak);
            rest += term == 1 && !has_met_peak ? 0 : term;
            has_met_peak |= term == 1;
        }
        for (int64_t i = row; i < row + length; i++) {
            double shifted = load_wide(call, 1, i).float64 - peak;
            double value =
                call->step->logarithm ? shifted - log1p(rest) : exp(shifted) / (1 + rest);
            store_wide(call, i, (element){.float64 = value});
        }
    }
    return NULL;
}

static weft_error *run_normalize(const kernel_call *call)
{
    int64_t length = last_dim(&call->step->operands[1]);
    for (int64_t row = 0, count = result_count(call); row < count; row += length) {
        double sum = 0;
        double squares = 0;
        for (int64_t i = row; i < row + length; i++)
            sum += load_wide(call, 1, i).float64;
        double mean = sum / (double)length;
        for (int64_t i = row; i < row + length; i++) {
            double deviation = load_wide(call, 1, i).float64 - mean;
            squares += deviation * deviation;
        }
        double spread = sqrt(squares / (double)length + call->step->epsilon);
        for (int64_t i = row; i < row + length; i++)
            store_wide(call, i,
                       (element){.float64 = (load_wide(call, 1, i).float64 - mean) / spread});
    }
    return NULL;
}

kernel_list reference_kernels = {
    {PRIMITIVE_MAP, DTYPES_STORED, .in_place = true, .run = run_map},
    {PRIMITIVE_PIECEWISE, DTYPES_STORED, .in_place = true, .run = run_map},
    {PRIMITIVE_COPY, DTYPES_STORED, .run = run_copy},
    {PRIMITIVE_CONCAT, DTYPES_STORED, .run = run_concat},
    {PRIMITIVE_EMBED, DTYPES_STORED, .run = run_embed},
    {PRIMITIVE_REDUCE, DTYPES_ANY, .run = run_reduce},
    {PRIMITIVE_ARGREDUCE, DTYPES_ANY, .run = run_argreduce},
    {PRIMITIVE_PREFIX, DTYPES_NUMBER, .run = run_prefix},
    {PRIMITIVE_SORT, DTYPES_ANY, .prepare = prepare_sort, .run = run_sort},
    {PRIMITIVE_GATHER, DTYPES_STORED, .run = run_gather},
    {PRIMITIVE_SCATTER, DTYPES_STORED, .in_place = true, .run = run_scatter},
    {PRIMITIVE_MATMUL, DTYPES_NUMBER, .run = run_matmul},
    {PRIMITIVE_CONV, DTYPES_NUMBER, .run = run_conv},
    {PRIMITIVE_POOL, DTYPES_ANY, .run = run_pool},
    {PRIMITIVE_UNFOLD, DTYPES_ANY_OR_HALF, .run = run_unfold},
    {PRIMITIVE_FOLD, DTYPES_NUMBER, .prepare = prepare_fold, .run = run_fold},
    {PRIMITIVE_SOFTMAX, DTYPES_REAL, .run = run_softmax},
    {PRIMITIVE_NORMALIZE, DTYPES_REAL, .run = run_normalize},
    {0},
};
