/* Warnings of what PyTorch's exporters do by default, which changes nothing for inference but makes
 * a model train as a different one. These go by the traces in the file. */
#include <string.h>

#include "base/dtype.h"
#include "onnx/onnx.h"
#include "src/train/trainer.h"

static const char remedy[] =
    "to train the model that PyTorch has, export it with optimize=False; or, with dynamo=False, "
    "with do_constant_folding=False and keep_initializers_as_inputs=True";

weft_error *trainer_warn(weft_trainer *trainer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *text = arena_format_list(&trainer->arena, format, arguments);
    va_end(arguments);
    if (!text || !arena_reserve(&trainer->arena, &trainer->warnings, &trainer->warning_capacity,
                                trainer->warning_count + 1, sizeof text))
        return error_no_memory();
    trainer->warnings[trainer->warning_count++] = text;
    return NULL;
}

static double element_of(const model_tensor *tensor, int64_t index)
{
    return element_real(tensor->dtype, tensor->bytes, index);
}

/* Fresh biases and scales are all zeros or all ones, so those are what gets merged. */
static bool is_merged(const weft_trainer *trainer, const model_tensor *tensor, const usage *usage)
{
    if (usage->read_count < 2 || !(usage->is_statistic || variable_named(trainer, tensor->name)))
        return false;
    for (int64_t i = 1, count = shape_count(&tensor->shape); i < count; i++)
        if (element_of(tensor, i) != element_of(tensor, 0))
            return false;
    return true;
}

static bool has_same_elements(const model_tensor *table, const model_tensor *other, bool transposed)
{
    int64_t rows = table->shape.dims[0], columns = table->shape.dims[1];
    if (!shape_equal(&other->shape, transposed ? SHAPE(columns, rows) : &table->shape))
        return false;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            if (element_of(table, row * columns + column) !=
                element_of(other, transposed ? column * rows + row : row * columns + column))
                return false;
    return true;
}

static bool is_untied(const weft_trainer *trainer, const model_tensor *tensor, const usage *usage)
{
    if (!node_is(usage->reader, "Gather") || tensor->shape.rank != 2 ||
        !variable_named(trainer, tensor->name))
        return false;
    for (size_t i = 0; i < trainer->variable_count; i++) {
        const model_tensor *other = trainer->variables[i].initial;
        if (!node_is(usage_of(trainer, other->name)->reader, "Gather") &&
            (has_same_elements(tensor, other, true) || has_same_elements(tensor, other, false)))
            return true;
    }
    return false;
}

static bool starts_with(const char *name, const char *start)
{
    return !strncmp(name, start, strlen(start));
}

/* These are the names that the two exporters give to the bias that folding leaves. */
static bool is_folded(const weft_trainer *trainer, const model_tensor *tensor, const usage *usage)
{
    (void)trainer;
    return node_is(usage->reader, "Conv") && usage->input == 2 &&
           (starts_with(tensor->name, "onnx::Conv_") || strstr(tensor->name, ".weight_bias"));
}

/* An exporter makes up names and folds constants, but among weights just for a matrix that it has
 * transposed or joined. */
static bool is_constant(const weft_trainer *trainer, const model_tensor *tensor, const usage *usage)
{
    static const char kind[] = "pkg.torch.export.graph_signature.InputSpec.kind";
    static const char *const products[] = {"MatMul", "Gemm", "Conv", "LSTM", "GRU", "RNN"};
    const model_port *hint = usage->hint;
    if (usage->is_statistic || !variable_named(trainer, tensor->name))
        return false;
    if (hint && (onnx_port_is_marked(hint, kind, "BUFFER") ||
                 onnx_port_is_marked(hint, kind, "CONSTANT_TENSOR")))
        return true;
    for (size_t i = 0; i < COUNT_OF(products); i++)
        if (node_is(usage->reader, products[i]))
            return false;
    return starts_with(tensor->name, "val_") || starts_with(tensor->name, "onnx::") ||
           (hint && onnx_port_is_marked(hint, "pkg.onnxscript.optimizer.folded_from", NULL));
}

static bool is_stale(const weft_trainer *trainer, const model_tensor *tensor, const usage *usage)
{
    return usage->is_statistic && !variable_named(trainer, tensor->name) &&
           recipe_selects(&trainer->recipe, tensor->name) &&
           (usage->read_count > 1 || !usage->reader || usage->reader->graph->depth);
}

static const struct trap {
    bool (*has_caught)(const weft_trainer *trainer, const model_tensor *tensor, const usage *usage);
    const char *text;
} traps[] = {
    {is_merged, "holds one value and serves several nodes: the export has probably merged equal "
                "parameters, which will now train as one"},
    {is_untied, "has a copy under another name: the export has probably split tied embeddings, "
                "which will now train apart"},
    {is_folded, "comes from a BatchNorm that the export folded into a convolution, so nothing will "
                "normalise there"},
    {is_constant, "is probably a plain constant and no parameter, but will be trained unless it is "
                  "frozen"},
    {is_stale, "is a running statistic that is shared or read in a body, so its BatchNorm stays as "
               "in inference"},
};

static weft_error *look_for(weft_trainer *trainer, const struct trap *trap)
{
    const weft_graph *graph = trainer->flat->graph;
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < graph->initializer_count; i++) {
        const model_tensor *tensor = graph->initializers[i];
        const usage *usage = usage_of(trainer, tensor->name);
        if (usage && usage->read_count && tensor->bytes &&
            trap->has_caught(trainer, tensor, usage) && !count++)
            first = tensor->name;
    }
    if (count > 1)
        return trainer_warn(trainer, "'%s', like %zu more, %s", first, count - 1, trap->text);
    return count ? trainer_warn(trainer, "'%s' %s", first, trap->text) : NULL;
}

weft_error *traps_find(weft_trainer *trainer)
{
    size_t before = trainer->warning_count;
    for (size_t i = 0; i < COUNT_OF(traps); i++)
        TRY(look_for(trainer, &traps[i]));
    return trainer->warning_count > before ? trainer_warn(trainer, "%s", remedy) : NULL;
}
