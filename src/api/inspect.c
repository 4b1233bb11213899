/* Read-only views of a model's graphs, of the registries of ops and kernels, and of the machine. */
#include "config.h"

#include <string.h>

#include "base/strings.h"
#include "codelets/cpu/maps/compiler.h"
#include "codelets/registry/registry.h"
#include "graph/ops/signature.h"
#include "sched/machine/devices.h"

const char *weft_version(void)
{
    return PACKAGE_VERSION;
}

bool weft_model_opset_at(const weft_model *model, size_t index, const char **domain, int *version)
{
    if (index >= model->opset_count)
        return false;
    *domain = model->opsets[index].domain;
    *version = model->opsets[index].version;
    return true;
}

const weft_port *weft_graph_input_at(const weft_graph *graph, size_t index)
{
    return index < graph->input_count ? &graph->inputs[index].declared : NULL;
}

const weft_port *weft_graph_output_at(const weft_graph *graph, size_t index)
{
    return index < graph->output_count ? &graph->outputs[index].declared : NULL;
}

bool weft_graph_constant_at(const weft_graph *graph, size_t index, weft_port *constant)
{
    if (index >= graph->initializer_count)
        return false;
    const model_tensor *stored = graph->initializers[index];
    *constant = (weft_port){stored->name, stored->dtype, stored->shape, .has_default = true};
    return true;
}

weft_error *weft_graph_constant_copy(const weft_graph *graph, const char *name, weft_tensor *copy)
{
    for (size_t i = 0; i < graph->initializer_count; i++) {
        const model_tensor *stored = graph->initializers[i];
        if (strcmp(stored->name, name) != 0)
            continue;
        *copy = (weft_tensor){stored->dtype, stored->shape};
        TRY(error_context(weft_tensor_allocate(copy), "initializer '%s'", name));
        model_tensor_copy(stored, copy->data);
        return tensor_own_strings(copy);
    }
    return model_context(error_new(WEFT_INVALID, "there is no initializer '%s'", name),
                         graph->model);
}

bool weft_graph_node_at(const weft_graph *graph, size_t index, weft_node_info *info)
{
    if (index >= graph->node_count)
        return false;
    const weft_node *node = graph->nodes[index];
    *info = (weft_node_info){node,         node->name,        node->op,      node->domain,
                             node->inputs, node->input_count, node->outputs, node->output_count};
    return true;
}

const weft_graph *weft_node_body_at(const weft_node *node, size_t index, const char **name)
{
    for (size_t i = 0; i < node->attribute_count; i++) {
        if (node->attributes[i].kind == ATTRIBUTE_GRAPH && index-- == 0) {
            if (name)
                *name = node->attributes[i].name;
            return node->attributes[i].graph;
        }
    }
    return NULL;
}

static const attribute *attribute_of(const weft_node *node, const char *name, attribute_kind kind)
{
    static const attribute absent;
    const attribute *found = model_attribute(node, name);
    return found && found->kind == kind ? found : &absent;
}

int64_t weft_node_get_int(const weft_node *node, const char *name, int64_t fallback)
{
    const attribute *found = attribute_of(node, name, ATTRIBUTE_INT);
    return found->count ? found->ints[0] : fallback;
}

float weft_node_get_float(const weft_node *node, const char *name, float fallback)
{
    const attribute *found = attribute_of(node, name, ATTRIBUTE_FLOAT);
    return found->count ? found->floats[0] : fallback;
}

const char *weft_node_get_string(const weft_node *node, const char *name, const char *fallback)
{
    const attribute *found = attribute_of(node, name, ATTRIBUTE_STRING);
    return found->count ? found->strings[0] : fallback;
}

const int64_t *weft_node_get_ints(const weft_node *node, const char *name, size_t *count)
{
    const attribute *found = attribute_of(node, name, ATTRIBUTE_INTS);
    *count = found->count;
    return found->ints;
}

const float *weft_node_get_floats(const weft_node *node, const char *name, size_t *count)
{
    const attribute *found = attribute_of(node, name, ATTRIBUTE_FLOATS);
    *count = found->count;
    return found->floats;
}

bool weft_op_at(size_t index, weft_op_info *info)
{
    const op_entry *entry = op_at(index);
    if (!entry)
        return false;
    *info = (weft_op_info){
        .name = entry->name,
        .domain = entry->domain ? entry->domain : "",
        .description = entry->description ? entry->description : "",
        .since = entry->since,
        .until = entry->until,
        .types = entry->types,
        .has_gradient = !(entry->flags & (OP_PIECEWISE | OP_NO_GRADIENT)),
        .is_custom = entry->flags & OP_CUSTOM,
        .signature = entry->flags & OP_CUSTOM ? "" : op_entry_signature(entry),
        .attributes = op_entry_attributes(entry),
    };
    return true;
}

bool weft_kernel_at(size_t index, weft_kernel_info *info)
{
    const kernel *entry = kernel_at(index);
    if (!entry)
        return false;
    *info = (weft_kernel_info){primitive_names[entry->primitive], device_kind_name(entry->device),
                               backend_name(entry->backend), vector_level_name(entry->level),
                               entry->types};
    return true;
}

bool weft_device_at(size_t index, weft_device_info *info)
{
    weft_options defaults = options_default();
    device_set devices = {0};
    weft_error_free(device_set_choose(&defaults, &devices));
    for (device_kind kind = DEVICE_CPU + 1; kind < DEVICE_KIND_COUNT; kind++) {
        const accelerator *found = NULL;
        for (int i = 0; (found = accelerator_at(kind, i)); i++) {
            if (index-- > 0)
                continue;
            *info =
                (weft_device_info){.kind = device_kind_name(kind),
                                   .name = found->name,
                                   .units = found->unit_count,
                                   .memory = found->memory,
                                   .types = found->types,
                                   .is_cpu = found->is_cpu,
                                   .is_default = !found->is_cpu && kind_in(kind, devices.kinds)};
            return true;
        }
    }
    return false;
}

weft_error *weft_compiler(const char **file)
{
    return file ? compiler_describe(file)
                : error_new(WEFT_INVALID, "weft_compiler needs a place for the file's name");
}

weft_machine_info weft_machine(void)
{
    const machine *machine = machine_describe();
    weft_options defaults = options_default();
    return (weft_machine_info){
        .cores = machine->cores,
        .numa_nodes = machine->numa_nodes,
        .has_opencl = device_kind_is_usable(DEVICE_OPENCL),
        .has_cuda = device_kind_is_usable(DEVICE_CUDA),
        .default_workers = defaults.workers,
        .max_workers = machine->max_workers,
        .isa = vector_level_name(defaults.limits.level),
        .core_cache = machine->core_cache,
        .shared_cache = machine->shared_cache,
        .memory = machine->memory,
    };
}
