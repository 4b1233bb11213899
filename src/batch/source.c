#include "src/batch/source.h"

#include <inttypes.h>
#include <string.h>

#include "src/io/fingerprint.h"
#include "src/io/sparse.h"
#include "src/io/tensor.h"
#include "src/session/feed.h"

int64_t input_fixed_rows(const batch_input *input)
{
    return input->port->shape.rank > 0 ? input->port->shape.dims[0] : -1;
}

int64_t input_given_rows(const batch_input *input)
{
    const weft_tensor *given = input->given;
    bool has_rows = given->dtype != WEFT_SEQUENCE && given->dtype != WEFT_NONE &&
                    given->dtype != WEFT_SPARSE && given->shape.rank;
    return has_rows ? given->shape.dims[0] : -1;
}

static bool needs_conversion(const batch_input *input)
{
    return input->dtype != tensor_elements(input->given)->dtype;
}

static weft_error *take_input(const model_port *port, const weft_tensor *given, batch_input *input)
{
    if (input->given)
        return error_new(WEFT_INVALID, "given twice");
    weft_dtype wanted = port->declared.dtype, own = tensor_elements(given)->dtype;
    bool converts =
        weft_dtype_kind(own) != WEFT_KIND_OTHER && weft_dtype_kind(own) == weft_dtype_kind(wanted);
    *input = (batch_input){&port->declared, given, converts ? wanted : own};
    if (given->dtype == WEFT_NONE)
        return NULL;
    TRY(shape_check(&given->shape));
    if (given->data || given->dtype == WEFT_SEQUENCE)
        TRY(value_check(given));
    if (given->dtype == WEFT_SEQUENCE || port->declared.is_sequence)
        return NULL;
    model_port any_rows = *port;
    any_rows.declared.shape.dims[0] = -1;
    weft_tensor fed = {input->dtype, given->shape};
    weft_error *error = port_check(&any_rows, &fed);
    if (!error)
        return NULL;
    weft_error_free(error);
    return port_check(port, &fed); /* for a message with the declared shape */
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
        TRY(error_context(take_input(&index->ports[place], &given->tensor, &source->inputs[place]),
                          "input '%s'", given->name));
    }
    for (size_t i = 0; i < index->count; i++) {
        const weft_port *port = &index->ports[i].declared;
        if (source->inputs[i].given)
            source->inputs[source->count++] = source->inputs[i];
        else if (!port->has_default && !port->is_optional)
            return error_new(WEFT_INVALID, "input '%s' is missing", port->name);
    }
    return NULL;
}

weft_error *source_list(batch_source *source, const weft_model *model, const weft_batch_job *job)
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
    return error;
}

void source_count_rows(batch_source *source)
{
    source->pads = false;
    EACH_INPUT (input, source) {
        source->rows = input->is_cut ? input_given_rows(input) : source->rows;
        source->pads |= input->is_cut && input_fixed_rows(input) >= 0;
    }
    source->batch_count = max_int(divide_up(source->rows, source->batch_rows), 1);
}

weft_error *source_open(batch_source *source)
{
    EACH_INPUT (input, source) {
        weft_error *error = value_check(input->given);
        if (!error && !input->is_cut && needs_conversion(input))
            error = weft_tensor_convert(input->given, input->dtype, &input->converted);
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
        if (!source->inputs[i].is_cut)
            continue;
        weft_tensor rows = weft_tensor_rows(source->inputs[i].given, batch.first_row, batch.rows);
        batch.fingerprint = digest_join(batch.fingerprint, fingerprint_of_value(&rows));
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

/* The rows are copied, so that this thread waits for the disk and the workers do not. */
static weft_error *read_rows(const batch_source *source, const batch_input *input,
                             const batch *batch, weft_tensor *copy)
{
    weft_tensor rows = weft_tensor_rows(input->given, batch->first_row, batch->rows);
    weft_tensor converted = {0};
    if (needs_conversion(input))
        TRY(weft_tensor_convert(&rows, input->dtype, &converted));
    weft_error *error = copy_rows(converted.data ? &converted : &rows,
                                  source->pads ? source->batch_rows : batch->rows, copy);
    weft_tensor_free(&converted);
    weft_tensor_evict(&rows);
    return error;
}

weft_error *source_read(const batch_source *source, int64_t index, batch *batch)
{
    struct batch before = *batch;
    *batch = (source->takes_fingerprints ? source_describe : locate)(source, index);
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
        if (input->is_cut)
            TRY(error_context(read_rows(source, input, batch, &bound->tensor), "input '%s'",
                              bound->name));
        else
            bound->tensor = input->converted.data ? input->converted : *input->given;
    }
    return NULL;
}

weft_error *batch_name_outputs(batch *batch, const weft_batch_job *job)
{
    if (!batch->outputs)
        batch->outputs = memory_zeroed(job->output_count, sizeof *batch->outputs);
    if (!batch->outputs)
        return error_no_memory();
    batch->output_count = job->output_count;
    for (size_t i = 0; i < job->output_count; i++)
        batch->outputs[i].name = job->outputs[i];
    return NULL;
}

void batch_free(const batch_source *source, batch *batch)
{
    for (size_t i = 0; batch->inputs && i < source->count; i++)
        if (source->inputs[i].is_cut)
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
