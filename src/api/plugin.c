/* Checks and registers users' own ops, one by one or from a shared library. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "codelets/kernel.h"
#include "graph/ops/custom.h"
#include "src/session/options.h"

static weft_error *check_kernel(const weft_kernel *kernel, const weft_kernel *first)
{
    TRY(CHECK_RESERVED(kernel));
    if (!kernel->device || !options_parse_kind(kernel->device, strlen(kernel->device)))
        return error_new(WEFT_INVALID, "expected the device cpu, opencl or cuda, got '%s'",
                         kernel->device ? kernel->device : "");
    if (!kernel->run)
        return error_new(WEFT_INVALID, "it has no function to run");
    for (const weft_kernel *other = first; other < kernel; other++)
        if (!strcmp(other->device, kernel->device) && other->priority == kernel->priority &&
            other->applies == kernel->applies)
            return error_new(WEFT_INVALID, "an earlier one has the same device and priority");
    return NULL;
}

/* Each order of gradient has two more inputs, which ends the recursion. */
static weft_error *check_definition(const weft_op *op, int input_count, int output_count)
{
    TRY(CHECK_RESERVED(op));
    if (input_count > WEFT_MAX_OP_INPUTS)
        return error_new(WEFT_UNSUPPORTED, "it has %d inputs, and the limit is %d", input_count,
                         WEFT_MAX_OP_INPUTS);
    bool has_cpu = false;
    for (size_t i = 0; op->kernels && i < op->kernel_count; i++) {
        TRY(error_context(check_kernel(&op->kernels[i], op->kernels), "kernel %zu", i));
        has_cpu |= !strcmp(op->kernels[i].device, device_kind_name(DEVICE_CPU));
    }
    /* Constant folding and small graphs always run on the CPU. */
    if (!has_cpu)
        return error_new(WEFT_INVALID, "it has no kernel for the CPU");
    for (int i = 0; op->gradients && i < output_count; i++)
        TRY(error_context(check_definition(&op->gradients[i], input_count + 2, input_count),
                          "gradient %d", i));
    return NULL;
}

static bool is_below(const char *domain, const char *root)
{
    size_t length = strlen(root);
    return !strncmp(domain, root, length) && (!domain[length] || domain[length] == '.');
}

static weft_error *check_and_register(const weft_op *op)
{
    if (is_below(op->domain, "ai.onnx") || is_below(op->domain, DOMAIN_WEFT))
        return error_new(WEFT_INVALID, "that domain is reserved");
    if (op->input_count < 1 || op->output_count < 1 || op->version < 0)
        return error_new(WEFT_INVALID, "expected at least one input and one output, and a "
                                       "version that is not negative");
    if (!op->shape)
        return error_new(WEFT_INVALID, "it has no shape rule");
    TRY(check_definition(op, op->input_count, op->output_count));
    return custom_register(op);
}

weft_error *weft_op_register(const weft_op *op)
{
    if (!op || !op->domain || !*op->domain || !op->name || !*op->name)
        return error_new(WEFT_INVALID, "an op needs a domain and a name");
    return error_context(check_and_register(op), "op %s.%s", op->domain, op->name);
}

weft_error *weft_plugin_load(const char *path)
{
    /* Given no slash, the loader would search the system's folders and not the current one. */
    char file[PATH_MAX];
    if (snprintf(file, sizeof file, "%s%s", strchr(path, '/') ? "" : "./", path) >= PATH_MAX)
        return error_new(WEFT_IO, "cannot load a plug-in: its path is too long");
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return error_new(WEFT_IO, "cannot load a plug-in: %s", dlerror());
    const weft_op *const *ops = (const weft_op *const *)dlsym(library, "weft_plugin_ops");
    if (!ops) {
        dlclose(library);
        return error_new(WEFT_INVALID, "%s: not a plug-in: it defines no weft_plugin_ops", path);
    }
    /* The library is never unloaded from here on, since the registry points into it. */
    for (; *ops; ops++)
        TRY(error_context(weft_op_register(*ops), "%s", path));
    return NULL;
}
