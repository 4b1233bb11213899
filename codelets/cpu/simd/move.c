#include "codelets/cpu/simd/move.h"

#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "codelets/cpu/reference/element.h"
#include "codelets/cpu/simd/kernels.h"

static const walk_axis single = {.length = 1};

/* Puts the axis along which the source is contiguous next to the last, where the copy loop will
 * see a transpose. */
static void pair_contiguous_axes(walk *walk)
{
    for (int axis = 0; axis < walk->rank - 2; axis++)
        if (walk->axes[axis].strides[FROM] == 1 && walk->axes[walk->rank - 1].strides[FROM] != 1) {
            walk_axis contiguous = walk->axes[axis];
            walk->axes[axis] = walk->axes[walk->rank - 2];
            walk->axes[walk->rank - 2] = contiguous;
            return;
        }
}

/* Transposes a matrix of runs of `bytes` bytes, in blocks that stay in the cache. `from` is
 * contiguous along the rows and `to` along the columns. The strides count bytes. */
static inline __attribute__((always_inline)) void
transpose_runs(char *to, const char *from, walk_axis rows, walk_axis columns, size_t bytes)
{
    enum { HEIGHT = 32, WIDTH = 8 };
    for (int64_t top = 0; top < rows.length; top += HEIGHT)
        for (int64_t left = 0; left < columns.length; left += WIDTH)
            for (int64_t i = top; i < min_int(top + HEIGHT, rows.length); i++)
                for (int64_t j = left; j < min_int(left + WIDTH, columns.length); j++)
                    memcpy(to + i * rows.strides[TO] + j * columns.strides[TO],
                           from + i * rows.strides[FROM] + j * columns.strides[FROM], bytes);
}

/* Copies a box whose last axis is a contiguous pair, as a complex number is, if the axes before
 * that are transposed. Returns whether they are. */
static bool transpose_pairs(int64_t size, void *to, const void *from, walk *walk)
{
    int last = walk->rank - 1;
    if (last < 2 || size < (int64_t)sizeof(float) || walk->axes[last].length != 2 ||
        walk->axes[last].strides[TO] != 1 || walk->axes[last].strides[FROM] != 1)
        return false;
    int contiguous = last - 2;
    while (contiguous >= 0 && walk->axes[contiguous].strides[FROM] != 2)
        contiguous--;
    if (contiguous < 0)
        return false;
    walk_axis rows = walk->axes[contiguous], columns = walk->axes[last - 1];
    walk->axes[contiguous] = walk->axes[last - 2];
    walk->rank = last - 2;
    for (int i = TO; i <= FROM; i++) {
        rows.strides[i] *= size;
        columns.strides[i] *= size;
    }
    do {
        char *target = element_at(to, walk->offsets[TO], size);
        const char *source = element_at(from, walk->offsets[FROM], size);
        if (size == sizeof(float))
            transpose_runs(target, source, rows, columns, 2 * sizeof(float));
        else
            transpose_runs(target, source, rows, columns, 2 * sizeof(double));
    } while (walk_next(walk));
    return true;
}

void copy_box(const typed_loops *loops, void *to, const void *from, walk *walk)
{
    if (transpose_pairs(loops->size, to, from, walk))
        return;
    pair_contiguous_axes(walk);
    walk_axis columns = walk_take(walk);
    walk_axis rows = walk_take(walk);
    do
        loops->copy(element_at(to, walk->offsets[TO], loops->size),
                    element_at(from, walk->offsets[FROM], loops->size), &rows, &columns);
    while (walk_next(walk));
}

/* Copies an operand to `origin` in the result, where its axes have the given strides. */
static void copy_operand(const kernel_call *call, int index, int64_t origin, const int64_t *strides)
{
    const typed_loops *loops = call->state;
    const operand *x = &call->step->operands[index];
    walk walk;
    walk_start(&walk);
    for (int axis = 0; axis < x->shape.rank; axis++)
        walk_add(&walk, (walk_axis){x->shape.dims[axis], {strides[axis], x->strides[axis]}});
    copy_box(loops, element_at(call->data[0], origin, loops->size), call->data[index], &walk);
}

weft_error *simd_copy(const kernel_call *call)
{
    copy_operand(call, 1, 0, call->step->operands[0].strides);
    return NULL;
}

/* The stride of an axis of the result, which the step need not give if the axis has length 1. */
static int64_t result_pitch(const step *step, int axis)
{
    const operand *result = &step->operands[0];
    return result->shape.dims[axis] == 1 ? 0 : result->strides[axis];
}

weft_error *simd_concat(const kernel_call *call)
{
    const step *step = call->step;
    int64_t origin = 0;
    for (int part = 1; part < step->operand_count; part++) {
        /* The planner may have had a part written in its place already. */
        if (call->data[part] !=
            element_at(call->data[0], origin, weft_dtype_size(step_dtype(step))))
            copy_operand(call, part, origin, step->operands[0].strides);
        origin += step->operands[part].shape.dims[step->outer] * result_pitch(step, step->outer);
    }
    return NULL;
}

weft_error *simd_embed(const kernel_call *call)
{
    const step *step = call->step;
    const operand *result = &step->operands[0];
    int64_t strides[MAX_RANK] = {0};
    int64_t origin = 0;
    for (int axis = 0; axis < result->shape.rank; axis++) {
        origin += step->start[axis] * result_pitch(step, axis);
        strides[axis] = step->step[axis] * result_pitch(step, axis);
    }
    memset(call->data[0], 0, shape_bytes(&result->shape, result->dtype));
    copy_operand(call, 1, origin, strides);
    return NULL;
}

static weft_error *gather_row(const typed_loops *loops, void *to, const void *from,
                              const int64_t *index, const walk_axis *row, const walk_axis *table)
{
    if (row->strides[INDEX] == 0) {
        int64_t place = 0;
        TRY(index_resolve(*index, table->length, &place));
        loops->copy(to, element_at(from, place * table->strides[FROM], loops->size), &single, row);
        return NULL;
    }
    int64_t done = loops->gather(to, from, index, row, table);
    return done < row->length ? index_error(index[done * row->strides[INDEX]], table->length)
                              : NULL;
}

weft_error *simd_gather(const kernel_call *call)
{
    const typed_loops *loops = call->state;
    const operand *result = &call->step->operands[0];
    const operand *table = &call->step->operands[1];
    const operand *index = &call->step->operands[2];
    int rank = result->shape.rank;
    walk walk;
    walk_start(&walk);
    for (int axis = 0; axis < rank; axis++)
        walk_add(&walk,
                 (walk_axis){result->shape.dims[axis],
                             {result->strides[axis], table->strides[axis], index->strides[axis]}});
    walk_axis row = walk_take(&walk);
    walk_axis indexed = {table->shape.dims[rank], {[FROM] = table->strides[rank]}};
    do
        TRY(gather_row(loops, element_at(call->data[0], walk.offsets[TO], loops->size),
                       element_at(call->data[1], walk.offsets[FROM], loops->size),
                       (const int64_t *)call->data[2] + walk.offsets[INDEX], &row, &indexed));
    while (walk_next(&walk));
    return NULL;
}

/* A scatter lists the updates that fall in its part of the axis before it applies them. Listing
 * has no branch to mispredict, and the list tells which memory will be needed next. */
enum { LISTED_MOVES = 512 };

typedef struct move_list {
    const kernel_call *call;
    scatter_loop *apply;
    walk_axis row;
    int64_t count;
    row_move moves[LISTED_MOVES];
} move_list;

static void apply_moves(move_list *list)
{
    list->apply(list->call->data[0], list->call->data[3], list->moves, list->count, &list->row);
    list->count = 0;
}

/* Lists the updates from `begin` up to `end` along `points`, whose first has the offsets `at`.
 * `sources`, unless it is NULL, numbers each one's row along `points`. */
static inline weft_error *list_moves(move_list *list, walk_axis points, const int64_t *at,
                                     int64_t begin, int64_t end, const int64_t *sources)
{
    const step *step = list->call->step;
    const int64_t *index = (const int64_t *)list->call->data[2] + at[INDEX];
    int64_t whole = step_index_length(step), first = step->first_index;
    uint64_t length = (uint64_t)step->operands[0].shape.dims[step->outer];
    int64_t pitch = result_pitch(step, step->outer), to = at[TO], from = at[FROM];
    int64_t source_stride = sources ? step->operands[4].strides[0] : 0;
    for (int64_t i = begin; i < end;) {
        row_move *next = list->moves + list->count;
        for (int64_t stop = min_int(end, i + LISTED_MOVES - list->count); i < stop; i++) {
            int64_t place = 0;
            TRY(index_resolve(index[i * points.strides[INDEX]], whole, &place));
            int64_t source = sources ? sources[i * source_stride] : i;
            *next = (row_move){to + i * points.strides[TO] + (place - first) * pitch,
                               from + source * points.strides[FROM]};
            next += (uint64_t)(place - first) < length;
        }
        list->count = next - list->moves;
        if (list->count >= LISTED_MOVES / 2)
            apply_moves(list);
    }
    return NULL;
}

static weft_error *list_all_moves(move_list *list)
{
    const step *step = list->call->step;
    const operand *result = &step->operands[0];
    const operand *index = &step->operands[2];
    const operand *update = &step->operands[3];
    walk walk;
    walk_start(&walk);
    for (int axis = 0; axis < update->shape.rank; axis++)
        walk_add(&walk, (walk_axis){update->shape.dims[axis],
                                    {axis == step->outer ? 0 : result->strides[axis],
                                     update->strides[axis], index->strides[axis]}});
    bool rows_share_index = walk.rank && walk.axes[walk.rank - 1].strides[INDEX] == 0;
    list->row = rows_share_index ? walk_take(&walk) : single;
    walk_axis points = walk_take(&walk);
    do
        TRY(list_moves(list, points, walk.offsets, 0, points.length, NULL));
    while (walk_next(&walk));
    return NULL;
}

/* The first of the indices from `begin` up to `end` that is in this bucket or a later one. */
static int64_t find_bucket(const kernel_call *call, int64_t begin, int64_t end, int64_t bucket)
{
    const int64_t *index = call->data[2];
    int64_t stride = call->step->operands[2].strides[0], least = bucket << call->step->bucket_bits;
    int64_t count = end - begin;
    for (; count > 1; count -= count / 2)
        begin += index[(begin + count / 2 - 1) * stride] < least ? count / 2 : 0;
    return begin + (count && index[begin * stride] < least);
}

/* Looks in each run only at the buckets that meet the result's part of the axis. */
static weft_error *list_moves_of_runs(move_list *list)
{
    const kernel_call *call = list->call;
    const step *step = call->step;
    const operand *update = &step->operands[3];
    const int64_t *sources = step->operand_count > 4 ? call->data[4] : NULL;
    const int64_t origin[WALK_OPERANDS] = {0};
    walk_axis points = {update->shape.dims[0],
                        {0, update->strides[0], step->operands[2].strides[0]}};
    list->row = (walk_axis){update->shape.dims[1], {1, update->strides[1]}};
    int64_t last_index = step->first_index + step->operands[0].shape.dims[0] - 1;
    for (int64_t run = 0; run < points.length; run += step->run_length) {
        int64_t end = min_int(run + step->run_length, points.length);
        int64_t begin = find_bucket(call, run, end, step->first_index >> step->bucket_bits);
        end = find_bucket(call, run, end, (last_index >> step->bucket_bits) + 1);
        TRY(list_moves(list, points, origin, begin, end, sources));
    }
    return NULL;
}

/* Copies without reading the target into the cache first, where the processor can. */
static void copy_past_cache(char *to, const char *from, size_t bytes)
{
    size_t done = 0;
#ifdef __SSE2__
    /* The processor prefetches within each page, so several pages at once go faster. */
    enum { LINE = 64, PAGE = 4096, BLOCK = 4 * PAGE };
    done = -(uintptr_t)to % PAGE;
    memcpy(to, from, done);
    for (; done + BLOCK <= bytes; done += BLOCK)
        for (size_t line = done; line < done + PAGE; line += LINE)
            for (size_t at = line; at < done + BLOCK; at += PAGE)
                for (size_t i = at; i < at + LINE; i += sizeof(__m128i))
                    _mm_stream_si128((__m128i *)(to + i),
                                     _mm_loadu_si128((const __m128i *)(from + i)));
    _mm_sfence();
#endif
    memcpy(to + done, from + done, bytes - done);
}

/* memcpy passes the cache by itself for a vast table, but cannot tell that it has a range of one.
 */
static void copy_base(const kernel_call *call)
{
    enum { VAST_BYTES = 64 << 20, LEAST_RANGE_BYTES = 1 << 20 };
    const step *step = call->step;
    const operand *base = &step->operands[1];
    size_t bytes = shape_bytes(&base->shape, base->dtype);
    size_t whole = bytes / (size_t)base->shape.dims[step->outer] * (size_t)step->index_length;
    if (operand_is_dense(base) && bytes >= LEAST_RANGE_BYTES && whole >= VAST_BYTES &&
        shape_bytes(&step->operands[3].shape, base->dtype) < whole)
        copy_past_cache(call->data[0], call->data[1], bytes);
    else
        copy_operand(call, 1, 0, step->operands[0].strides);
}

weft_error *simd_scatter(const kernel_call *call)
{
    const typed_loops *loops = call->state;
    const step *step = call->step;
    if (call->data[0] != call->data[1])
        copy_base(call);
    move_list list; /* clearing its moves would cost more than a small step does */
    list.call = call;
    list.apply =
        step->combine == SCALAR_CAST ? loops->replace : loops->combine[step->combine]->scatter;
    list.count = 0;
    TRY(step->run_length ? list_moves_of_runs(&list) : list_all_moves(&list));
    apply_moves(&list);
    return NULL;
}
