#include "codelets/gpu/device.h"

#include "base/memory.h"
#include "codelets/cpu/linalg/factor.h"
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

    table programs; /* of loaded_program, by key */
    device_pointer fault;
    bool may_have_fault;
    uint32_t mark_count; /* since the last check */
};

typedef struct loaded_program {
    void *program; /* the driver's; NULL if the device cannot run it */
    int group_bits;
} loaded_program;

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

weft_error *device_describe(device_kind kind, void *id, int ordinal, device_traits *traits)
{
    *traits = (device_traits){0};
    return drivers[kind]->describe(id, ordinal, traits);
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

static void unload(device *device, loaded_program *loaded)
{
    if (loaded && loaded->program)
        device->driver->unload(device->context, loaded->program);
    memory_free(loaded);
}

void device_close(device *device)
{
    if (!device)
        return;
    weft_error_free(device_finish(device));
    for (size_t i = 0; i < device->programs.capacity; i++)
        unload(device, device->programs.entries[i].value);
    table_free(&device->programs);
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

weft_error *device_clear(device *device, device_pointer to, size_t bytes)
{
    return bytes ? device->driver->clear(device->context, to, bytes) : NULL;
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

uint32_t device_new_mark(device *device)
{
    return INDEX_FAULT + ++device->mark_count;
}

weft_error *device_check(device *device, device_fault *first)
{
    *first = (device_fault){0};
    if (!device->may_have_fault)
        return NULL;
    fault found;
    TRY(device_download(device, &found, device->fault, sizeof found));
    if (found.owner)
        TRY(clear_fault(device));
    device->may_have_fault = false;
    device->mark_count = 0;
    *first = (device_fault){found.owner, found.tag,    found.owner == INDEX_FAULT,
                            found.index, found.length, found.trouble};
    return NULL;
}

weft_error *device_fault_error(const device_fault *found, const step *step)
{
    if (found->is_of_index)
        return index_error(found->index, found->length);
    uint32_t least = ~found->trouble, pivot = least >> TROUBLE_BITS;
    return panel_error(step, least % (1U << TROUBLE_BITS), pivot / found->length,
                       pivot % found->length);
}

bool device_has_multiply(const device *device, weft_dtype dtype)
{
    return device->driver->multiply && dtype_in(dtype, device->traits.library_types);
}

weft_error *device_multiply(device *device, const device_product *product, bool *done)
{
    const device_driver *driver = device->driver;
    return device_has_multiply(device, product->dtype)
               ? driver->multiply(device->context, product, done)
               : NULL;
}

weft_error *device_convolve(device *device, const device_convolution *convolution, bool *done)
{
    const device_driver *driver = device->driver;
    return driver->convolve ? driver->convolve(device->context, convolution, done) : NULL;
}

weft_error *device_attend(device *device, const device_attention *attention, bool *done)
{
    const device_driver *driver = device->driver;
    return driver->attend ? driver->attend(device->context, attention, done) : NULL;
}

weft_error *device_factor(device *device, const device_factorization *factorization, bool *done)
{
    const device_driver *driver = device->driver;
    return driver->factor ? driver->factor(device->context, factorization, done) : NULL;
}

weft_error *device_substitute(device *device, const device_substitution *substitution, bool *done)
{
    const device_driver *driver = device->driver;
    return driver->substitute ? driver->substitute(device->context, substitution, done) : NULL;
}

weft_error *device_fourier(device *device, const device_transform *transform, bool *done)
{
    const device_driver *driver = device->driver;
    return driver->transform ? driver->transform(device->context, transform, done) : NULL;
}

/* A program to launch: a user's source, or else a map, or else one of the table. */
typedef struct program_request {
    digest key;
    const char *name;
    int buffer_count;
    bool needs_full_groups;
    const char *source;
    const step *map;
    program_id program;
    weft_dtype dtype, result;
} program_request;

static weft_error *compile(device *device, const program_request *request, loaded_program *loaded)
{
    source_target target = {device->kind, loaded->group_bits, device->traits.has_wide_atomics};
    char *made = request->source ? NULL
                 : request->map
                     ? source_of_map(target, request->map)
                     : source_of_program(target, request->program, request->dtype, request->result);
    if (!made && !request->source)
        return error_no_memory();
    weft_error *error = cache_load(device->driver, device->context, &device->traits,
                                   made ? made : request->source, &loaded->program);
    memory_free(made);
    return error;
}

/* A program's own limit follows from its registers, and so is known only once it is compiled. */
static weft_error *load_to_fit(device *device, const program_request *request,
                               loaded_program *loaded)
{
    int limit = device->traits.group_limit,
        least = request->needs_full_groups ? FULL_GROUP_BITS : 0;
    for (loaded->group_bits = FULL_GROUP_BITS; loaded->group_bits >= least; loaded->group_bits--) {
        if (1 << loaded->group_bits > limit)
            continue;
        TRY(compile(device, request, loaded));
        TRY(device->driver->group_limit(device->context, loaded->program, &limit));
        if (1 << loaded->group_bits <= limit)
            break;
        device->driver->unload(device->context, loaded->program);
        loaded->program = NULL;
    }
    return NULL;
}

static weft_error *find_program(device *device, const program_request *request,
                                loaded_program **result)
{
    *result = table_get(&device->programs, request->key);
    if (*result)
        return NULL;
    loaded_program *loaded = memory_zeroed(1, sizeof *loaded);
    weft_error *error = loaded ? load_to_fit(device, request, loaded) : error_no_memory();
    if (!error && !table_put(&device->programs, request->key, loaded))
        error = error_no_memory();
    if (error)
        unload(device, loaded);
    else
        *result = loaded;
    return error_context(error, "the %s kernel for %s", request->name, device->traits.name);
}

static void add_argument(device_arguments *arguments, void *value, size_t size)
{
    arguments->values[arguments->count] = value;
    arguments->sizes[arguments->count++] = size;
}

/* With a NULL `done`, a program that the device cannot run is an error. */
static weft_error *launch_program(device *device, const program_request *request, launch *launch,
                                  bool *done)
{
    loaded_program *loaded = NULL;
    TRY(find_program(device, request, &loaded));
    if (!loaded || !loaded->program)
        return done ? NULL
                    : error_new(
                          WEFT_UNSUPPORTED,
                          "the %s kernel needs larger work-groups or more local memory than %s has",
                          request->name, device->traits.name);
    if (done)
        *done = true;
    device_arguments arguments = {0};
    for (int i = 0; i < request->buffer_count; i++) {
        add_argument(&arguments, &launch->buffers[i].buffer, sizeof(void *));
        add_argument(&arguments, &launch->buffers[i].offset, sizeof(int64_t));
    }
    if (launch->parameter_bytes)
        add_argument(&arguments, launch->parameters, launch->parameter_bytes);
    return device->driver->launch(device->context, loaded->program,
                                  launch->group_count << (FULL_GROUP_BITS - loaded->group_bits),
                                  1 << loaded->group_bits, &arguments);
}

static program_request request_of(program_id program, weft_dtype dtype, const launch *launch)
{
    weft_dtype result = launch->result ? launch->result : dtype;
    const program_entry *entry = &program_table[program];
    const int32_t words[] = {program, dtype, result};
    return (program_request){digest_of(words, sizeof words),
                             entry->name,
                             entry->buffer_count,
                             .program = program,
                             .dtype = dtype,
                             .result = result};
}

weft_error *device_launch(device *device, program_id program, weft_dtype dtype, launch *launch)
{
    program_request request = request_of(program, dtype, launch);
    return launch_program(device, &request, launch, NULL);
}

weft_error *device_launch_full(device *device, program_id program, weft_dtype dtype, launch *launch,
                               bool *done)
{
    program_request request = request_of(program, dtype, launch);
    request.needs_full_groups = true;
    return launch_program(device, &request, launch, done);
}

weft_error *device_launch_map(device *device, const step *step, digest key, launch *launch)
{
    return launch_program(device, &(program_request){key, "map", step->operand_count, .map = step},
                          launch, NULL);
}

weft_error *device_launch_source(device *device, const char *name, const char *source,
                                 int buffer_count, launch *launch)
{
    return launch_program(
        device, &(program_request){digest_of_text(source), name, buffer_count, true, source},
        launch, NULL);
}

void *device_queue(const device *device)
{
    return device->queue;
}
