#include "src/io/fingerprint.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/files/mapping.h"

enum { PART_BYTES = 16 << 20 };

/* For data in a mapped file: a fingerprint reads it, and a stamp takes the file and the offset. */
typedef enum digest_mode { BY_CONTENTS, BY_FILE } digest_mode;

static digest add_number(digest sum, int64_t number)
{
    return digest_add(sum, &number, sizeof number);
}

static digest add_text(digest sum, const char *text)
{
    return digest_join(sum, digest_of_text(text ? text : ""));
}

static digest add_texts(digest sum, const char *const *texts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sum = add_text(sum, texts[i]);
    return add_number(sum, (int64_t)count);
}

static digest add_elements(digest_mode mode, digest sum, weft_dtype dtype, const weft_shape *shape,
                           const char *data)
{
    sum = digest_add(add_number(sum, dtype), shape->dims, (size_t)shape->rank * sizeof(int64_t));
    if (dtype == WEFT_STRING && data)
        return add_texts(sum, (const void *)data, (size_t)shape_count(shape));
    digest stamp;
    if (mode == BY_FILE && mapping_stamp(data, &stamp))
        return digest_join(sum, stamp);
    size_t bytes = data ? shape_bytes(shape, dtype) : 0;
    for (size_t done = 0; done < bytes; done += PART_BYTES) {
        size_t part = bytes - done < PART_BYTES ? bytes - done : PART_BYTES;
        sum = digest_add(sum, data + done, part);
        mapping_drop_pages(data + done, part);
    }
    return sum;
}

static digest of_value(digest_mode mode, const weft_tensor *value)
{
    digest sum = {value->dtype};
    const weft_sparse *parts = value->dtype == WEFT_SPARSE ? value->data : NULL;
    if (parts) {
        const weft_tensor *vectors[] = {&parts->values, &parts->rows, &parts->columns};
        sum = add_elements(mode, add_number(sum, parts->format), WEFT_SPARSE, &value->shape, NULL);
        for (size_t i = 0; i < COUNT_OF(vectors); i++)
            sum = add_elements(mode, sum, vectors[i]->dtype, &vectors[i]->shape, vectors[i]->data);
        return sum;
    }
    bool is_sequence = value->dtype == WEFT_SEQUENCE;
    const weft_tensor *tensors = is_sequence ? value->data : value;
    int64_t count = is_sequence ? value->shape.dims[0] : value->dtype != WEFT_NONE;
    for (int64_t i = 0; i < count; i++)
        sum = add_elements(mode, sum, tensors[i].dtype, &tensors[i].shape, tensors[i].data);
    return sum;
}

/* Bodies nest no deeper than MAX_NESTING. */
static digest add_stored(digest_mode mode, digest sum, const model_tensor *tensor)
{
    sum = add_elements(mode, add_text(sum, tensor->name), tensor->dtype, &tensor->shape,
                       tensor->bytes);
    return tensor->values ? add_stored(mode, add_stored(mode, sum, tensor->values), tensor->places)
                          : sum;
}

static digest add_graph(digest_mode mode, digest sum, const weft_graph *graph);

static digest add_attribute(digest_mode mode, digest sum, const attribute *attribute)
{
    sum = add_text(add_text(sum, attribute->name), attribute->reference);
    if (attribute->reference)
        return sum;
    switch (attribute->kind) {
    case ATTRIBUTE_INT:
    case ATTRIBUTE_INTS:
        return digest_add(sum, attribute->ints, attribute->count * sizeof(int64_t));
    case ATTRIBUTE_FLOAT:
    case ATTRIBUTE_FLOATS:
        return digest_add(sum, attribute->floats, attribute->count * sizeof(float));
    case ATTRIBUTE_STRING:
    case ATTRIBUTE_STRINGS:
        return add_texts(sum, attribute->strings, attribute->count);
    case ATTRIBUTE_TENSOR:
        return add_stored(mode, sum, attribute->tensor);
    case ATTRIBUTE_GRAPH:
        return add_graph(mode, sum, attribute->graph);
    default:
        return sum;
    }
}

static digest add_node(digest_mode mode, digest sum, const weft_node *node)
{
    sum = add_text(add_text(add_text(sum, node->domain), node->op), node->overload);
    sum = add_texts(sum, node->inputs, node->input_count);
    sum = add_texts(sum, node->outputs, node->output_count);
    for (size_t i = 0; i < node->attribute_count; i++)
        sum = add_attribute(mode, sum, &node->attributes[i]);
    return add_number(sum, node->opset);
}

static digest add_ports(digest sum, const model_port *ports, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sum = add_number(add_text(sum, ports[i].declared.name), ports[i].declared.dtype);
    return add_number(sum, (int64_t)count);
}

static digest add_graph(digest_mode mode, digest sum, const weft_graph *graph)
{
    sum = add_ports(sum, graph->inputs, graph->input_count);
    sum = add_ports(sum, graph->outputs, graph->output_count);
    for (size_t i = 0; i < graph->initializer_count; i++)
        sum = add_stored(mode, sum, graph->initializers[i]);
    for (size_t i = 0; i < graph->node_count; i++)
        sum = add_node(mode, sum, graph->nodes[i]);
    return sum;
}

static digest add_opsets(digest sum, const opset_import *opsets, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sum = add_number(add_text(sum, opsets[i].domain), opsets[i].version);
    return sum;
}

static digest of_model(digest_mode mode, const weft_model *model)
{
    digest sum =
        add_graph(mode, add_opsets((digest){0}, model->opsets, model->opset_count), model->graph);
    for (size_t i = 0; i < model->function_count; i++) {
        const model_function *function = &model->functions[i];
        sum = add_text(add_text(sum, function->domain), function->name);
        sum =
            add_opsets(add_text(sum, function->overload), function->opsets, function->opset_count);
        sum = add_graph(mode, sum, function->graph);
        sum = function->defaults ? add_node(mode, sum, function->defaults) : sum;
    }
    return sum;
}

digest fingerprint_of_value(const weft_tensor *value)
{
    return of_value(BY_CONTENTS, value);
}

digest fingerprint_of_model(const weft_model *model)
{
    return of_model(BY_CONTENTS, model);
}

digest stamp_of_value(const weft_tensor *value)
{
    return of_value(BY_FILE, value);
}

digest stamp_of_model(const weft_model *model)
{
    return of_model(BY_FILE, model);
}

short_text fingerprint_text(digest digest)
{
    short_text text;
    (void)snprintf(text.text, sizeof text.text, "%016" PRIx64 "%016" PRIx64, digest.high,
                   digest.low);
    return text;
}
