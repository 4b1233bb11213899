#include "src/session/sparse_ports.h"

#include <string.h>

#include "graph/program/sparse_slots.h"
#include "sched/interp/sparse_values.h"
#include "src/io/sparse.h"

static tensor *pattern_part(const runtime *runtime, size_t pattern, size_t part)
{
    return runtime->frame[pattern + part].value.tensor;
}

/* Inputs */

static bool tensors_equal(const tensor *a, const tensor *b)
{
    return a && a->dtype == b->dtype && a->bytes == b->bytes &&
           (a->data == b->data || !memcmp(a->data, b->data, a->bytes));
}

/* Inputs whose entries lie at the same places share a pattern, and so can be added as they are. */
static size_t first_equal_pattern(const runtime *runtime, size_t pattern)
{
    for (size_t place = 0; place < runtime->program->main->input_count; place++) {
        size_t other = pattern_of_input(runtime->program, place);
        bool is_equal = other != pattern;
        for (size_t part = PATTERN_PARTS; part-- > 0 && is_equal;)
            is_equal = tensors_equal(pattern_part(runtime, other, part),
                                     pattern_part(runtime, pattern, part));
        if (is_equal)
            return other;
    }
    return pattern;
}

static weft_error *take_vector(runtime *runtime, const weft_tensor *vector, bool copies,
                               tensor **taken)
{
    store *store = runtime_store(runtime);
    return copies ? tensor_from(store, vector->dtype, &vector->shape, vector->data, taken)
                  : tensor_borrow(store, vector, taken);
}

static weft_error *take_parts(runtime *runtime, size_t pattern, const weft_sparse *parts,
                              bool copies, value *fed)
{
    const weft_tensor *indices[] = {
        [PATTERN_STARTS] = &parts->rows, [PATTERN_COLUMNS] = &parts->columns};
    for (size_t part = 0; part < COUNT_OF(indices); part++) {
        value taken = {0};
        TRY(take_vector(runtime, indices[part], copies, &taken.tensor));
        TRY(frame_set(runtime, pattern + part, taken));
    }
    size_t shared = first_equal_pattern(runtime, pattern);
    for (size_t part = 0; part < PATTERN_PARTS && shared != pattern; part++)
        TRY(frame_set(runtime, pattern + part, (value){0}));
    fed->sparse.pattern = (uint32_t)shared;
    return take_vector(runtime, &parts->values, copies, &fed->tensor);
}

weft_error *sparse_feed(runtime *runtime, size_t place, const weft_tensor *given, value *fed)
{
    size_t pattern = pattern_of_input(runtime->program, place);
    value words = {0};
    TRY(tensor_from(runtime_store(runtime), WEFT_INT64, SHAPE(sparse_outline_length(&given->shape)),
                    NULL, &words.tensor));
    sparse_outline *outline = (void *)words.tensor->data;
    TRY(frame_set(runtime, pattern + PATTERN_OUTLINE, words));
    int helpers = runtime_helper_count(runtime, tensor_elements(given)->shape.dims[0]);
    if (sparse_survey(given, outline, helpers))
        return take_parts(runtime, pattern, given->data, false, fed);
    weft_tensor canonical = {0};
    TRY(sparse_canonical(given, &canonical));
    weft_error *error = sparse_survey(&canonical, outline, helpers)
                            ? take_parts(runtime, pattern, canonical.data, true, fed)
                            : error_no_memory();
    weft_tensor_free(&canonical);
    return error;
}

/* Outputs */

static const weft_node *writer_of(const weft_graph *graph, const char *name)
{
    for (size_t i = 0; i < graph->node_count; i++)
        for (size_t j = 0; j < graph->nodes[i]->output_count; j++)
            if (!strcmp(graph->nodes[i]->outputs[j], name))
                return graph->nodes[i];
    return NULL;
}

bool output_may_be_sparse(const program *program, size_t place)
{
    const weft_graph *graph = program->main->source;
    const weft_port *port = &graph->outputs[place].declared;
    const weft_node *writer = writer_of(graph, port->name);
    while (writer && !*writer->domain && !strcmp(writer->op, "Identity"))
        writer = writer_of(graph, writer->inputs[0]);
    return port->is_sparse ||
           (writer && !strcmp(writer->domain, DOMAIN_TRAINING) && !strcmp(writer->op, "Gradient"));
}

static weft_tensor view_of_tensor(const tensor *tensor)
{
    return (weft_tensor){tensor->dtype, tensor->shape, tensor->data};
}

static weft_error *copy_matrix(runtime *runtime, value result, weft_tensor *copy)
{
    const void *data = NULL;
    TRY(runtime_read(runtime, result.tensor, &data));
    weft_tensor values = view_of_tensor(result.tensor);
    sparse_form form = result.sparse;
    const model_tensor *stored = pattern_initializer(runtime->program, form);
    if (stored)
        return sparse_from_places(&stored->shape, &values, stored->places->bytes,
                                  form.is_transposed, copy);
    weft_tensor starts = view_of_tensor(pattern_part(runtime, form.pattern, PATTERN_STARTS));
    weft_tensor indices = view_of_tensor(pattern_part(runtime, form.pattern, PATTERN_COLUMNS));
    weft_sparse parts = form.is_transposed ? (weft_sparse){WEFT_CSC, values, indices, starts}
                                           : (weft_sparse){WEFT_CSR, values, starts, indices};
    weft_tensor matrix = {WEFT_SPARSE, value_shape(runtime, result), &parts};
    return sparse_convert(&matrix, values.dtype, copy);
}

static weft_error *write_over(const weft_tensor *target, const weft_tensor *made)
{
    TRY(buffer_check(target, WEFT_SPARSE, &made->shape));
    TRY(sparse_check(target));
    const weft_sparse *to = target->data, *from = made->data;
    if (to->format != WEFT_CSR)
        return error_new(WEFT_INVALID, "only a matrix in CSR form can be written in place");
    const weft_tensor *parts[][2] = {
        {&to->values, &from->values}, {&to->rows, &from->rows}, {&to->columns, &from->columns}};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        TRY(buffer_check(parts[i][0], parts[i][1]->dtype, &parts[i][1]->shape));
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (parts[i][0]->data)
            memcpy(parts[i][0]->data, parts[i][1]->data,
                   shape_bytes(&parts[i][1]->shape, parts[i][1]->dtype));
    return NULL;
}

weft_error *sparse_deliver(runtime *runtime, value result, weft_tensor *target)
{
    if (!target->data)
        return copy_matrix(runtime, result, target);
    weft_tensor made = {0};
    TRY(copy_matrix(runtime, result, &made));
    weft_error *error = write_over(target, &made);
    weft_tensor_free(&made);
    return error;
}
