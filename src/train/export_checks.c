#include "src/train/export_checks.h"

#include <stdio.h>
#include <string.h>

#include "base/dtype.h"
#include "src/train/roles.h"
#include "src/train/trainer.h"

static const char export_again[] =
    "Export the module in train() with torch.onnx.export(..., optimize=False)";

static bool is_trained(const weft_trainer *trainer, const usage *usage)
{
    return variable_named(trainer, usage->name) != NULL;
}

/* Whether the tensor is trained, or is a statistic that the user has not frozen. */
static bool should_change(const weft_trainer *trainer, const usage *usage)
{
    return is_trained(trainer, usage) ||
           (usage->role == ROLE_STATISTIC &&
            recipe_selects(&trainer->recipe, usage->name, usage->alias));
}

/* Whether a BatchNorm was folded into the tensor. If the exporter left no note of that, the name
 * that it gave to the convolution's new bias shows it. */
static bool has_batch_norm(const weft_trainer *trainer, const usage *usage)
{
    const node_input *read = usage->reads;
    bool is_made_up = usage->origin == ORIGIN_FOLDED || strstr(usage->name, ".weight_bias");
    return is_trained(trainer, usage) &&
           (notes_folds_batch_norm(read->node) ||
            (is_made_up && node_is(read->node, "Conv") && read->index == 2));
}

/* Applies only without a signature. With one, lost_parameter is more exact: it can tell a bias from
 * the zeros that the exporter adds itself. */
static bool has_lost_its_bias(const weft_trainer *trainer, const usage *usage)
{
    return !trainer->notes.count && is_trained(trainer, usage) &&
           notes_has_rule(usage->reads->node, "RemoveOptionalBias");
}

/* Whether `reader` read another tensor, which was merged into this one. The TorchScript exporter
 * keeps the merged tensor's name as an Identity's result. With the dynamo exporter, the reader's
 * traced line still names the other tensor. */
static bool stands_for_another(const weft_trainer *trainer, const usage *usage,
                               const weft_node *reader)
{
    if (trainer->notes.has_only_names)
        return node_is(reader, "Identity") && reader->output_count && *reader->outputs[0] != '/';
    return trainer->notes.is_optimized && usage->declared && usage->reads->next &&
           notes_has_line(reader) && !reader->graph->depth &&
           !notes_mentions(reader, usage->declared->symbol) && !notes_mentions(reader, usage->name);
}

/* Whether a tensor that was merged into this one is to be trained. Freezing this one would freeze
 * that one too. */
static bool has_selected_alias(const weft_trainer *trainer, const usage *usage,
                               const weft_node *reader)
{
    const struct usage *merged =
        trainer->notes.has_only_names ? usage_of(trainer, reader->outputs[0]) : NULL;
    return merged && usage->role >= ROLE_STATISTIC &&
           recipe_selects(&trainer->recipe, merged->name, merged->name);
}

static bool is_merged(const weft_trainer *trainer, const usage *usage)
{
    for (const node_input *read = usage->reads; read; read = read->next)
        if (stands_for_another(trainer, usage, read->node) &&
            (should_change(trainer, usage) || has_selected_alias(trainer, usage, read->node)))
            return true;
    return false;
}

static double element_of(const model_tensor *tensor, int64_t index)
{
    return element_real(tensor->dtype, tensor->bytes, index);
}

static bool has_same_elements(const model_tensor *matrix, const model_tensor *other,
                              bool transposed)
{
    int64_t rows = matrix->shape.dims[0], columns = matrix->shape.dims[1];
    if (!shape_equal(&other->shape, transposed ? SHAPE(columns, rows) : &matrix->shape))
        return false;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            if (element_of(matrix, row * columns + column) !=
                element_of(other, transposed ? column * rows + row : row * columns + column))
                return false;
    return true;
}

static bool is_untied(const weft_trainer *trainer, const usage *usage)
{
    if (!is_trained(trainer, usage))
        return false;
    if (usage->declared)
        return usage->declared->copies > 1;
    if ((usage->origin != ORIGIN_FOLDED && usage->origin != ORIGIN_LIFTED) ||
        usage->tensor->shape.rank != 2)
        return false;
    const struct usage *other = NULL;
    for (size_t i = 0; (other = usage_at(trainer, i)); i++)
        if (other != usage && other->role == ROLE_PARAMETER &&
            (has_same_elements(usage->tensor, other->tensor, true) ||
             has_same_elements(usage->tensor, other->tensor, false)))
            return true;
    return false;
}

/* Whether the exporter computed the tensor from parameters. Merely transposing and joining a
 * layer's weights to suit ONNX's ops does not count, since it changes no gradient. A convolution's
 * weights need no such rearranging, so for them any folding counts. */
static bool is_computed(const weft_trainer *trainer, const usage *usage)
{
    if (!is_trained(trainer, usage))
        return false;
    const weft_node *reader = usage->reads->node;
    if (usage->origin == ORIGIN_FOLDED)
        return usage->use != USE_WEIGHT || node_is_any(reader, WEFT_NAMES("Conv", "ConvTranspose"));
    if (usage->origin == ORIGIN_REARRANGED && !strncmp(usage->name, "val_", strlen("val_")))
        return usage->use != USE_WEIGHT && !notes_is_from(reader, "group_norm");
    return usage->origin == ORIGIN_COMPUTED;
}

static bool is_stale_statistic(const weft_trainer *trainer, const usage *usage)
{
    const node_input *read = usage->reads;
    return should_change(trainer, usage) && !is_trained(trainer, usage) &&
           (read->next || !node_is(read->node, "BatchNormalization") || read->node->graph->depth) &&
           !batch_norm_is_frozen(trainer, read->node);
}

static bool is_stale_buffer(const weft_trainer *trainer, const usage *usage)
{
    return usage->role == ROLE_CONSTANT && usage->declared && usage->declared->is_mutated &&
           recipe_selects(&trainer->recipe, usage->name, usage->alias);
}

static const struct export_fault {
    bool (*applies)(const weft_trainer *trainer, const usage *usage);
    const char *text, *remedy;
} faults[] = {
    {has_batch_norm, "has a BatchNorm folded into it, so nothing would normalise there",
     export_again},
    {has_lost_its_bias, "had a bias of zeros, which the export removed", export_again},
    {is_merged, "was merged with other tensors of equal value, which would train as one",
     export_again},
    {is_untied, "is one of several copies of a tied parameter, which would train apart",
     export_again},
    {is_computed, "is no parameter, but what the export computed from the module's tensors",
     export_again},
    {is_stale_statistic,
     "is a running statistic that is shared or read in a body, so its BatchNorm would stay as in "
     "inference",
     "Give each BatchNorm in the main graph its own, or freeze them"},
    {is_stale_buffer, "is a buffer that the module updates as it trains, and the graph does not",
     "Freeze it"},
};

/* `more` is the number of other tensors that have the same fault. */
static weft_error *refusal(const char *name, size_t more, const char *text, const char *remedy)
{
    short_text others = {""};
    if (more)
        (void)snprintf(others.text, sizeof others.text, ", like %zu more,", more);
    return error_new(WEFT_INVALID,
                     "this export would train as another model: '%s'%s %s. %s; or pass --as-is to "
                     "train the graph as it stands",
                     name, others.text, text, remedy);
}

static weft_error *find_fault(const weft_trainer *trainer, const struct export_fault *fault)
{
    const usage *usage = NULL, *first = NULL;
    size_t count = 0;
    for (size_t i = 0; (usage = usage_at(trainer, i)); i++)
        if (usage->role && fault->applies(trainer, usage) && !count++)
            first = usage;
    /* The fault may be the optimiser's doing, and vanish in an export without it. */
    const char *remedy = trainer->notes.is_optimized ? export_again : fault->remedy;
    return first ? refusal(first->name, count - 1, fault->text, remedy) : NULL;
}

/* Fails if the graph lacks a parameter. Only an optimised export counts, since every export leaves
 * out the parameters that nothing reads, and all but one name of a tied one. */
static weft_error *lost_parameter(const weft_trainer *trainer)
{
    const exporter_notes *notes = &trainer->notes;
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < notes->count && notes->is_optimized; i++) {
        const declaration *declared = notes->declarations[i];
        if (declared->is_parameter && !declared->copies &&
            recipe_selects(&trainer->recipe, declared->name, declared->name) && !count++)
            first = declared->name;
    }
    return first ? refusal(first, count - 1,
                           "is a parameter that the graph lacks: the export removed it for being "
                           "all zeros or ones, or unused, or merged it with another",
                           export_again)
                 : NULL;
}

weft_error *export_check(const weft_trainer *trainer)
{
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        TRY(find_fault(trainer, &faults[i]));
    return lost_parameter(trainer);
}
