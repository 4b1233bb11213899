#include "src/batch/source.h"

#include <inttypes.h>
#include <string.h>

#include "src/feed.h"
#include "src/identity.h"
#include "src/tensor.h"

/* The length that the model insists on for the first axis, or -1. */
static int64_t fixed_rows(const batch_input *input)
{
    return input->port->shape.rank > 0 ? input->port->shape.dims[0] : -1;
}

static int64_t given_rows(const batch_input *input)
{
    const weft_tensor *given = input->given;
    bool has_rows = given->dtype != WEFT_SEQUENCE && given->dtype != WEFT_NONE && given->shape.rank;
    return has_rows ? given->shape.dims[0] : -1;
}

static bool needs_conversion(const batch_input *input)
{
    weft_dtype given = input->given->dtype, wanted = input->port->dtype;
    return given != wanted && weft_dtype_kind(given) != WEFT_KIND_OTHER &&
           weft_dtype_kind(given) == weft_dtype_kind(wanted);
}

static weft_error *list_inputs(batch_source *source, const port_index *index,
                               const weft_batch_job *job)
{
    source->inputs = memory_zeroed(index->count, sizeof *source->inputs);
    if (!source->inputs)
        return error_no_memory();
    for (const weft_binding *given = job->inputs; given < job->inputs + job->input_count; given++) {
        size_t place = 0;
        TRY(port_index_find(index, given->name, &place));
        if (source->inputs[place].given)
            return error_new(WEFT_INVALID, "input '%s': given twice", given->name);
        if (given->tensor.dtype != WEFT_NONE)
            TRY(error_context(shape_check(&given->tensor.shape), "input '%s'", given->name));
        source->inputs[place] = (batch_input){&index->ports[place].declared, &given->tensor};
    }
    for (size_t i = 0; i < index->count; i++)
        if (source->inputs[i].given)
            source->inputs[source->count++] = source->inputs[i];
    return NULL;
}

/* The first input that the model could not take whole, or could take in parts; failing that, the
 * first that is just one batch. */
static const batch_input *find_leader(const batch_source *source)
{
    const batch_input *end = source->inputs + source->count;
    for (const batch_input *input = source->inputs; input < end; input++)
        if (given_rows(input) >= 0 && given_rows(input) != fixed_rows(input))
            return input;
    for (const batch_input *input = source->inputs; input < end; input++)
        if (given_rows(input) == source->batch_rows)
            return input;
    return NULL;
}

static bool names_another_axis(const batch_input *input, const batch_input *leader)
{
    const char *symbol = input->port->symbols[0], *leading = leader->port->symbols[0];
    return symbol && (leading ? strcmp(symbol, leading) != 0 : fixed_rows(leader) >= 0);
}

static weft_error *classify(batch_source *source, batch_input *input, const batch_input *leader)
{
    int64_t rows = given_rows(input), fixed = fixed_rows(input);
    if (rows < 0 || (rows == fixed && input != leader))
        return NULL;
    if (rows != source->rows)
        return names_another_axis(input, leader)
                   ? NULL
                   : error_new(WEFT_INVALID, "expected %" PRId64 " rows, as '%s' has, got %" PRId64,
                               source->rows, leader->port->name, rows);
    if (fixed >= 0 && fixed != source->batch_rows)
        return error_new(WEFT_INVALID,
                         "the model takes batches of exactly %" PRId64 " rows, not %" PRId64, fixed,
                         source->batch_rows);
    if (fixed >= 0 && !rows)
        return error_new(WEFT_INVALID, "it has no rows, and the model takes no empty batch");
    input->is_streamed = true;
    source->pads |= fixed >= 0;
    return NULL;
}

weft_error *source_outline(batch_source *source, const weft_model *model, const weft_batch_job *job)
{
    *source = (batch_source){.batch_rows = job->batch};
    if (job->batch < 1)
        return error_new(WEFT_INVALID, "expected a batch of 1 row or more, got %" PRId64,
                         job->batch);
    port_index index;
    weft_error *error =
        port_index_build(&index, "input", model->graph->inputs, model->graph->input_count);
    if (!error)
        error = list_inputs(source, &index, job);
    table_free(&index.by_name);
    TRY(error);
    const batch_input *leader = find_leader(source);
    if (!leader)
        return error_new(WEFT_INVALID, "no input has a first axis that can be cut into batches");
    source->rows = given_rows(leader);
    source->batch_count = max_int(divide_up(source->rows, job->batch), 1);
    for (batch_input *input = source->inputs; input < source->inputs + source->count; input++)
        TRY(error_context(classify(source, input, leader), "input '%s'", input->port->name));
    return NULL;
}

weft_error *source_open(batch_source *source, const weft_model *model, const weft_batch_job *job)
{
    TRY(source_outline(source, model, job));
    for (batch_input *input = source->inputs; input < source->inputs + source->count; input++) {
        weft_error *error = value_check(input->given);
        if (!error && !input->is_streamed && needs_conversion(input))
            error = weft_tensor_convert(input->given, input->port->dtype, &input->converted);
        TRY(error_context(error, "input '%s'", input->port->name));
    }
    return NULL;
}

void source_close(batch_source *source)
{
    for (size_t i = 0; i < source->count; i++)
        weft_tensor_free(&source->inputs[i].converted);
    memory_free(source->inputs);
}

static batch locate(const batch_source *source, int64_t index)
{
    int64_t first = index * source->batch_rows;
    return (batch){index, first, min_int(source->batch_rows, source->rows - first)};
}

batch source_describe(const batch_source *source, int64_t index)
{
    batch batch = locate(source, index);
    for (size_t i = 0; i < source->count; i++) {
        if (!source->inputs[i].is_streamed)
            continue;
        weft_tensor rows = weft_tensor_rows(source->inputs[i].given, batch.first_row, batch.rows);
        batch.identity = digest_join(batch.identity, identity_of_value(&rows));
    }
    return batch;
}

/* Rows past those of `from` repeat its last. Strings stay the caller's. */
static weft_error *copy_rows(const weft_tensor *from, int64_t count, weft_tensor *to)
{
    *to = (weft_tensor){from->dtype, weft_tensor_rows(from, 0, count).shape, to->data};
    if (!to->data)
        TRY(weft_tensor_allocate(to));
    size_t bytes = shape_bytes(&from->shape, from->dtype);
    if (!bytes)
        return NULL;
    size_t row_bytes = bytes / (size_t)from->shape.dims[0];
    char *end = mempcpy(to->data, from->data, bytes);
    for (int64_t row = from->shape.dims[0]; row < count; row++)
        end = mempcpy(end, end - row_bytes, row_bytes);
    return NULL;
}

/* A copy, so that it is this thread that waits for the disk, and not the workers. */
static weft_error *read_rows(const batch_source *source, const batch_input *input,
                             const batch *batch, weft_tensor *copy)
{
    weft_tensor rows = weft_tensor_rows(input->given, batch->first_row, batch->rows);
    weft_tensor converted = {0};
    if (needs_conversion(input))
        TRY(weft_tensor_convert(&rows, input->port->dtype, &converted));
    weft_error *error = copy_rows(converted.data ? &converted : &rows,
                                  source->pads ? source->batch_rows : batch->rows, copy);
    weft_tensor_free(&converted);
    weft_tensor_evict(&rows);
    return error;
}

weft_error *source_read(const batch_source *source, int64_t index, batch *batch)
{
    struct batch before = *batch;
    *batch = (source->identifies ? source_describe : locate)(source, index);
    batch->outputs = before.outputs;
    batch->output_count = before.output_count;
    batch->inputs =
        before.inputs ? before.inputs : memory_zeroed(source->count, sizeof *batch->inputs);
    if (!batch->inputs)
        return error_no_memory();
    for (size_t i = 0; i < source->count; i++) {
        const batch_input *input = &source->inputs[i];
        weft_binding *bound = &batch->inputs[i];
        bound->name = input->port->name;
        if (input->is_streamed)
            TRY(error_context(read_rows(source, input, batch, &bound->tensor), "input '%s'",
                              bound->name));
        else
            bound->tensor = input->converted.data ? input->converted : *input->given;
    }
    return NULL;
}

void batch_free(const batch_source *source, batch *batch)
{
    for (size_t i = 0; batch->inputs && i < source->count; i++)
        if (source->inputs[i].is_streamed)
            weft_tensor_free(&batch->inputs[i].tensor);
    for (size_t i = 0; i < batch->output_count; i++)
        weft_tensor_free(&batch->outputs[i].tensor);
    memory_free(batch->inputs);
    memory_free(batch->outputs);
    *batch = (struct batch){0};
}

weft_error *batch_context(weft_error *error, const batch *batch)
{
    return error_context(error, "rows %" PRId64 " to %" PRId64, batch->first_row,
                         batch->first_row + max_int(batch->rows, 1) - 1);
}

weft_error *source_trim(const batch_source *source, const batch *batch, weft_tensor *output)
{
    int64_t fed = source->pads ? source->batch_rows : batch->rows;
    if (weft_dtype_kind(output->dtype) == WEFT_KIND_OTHER)
        return error_new(WEFT_UNSUPPORTED, "a batch job writes tensors of numbers alone, not a %s",
                         weft_dtype_name(output->dtype));
    if (!output->shape.rank && source->pads && source->rows % fed)
        return error_new(WEFT_INVALID, "a scalar would count the rows that pad the last batch");
    if (output->shape.rank && output->shape.dims[0] != fed)
        return error_new(WEFT_INVALID,
                         "expected %" PRId64 " rows, as the batch has, or a scalar, got %s", fed,
                         shape_text(&output->shape).text);
    if (output->shape.rank)
        output->shape.dims[0] = batch->rows;
    return NULL;
}

weft_shape source_whole_shape(const batch_source *source, const weft_tensor *part)
{
    return part->shape.rank ? weft_tensor_rows(part, 0, source->rows).shape
                            : *SHAPE(source->batch_count);
}

weft_tensor source_place(const batch_source *source, const batch *batch, const weft_tensor *whole)
{
    return whole->shape.dims[0] == source->rows
               ? weft_tensor_rows(whole, batch->first_row, batch->rows)
               : weft_tensor_rows(whole, batch->index, 1);
}
