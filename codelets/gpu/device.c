#include "codelets/gpu/device.h"

#include <string.h>

#include "base/memory.h"
#include "codelets/cpu/reference/element.h"
#include "codelets/gpu/cache.h"
#include "codelets/gpu/launch.h"
#include "config.h"

struct device {
    device_kind kind;
    const device_driver *driver;
    void *context;
    void *queue; /* the one that it was given, or NULL */
    device_traits traits;

    table programs; /* the driver's loaded programs, by key */
    device_pointer workspace;
    size_t workspace_bytes;
    device_pointer fault;
    bool may_have_fault;
};

static const device_driver *const drivers[DEVICE_KIND_COUNT] = {
    [DEVICE_CPU] = NULL,
#ifdef HAVE_OPENCL
    [DEVICE_OPENCL] = &opencl_driver,
#endif
#ifdef HAVE_CUDA
    [DEVICE_CUDA] = &cuda_driver,
#endif
};

bool device_kind_is_built(device_kind kind)
{
    return drivers[kind] != NULL;
}

static weft_error *clear_fault(device *device)
{
    return device_upload(device, device->fault, &(fault){0}, sizeof(fault));
}

weft_error *device_open(device_kind kind, const device_handles *handles, device **result)
{
    if (!device_kind_is_built(kind))
        return error_new(WEFT_UNSUPPORTED, "this build has no %s driver", device_kind_name(kind));
    device *made = memory_zeroed(1, sizeof *made);
    if (!made)
        return error_no_memory();
    *made = (device){kind, drivers[kind], .queue = handles ? handles->queue : NULL};
    weft_error *error = made->driver->open(handles, &made->traits, &made->context);
    if (error) {
        memory_free(made);
        return error;
    }
    error = device_allocate(made, sizeof(fault), &made->fault);
    error = error ? error : clear_fault(made);
    if (error)
        device_close(made);
    else
        *result = made;
    return error;
}

void device_close(device *device)
{
    if (!device)
        return;
    weft_error_free(device_finish(device));
    for (size_t i = 0; i < device->programs.capacity; i++)
        if (device->programs.entries[i].value)
            device->driver->unload(device->context, device->programs.entries[i].value);
    table_free(&device->programs);
    device_free(device, device->workspace);
    device_free(device, device->fault);
    device->driver->close(device->context);
    memory_free(device);
}

const device_traits *device_traits_of(const device *device)
{
    return &device->traits;
}

weft_error *device_allocate(device *device, size_t bytes, device_pointer *result)
{
    *result = (device_pointer){0};
    return device->driver->allocate(device->context, bytes ? bytes : 1, &result->buffer);
}

void device_free(device *device, device_pointer pointer)
{
    if (pointer.buffer)
        device->driver->free(device->context, pointer.buffer);
}

weft_error *device_workspace(device *device, size_t bytes, device_pointer *result)
{
    if (bytes > device->workspace_bytes) {
        device_free(device, device->workspace);
        device->workspace_bytes = 0;
        TRY(device_allocate(device, bytes, &device->workspace));
        device->workspace_bytes = bytes;
    }
    *result = device->workspace;
    return NULL;
}

weft_error *device_upload(device *device, device_pointer to, const void *from, size_t bytes)
{
    return bytes ? device->driver->upload(device->context, to, from, bytes) : NULL;
}

weft_error *device_download(device *device, void *to, device_pointer from, size_t bytes)
{
    return bytes ? device->driver->download(device->context, to, from, bytes) : NULL;
}

weft_error *device_copy(device *device, device_pointer to, device_pointer from, size_t bytes)
{
    return bytes ? device->driver->copy(device->context, to, from, bytes) : NULL;
}

weft_error *device_finish(device *device)
{
    return device->driver->finish(device->context);
}

device_pointer device_expect_fault(device *device)
{
    device->may_have_fault = true;
    return device->fault;
}

weft_error *device_check(device *device, int *tag)
{
    if (!device->may_have_fault)
        return NULL;
    fault found;
    TRY(device_download(device, &found, device->fault, sizeof found));
    if (found.is_set)
        TRY(clear_fault(device));
    device->may_have_fault = false;
    if (!found.is_set)
        return NULL;
    *tag = found.tag;
    return index_error(found.index, found.length);
}

bool device_has_multiply(const device *device)
{
    return device->driver->multiply && !device->traits.shuns_library;
}

weft_error *device_multiply(device *device, const device_product *product, bool *done)
{
    const device_driver *driver = device->driver;
    return device_has_multiply(device) ? driver->multiply(device->context, product, done) : NULL;
}

weft_error *device_convolve(device *device, const device_convolution *convolution, bool *done)
{
    const device_driver *driver = device->driver;
    return driver->convolve ? driver->convolve(device->context, convolution, done) : NULL;
}

/* Loads a program under `key`, and frees `source`. A NULL source means that memory ran out. */
static weft_error *add_program(device *device, digest key, const char *name, char *source)
{
    if (!source)
        return error_no_memory();
    void *program = NULL;
    weft_error *error =
        cache_load(device->driver, device->context, &device->traits, source, &program);
    memory_free(source);
    if (!error && !table_put(&device->programs, key, program)) {
        device->driver->unload(device->context, program);
        return error_no_memory();
    }
    return error_context(error, "the %s kernel for %s", name, device->traits.name);
}

static void add_argument(device_arguments *arguments, void *value, size_t size)
{
    arguments->values[arguments->count] = value;
    arguments->sizes[arguments->count++] = size;
}

static weft_error *launch_program(device *device, digest key, int buffer_count, launch *launch)
{
    device_arguments arguments = {0};
    for (int i = 0; i < buffer_count; i++) {
        add_argument(&arguments, &launch->buffers[i].buffer, sizeof(void *));
        add_argument(&arguments, &launch->buffers[i].offset, sizeof(int64_t));
    }
    if (launch->parameter_bytes)
        add_argument(&arguments, launch->parameters, launch->parameter_bytes);
    return device->driver->launch(device->context, table_get(&device->programs, key),
                                  launch->group_count, &arguments);
}

weft_error *device_launch(device *device, program_id program, weft_dtype dtype, launch *launch)
{
    const program_entry *entry = &program_table[program];
    const int32_t words[] = {program, dtype};
    digest key = digest_of(words, sizeof words);
    if (!table_get(&device->programs, key))
        TRY(add_program(device, key, entry->name, source_of_program(device->kind, program, dtype)));
    return launch_program(device, key, entry->buffer_count, launch);
}

weft_error *device_launch_map(device *device, const step *step, digest key, launch *launch)
{
    if (!table_get(&device->programs, key))
        TRY(add_program(device, key, "map", source_of_map(device->kind, step)));
    return launch_program(device, key, step->operand_count, launch);
}

weft_error *device_launch_source(device *device, const char *name, const char *source,
                                 int buffer_count, launch *launch)
{
    digest key = digest_of_text(source);
    if (!table_get(&device->programs, key)) {
        char *copy = memory_zeroed(strlen(source) + 1, 1);
        TRY(add_program(device, key, name, copy ? memcpy(copy, source, strlen(source)) : NULL));
    }
    return launch_program(device, key, buffer_count, launch);
}

void *device_queue(const device *device)
{
    return device->queue;
}
