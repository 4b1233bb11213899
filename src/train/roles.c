#include "src/train/roles.h"

#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "src/train/trainer.h"

/* How many nodes a value is followed through. */
enum { LONGEST_CHAIN = 8 };
/* An attention mask hides a score by adding this number or a lower one. */
static const double hiding_score = -1e4;

/* The inputs whose use the op alone decides. */
static const struct {
    const char *op;
    size_t first_input, last_input;
    use use;
} known_inputs[] = {
    {"MatMul", 0, 1, USE_WEIGHT},
    {"Gemm", 0, 2, USE_WEIGHT},
    {"Einsum", 0, SIZE_MAX, USE_WEIGHT},
    {"Conv", 1, 2, USE_WEIGHT},
    {"ConvTranspose", 1, 2, USE_WEIGHT},
    {"DeformConv", 1, 1, USE_WEIGHT},
    {"DeformConv", 3, 3, USE_WEIGHT},
    {"BatchNormalization", 1, 2, USE_WEIGHT},
    {"InstanceNormalization", 1, 2, USE_WEIGHT},
    {"GroupNormalization", 1, 2, USE_WEIGHT},
    {"LayerNormalization", 1, 2, USE_WEIGHT},
    {"RMSNormalization", 1, 1, USE_WEIGHT},
    {"PRelu", 1, 1, USE_WEIGHT},
    {"RNN", 1, 3, USE_WEIGHT},
    {"GRU", 1, 3, USE_WEIGHT},
    {"LSTM", 1, 3, USE_WEIGHT},
    {"LSTM", 7, 7, USE_WEIGHT},
    {"RotaryEmbedding", 1, 2, USE_TABLE},
    {"STFT", 2, 2, USE_TABLE},
    {"NegativeLogLikelihoodLoss", 2, 2, USE_NO_GRADIENT},
    {"SoftmaxCrossEntropyLoss", 2, 2, USE_NO_GRADIENT},
    {"Dropout", 1, 2, USE_NO_GRADIENT},
    {"Equal", 0, 1, USE_NO_GRADIENT},
    {"Less", 0, 1, USE_NO_GRADIENT},
    {"LessOrEqual", 0, 1, USE_NO_GRADIENT},
    {"Greater", 0, 1, USE_NO_GRADIENT},
    {"GreaterOrEqual", 0, 1, USE_NO_GRADIENT},
};

static bool is_view(const weft_node *node)
{
    return node_is_any(node, WEFT_NAMES("Identity", "Transpose", "Reshape", "Flatten", "Squeeze",
                                        "Unsqueeze", "Slice", "Cast", "CastLike")) &&
           node->input_count && node->output_count;
}

static const usage *input_of(const weft_trainer *trainer, const weft_node *node, size_t index)
{
    return node && index < node->input_count ? usage_of(trainer, node->inputs[index]) : NULL;
}

static const usage *behind_views(const weft_trainer *trainer, const usage *value)
{
    for (int i = 0; i < LONGEST_CHAIN && value && is_view(value->producer); i++)
        value = input_of(trainer, value->producer, 0);
    return value;
}

/* Whether a value is a product by weights that has no bias yet, and whose bias could have this
 * shape. A bias of one element fits only a layer with one output. */
static bool takes_bias(const weft_trainer *trainer, const usage *value, const weft_shape *bias)
{
    value = behind_views(trainer, value);
    const weft_node *product = value ? value->producer : NULL;
    if (!node_is_any(product, WEFT_NAMES("MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose")) ||
        input_of(trainer, product, 2))
        return false;
    for (size_t i = 0; i < 2; i++) {
        const usage *weight = behind_views(trainer, input_of(trainer, product, i));
        const weft_shape *shape = weight && weight->tensor ? &weight->tensor->shape : NULL;
        if (shape && shape->rank == 1)
            return true;
        for (int axis = 0; shape && axis < min_int(shape->rank, 2); axis++)
            if (shape->dims[axis] == shape_count(bias))
                return true;
    }
    return false;
}

/* Whether a value is the data as it was given, or only shifted and scaled. */
static bool is_raw_data(const weft_trainer *trainer, const usage *value)
{
    const char *const *steps =
        WEFT_NAMES("Identity", "Cast", "CastLike", "Transpose", "Sub", "Div");
    for (int i = 0; i < LONGEST_CHAIN && value && node_is_any(value->producer, steps); i++)
        value = input_of(trainer, value->producer, 0);
    return value && dataset_has(&trainer->training, value->name);
}

static use use_of_read(const weft_trainer *trainer, const node_input *read, const weft_shape *shape)
{
    const weft_node *node = read->node;
    for (size_t i = 0; i < COUNT_OF(known_inputs); i++)
        if (read->index >= known_inputs[i].first_input &&
            read->index <= known_inputs[i].last_input && node_is(node, known_inputs[i].op))
            return known_inputs[i].use;
    if (node_is(node, "Add") && takes_bias(trainer, input_of(trainer, node, !read->index), shape))
        return USE_WEIGHT;
    bool standardizes = read->index == 1 && node_is_any(node, WEFT_NAMES("Sub", "Div")) &&
                        is_raw_data(trainer, input_of(trainer, node, 0));
    return standardizes ? USE_TABLE : USE_ARITHMETIC;
}

static bool casts_to_integers(const weft_node *node)
{
    return node_is(node, "Cast") &&
           weft_dtype_kind((weft_dtype)weft_node_get_int(node, "to", 0)) != WEFT_KIND_REAL;
}

/* The strongest use of a value or of its views. */
static use use_of(const weft_trainer *trainer, usage *value, const weft_shape *shape, int depth)
{
    if (value->use)
        return value->use;
    value->use = USE_NO_GRADIENT;
    for (const node_input *read = value->reads; read; read = read->next) {
        bool is_passed_on = !read->index && is_view(read->node) && depth < LONGEST_CHAIN;
        usage *view = is_passed_on ? usage_of(trainer, read->node->outputs[0]) : NULL;
        use use = casts_to_integers(read->node) ? USE_NO_GRADIENT
                  : view                        ? use_of(trainer, view, shape, depth + 1)
                                                : use_of_read(trainer, read, shape);
        value->use = use > value->use ? use : value->use;
    }
    return value->use;
}

bool tensor_has_infinity(const model_tensor *tensor)
{
    for (int64_t i = 0, count = shape_count(&tensor->shape); i < count; i++)
        if (isinf(element_real(tensor->dtype, tensor->bytes, i)))
            return true;
    return false;
}

/* A mask holds zeros, and either ones or scores that hide. */
static bool is_mask(const model_tensor *tensor)
{
    int64_t count = shape_count(&tensor->shape), zeros = 0, ones = 0, hidden = 0;
    for (int64_t i = 0; i < count && zeros + ones + hidden == i; i++) {
        double element = element_real(tensor->dtype, tensor->bytes, i);
        zeros += element == 0;
        ones += element == 1;
        hidden += element <= hiding_score;
    }
    return (hidden && zeros + hidden == count) || (zeros && ones && zeros + ones == count) ||
           tensor_has_infinity(tensor);
}

static bool ends_in(const char *name, const char *end)
{
    return strlen(name) >= strlen(end) && !strcmp(name + strlen(name) - strlen(end), end);
}

static bool seems_a_parameter(const usage *usage)
{
    const char *name = usage->name;
    if (usage->use == USE_WEIGHT)
        return true;
    if (usage->origin == ORIGIN_LIFTED || usage->use == USE_TABLE || is_mask(usage->tensor) ||
        ends_in(name, "running_mean") || ends_in(name, "running_var"))
        return false;
    return shape_count(&usage->tensor->shape) > 1 || usage->origin == ORIGIN_STATE ||
           !strncmp(name, "onnx::", strlen("onnx::")) || ends_in(name, "weight") ||
           ends_in(name, "bias");
}

static role role_of(const weft_trainer *trainer, usage *usage)
{
    const model_tensor *tensor = usage->tensor;
    if (!usage->reads || usage->is_setting || !tensor->bytes || !shape_count(&tensor->shape) ||
        !dtype_in(tensor->dtype, DTYPES_REAL | DTYPES_HALF) ||
        dataset_has(&trainer->training, usage->name))
        return ROLE_NONE;
    if (usage->is_statistic)
        return ROLE_STATISTIC;
    if (use_of(trainer, usage, &tensor->shape, 0) == USE_NO_GRADIENT)
        return ROLE_CONSTANT;
    if (usage->origin >= ORIGIN_CONSTANT)
        return usage->origin == ORIGIN_CONSTANT ? ROLE_CONSTANT : ROLE_PARAMETER;
    return seems_a_parameter(usage) ? ROLE_PARAMETER : ROLE_CONSTANT;
}

/* The dynamo exporter writes training_mode=0 in either mode, and old opsets have no attribute. */
static bool was_training(const weft_node *node)
{
    return node_is(node, "BatchNormalization") &&
           (weft_node_get_int(node, "training_mode", node->output_count > 1) ||
            notes_is_from(node, "batch_norm_legit_functional"));
}

bool batch_norm_is_frozen(const weft_trainer *trainer, const weft_node *node)
{
    return trainer->has_training_batch_norm && node_is(node, "BatchNormalization") &&
           !was_training(node);
}

weft_error *roles_find(weft_trainer *trainer)
{
    TRY(usages_find(trainer));
    TRY(notes_read(trainer));
    const weft_graph *graph = trainer->flat->graph;
    for (size_t i = 0; i < graph->node_count; i++)
        trainer->has_training_batch_norm |= was_training(graph->nodes[i]);
    usage *usage = NULL;
    for (size_t i = 0; (usage = usage_at(trainer, i)); i++)
        usage->role = role_of(trainer, usage);
    return NULL;
}
