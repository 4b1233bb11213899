#include "src/train/dataset.h"

#include <inttypes.h>
#include <string.h>

#include "base/dtype.h"
#include "base/shape.h"
#include "src/io/fingerprint.h"
#include "src/io/tensor.h"

enum { SHUFFLE_ROUNDS = 8, SAMPLED_ROWS = 64 };
/* A page fault maps the pages around it too, so a shuffled row counts FAULT_BYTES more. */
enum { MOST_RESIDENT_BYTES = 64 << 20, FAULT_BYTES = 64 << 10 };

uint64_t mix_keys(uint64_t first, uint64_t second)
{
    return digest_of((uint64_t[]){first, second}, 2 * sizeof(uint64_t)).low;
}

/* A Feistel network permutes the numbers of an even count of bits. Applied until the number is a
 * row again, it permutes the rows. */
static int64_t row_at(const dataset *set, row_order order, int64_t place)
{
    if (!order.is_shuffled)
        return min_int(place, set->rows - 1);
    int half = (65 - __builtin_clzll((uint64_t)set->rows)) / 2;
    uint64_t mask = (UINT64_C(1) << half) - 1;
    uint64_t row = (uint64_t)place;
    do {
        for (uint64_t round = 0; round < SHUFFLE_ROUNDS; round++) {
            uint64_t low = row & mask;
            row = low << half | ((row >> half ^ mix_keys(order.key + round, low)) & mask);
        }
    } while (row >= (uint64_t)set->rows);
    return (int64_t)row;
}

static int64_t row_length(const weft_tensor *tensor)
{
    return shape_span(&tensor->shape, 1, tensor->shape.rank);
}

static size_t row_bytes(const weft_tensor *tensor)
{
    return (size_t)row_length(tensor) * weft_dtype_size(tensor->dtype);
}

static const char *row_data(const weft_tensor *tensor, int64_t row)
{
    return (const char *)tensor->data + (size_t)row * row_bytes(tensor);
}

static weft_error *check_column(const dataset *set, const column *added)
{
    const weft_tensor *all = &added->all;
    TRY(tensor_check(all));
    if (weft_dtype_kind(all->dtype) == WEFT_KIND_OTHER)
        return error_new(WEFT_UNSUPPORTED, "training takes numbers, not %s",
                         weft_dtype_name(all->dtype));
    if (weft_dtype_kind(all->dtype) != weft_dtype_kind(added->dtype))
        return error_new(WEFT_INVALID, "wrong type: expected %s, got %s",
                         weft_dtype_name(added->dtype), weft_dtype_name(all->dtype));
    if (!weft_tensor_count(all))
        return error_new(WEFT_INVALID, "it is empty: its shape is %s",
                         shape_text(&all->shape).text);
    if (dataset_has(set, added->name))
        return error_new(WEFT_INVALID, "given twice");
    for (const column *other = set->columns; other < set->columns + set->column_count; other++) {
        if (all->shape.rank && other->all.shape.rank && all->shape.dims[0] != set->rows)
            return error_new(WEFT_INVALID, "expected %" PRId64 " rows, as %s has, got %" PRId64,
                             set->rows, other->title, all->shape.dims[0]);
    }
    return NULL;
}

weft_error *dataset_add(dataset *set, const char *name, const char *title,
                        const weft_tensor *tensor, weft_dtype dtype)
{
    if (!memory_reserve(&set->columns, &set->column_capacity, set->column_count + 1,
                        sizeof(column)))
        return error_no_memory();
    column added = {name, title, *tensor, dtype ? dtype : tensor->dtype};
    TRY(error_context(check_column(set, &added), "%s", title));
    set->columns[set->column_count++] = added;
    if (tensor->shape.rank)
        set->rows = set->used_rows = tensor->shape.dims[0];
    return NULL;
}

bool dataset_has(const dataset *set, const char *name)
{
    for (size_t i = 0; i < set->column_count; i++)
        if (!strcmp(set->columns[i].name, name))
            return true;
    return false;
}

void dataset_free(dataset *set)
{
    for (size_t i = 0; i < set->column_count; i++) {
        weft_tensor_free(&set->columns[i].batch);
        weft_tensor_free(&set->columns[i].converted);
    }
    memory_free(set->columns);
}

/* Keeps a large mapped file from filling the resident memory as it is read. */
static void note_read(column *column, size_t bytes)
{
    column->resident_bytes += bytes;
    if (column->resident_bytes < MOST_RESIDENT_BYTES)
        return;
    column->resident_bytes = 0;
    if (shape_bytes(&column->all.shape, column->all.dtype) > MOST_RESIDENT_BYTES)
        weft_tensor_evict(&column->all);
}

static weft_error *gather_rows(const dataset *set, column *column, row_order order, int64_t first,
                               int64_t count)
{
    weft_tensor *batch = &column->batch;
    if (!batch->data || batch->shape.dims[0] != count) {
        weft_tensor_free(batch);
        *batch = (weft_tensor){column->all.dtype, column->all.shape};
        batch->shape.dims[0] = count;
        TRY(weft_tensor_allocate(batch));
    }
    size_t bytes = row_bytes(batch);
    for (int64_t i = 0; i < count; i++)
        memcpy((char *)batch->data + (size_t)i * bytes,
               row_data(&column->all, row_at(set, order, first + i)), bytes);
    note_read(column, (size_t)count * (bytes + (order.is_shuffled ? FAULT_BYTES : 0)));
    return NULL;
}

weft_error *dataset_check_files(const dataset *set)
{
    for (size_t i = 0; i < set->column_count; i++)
        TRY(weft_tensor_check_file(&set->columns[i].all));
    return NULL;
}

weft_error *dataset_gather(dataset *set, row_order order, int64_t first, int64_t count,
                           weft_binding *batch)
{
    for (size_t i = 0; i < set->column_count; i++) {
        column *column = &set->columns[i];
        if (column->all.shape.rank)
            TRY(gather_rows(set, column, order, first, count));
        TRY(weft_tensor_check_file(&column->all));
        const weft_tensor *rows = column->all.shape.rank ? &column->batch : &column->all;
        if (rows->dtype != column->dtype) {
            weft_tensor_free(&column->converted);
            TRY(error_context(weft_tensor_convert(rows, column->dtype, &column->converted), "%s",
                              column->title));
            rows = &column->converted;
        }
        batch[i] = (weft_binding){column->name, *rows};
    }
    return NULL;
}

int64_t dataset_count_labels(const dataset *set, row_order order, int64_t first, int64_t count,
                             int64_t ignored)
{
    const weft_tensor *labels = &set->columns[set->column_count - 1].all;
    int64_t length = row_length(labels), counted = count * length;
    for (int64_t place = first; place < first + count && ignored != NO_LABEL; place++) {
        const char *row = row_data(labels, row_at(set, order, place));
        for (int64_t i = 0; i < length; i++)
            counted -= element_integer(labels->dtype, row, i) == ignored;
    }
    return counted;
}

weft_error *dataset_check_labels(dataset *set, int64_t classes, int64_t ignored)
{
    column *target = &set->columns[set->column_count - 1];
    int64_t length = row_length(&target->all);
    for (int64_t row = 0; row < set->rows; row++) {
        for (int64_t i = row * length; i < (row + 1) * length; i++) {
            int64_t label = element_integer(target->all.dtype, target->all.data, i);
            if ((label < 0 || label >= classes) && (label != ignored || ignored == NO_LABEL))
                return error_new(WEFT_NUMERIC,
                                 "%s: row %" PRId64 ": label %" PRId64
                                 " is out of range: expected 0 to %" PRId64,
                                 target->title, row, label, classes - 1);
        }
        note_read(target, row_bytes(&target->all));
    }
    return NULL;
}

digest dataset_fingerprint(const dataset *set)
{
    digest all = {0};
    for (const column *column = set->columns; column < set->columns + set->column_count; column++) {
        digest own = digest_join(digest_of_text(column->name), fingerprint_of_value(&column->all));
        /* The columns may come in any order. */
        all = (digest){all.low + own.low, all.high + own.high};
    }
    return all;
}

digest dataset_sample(const dataset *set)
{
    digest sample = {0};
    int64_t stride = divide_up(set->rows, SAMPLED_ROWS);
    for (size_t i = 0; i < set->column_count; i++) {
        const weft_tensor *all = &set->columns[i].all;
        digest own = digest_of_text(set->columns[i].name);
        for (int64_t row = 0; row < (all->shape.rank ? set->rows : 1); row += stride)
            own = digest_add(own, row_data(all, row), row_bytes(all));
        sample.low += own.low; /* the columns may come in any order */
    }
    return sample;
}
