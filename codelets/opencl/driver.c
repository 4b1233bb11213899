/* The driver table over OpenCL 1.2. */
#include <stdio.h>
#include <string.h>

#include "base/environment.h"
#include "base/memory.h"
#include "codelets/opencl/clblast.h"
#include "codelets/opencl/opencl.h"
#include "config.h"

enum { MAX_PLATFORMS = 16, MAX_AXES = 16, LOG_LIMIT = 1500 };

weft_error *opencl_error(cl_int status, const char *action)
{
    if (status == CL_SUCCESS)
        return NULL;
    if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY ||
        status == CL_INVALID_BUFFER_SIZE)
        return error_new(WEFT_MEMORY, "OpenCL has too little memory to %s", action);
    return error_new(WEFT_SYSTEM, "OpenCL cannot %s: error %d", action, status);
}

/* Finds the first GPU, or else the first device of any type. */
static weft_error *find_device(cl_device_id *id)
{
    /* PoCL would take SIGFPE from the host program. */
    const setting no_handler = {"POCL_SIGFPE_HANDLER", "0"};
    TRY(environment_extend(&no_handler, 1));
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint count = 0;
    if (clGetPlatformIDs(MAX_PLATFORMS, platforms, &count) != CL_SUCCESS)
        count = 0;
    static const cl_device_type types[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ALL};
    bool found = false;
    for (size_t type = 0; type < COUNT_OF(types); type++)
        for (cl_uint i = 0; i < count && i < MAX_PLATFORMS && !found; i++)
            found = clGetDeviceIDs(platforms[i], types[type], 1, id, NULL) == CL_SUCCESS;
    environment_restore();
    return found ? NULL : error_new(WEFT_UNSUPPORTED, "there is no OpenCL device");
}

static weft_error *make_queue(opencl_context *self)
{
    TRY(find_device(&self->id));
    cl_int status = CL_SUCCESS;
    self->context = clCreateContext(NULL, 1, &self->id, NULL, NULL, &status);
    TRY(opencl_error(status, "make a context"));
    self->queue = clCreateCommandQueue(self->context, self->id, 0, &status);
    return opencl_error(status, "make a queue");
}

static weft_error *borrow_queue(opencl_context *self, const device_handles *handles)
{
    cl_command_queue_properties properties = 0;
    TRY(opencl_error(clGetCommandQueueInfo(handles->queue, CL_QUEUE_PROPERTIES, sizeof properties,
                                           &properties, NULL),
                     "describe its queue"));
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        return error_new(WEFT_UNSUPPORTED, "the OpenCL queue runs its work out of order");
    self->id = handles->id;
    TRY(opencl_error(clRetainContext(handles->context), "share a context"));
    self->context = handles->context;
    TRY(opencl_error(clRetainCommandQueue(handles->queue), "share a queue"));
    self->queue = handles->queue;
    return NULL;
}

/* A text property of the device, to be freed with memory_free; NULL on any failure. */
static char *device_text(cl_device_id id, cl_device_info what)
{
    size_t size = 0;
    if (clGetDeviceInfo(id, what, 0, NULL, &size) != CL_SUCCESS)
        return NULL;
    char *text = memory_zeroed(size + 1, 1);
    if (text && clGetDeviceInfo(id, what, size, text, NULL) != CL_SUCCESS) {
        memory_free(text);
        return NULL;
    }
    return text;
}

static weft_error *read_texts(cl_device_id id, device_traits *traits)
{
    char *name = device_text(id, CL_DEVICE_NAME);
    char *version = device_text(id, CL_DEVICE_VERSION);
    char *driver = device_text(id, CL_DRIVER_VERSION);
    char *extensions = device_text(id, CL_DEVICE_EXTENSIONS);
    bool is_whole = name && version && driver && extensions;
    if (is_whole) {
        (void)snprintf(traits->name, sizeof traits->name, "%s", name);
        (void)snprintf(traits->version, sizeof traits->version, "%s, %s", driver, version);
        traits->types = DTYPES_ANY_OR_HALF;
        if (!strstr(extensions, "cl_khr_fp64"))
            traits->types &= ~DTYPE_BIT(WEFT_FLOAT64);
        traits->has_wide_atomics = strstr(extensions, "cl_khr_int64_base_atomics");
    }
    memory_free(name);
    memory_free(version);
    memory_free(driver);
    memory_free(extensions);
    return is_whole ? NULL : error_new(WEFT_SYSTEM, "OpenCL cannot name its device");
}

static weft_error *read_traits(opencl_context *self, device_traits *traits)
{
    cl_device_type type = 0;
    size_t group_size = 0, axis_sizes[MAX_AXES] = {0};
    cl_uint alignment_bits = 0;
    cl_device_fp_config floats = 0;
    const struct {
        cl_device_info what;
        size_t size;
        void *value;
    } questions[] = {
        {CL_DEVICE_TYPE, sizeof type, &type},
        {CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof group_size, &group_size},
        {CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof axis_sizes, axis_sizes},
        {CL_DEVICE_LOCAL_MEM_SIZE, sizeof self->local_bytes, &self->local_bytes},
        {CL_DEVICE_MEM_BASE_ADDR_ALIGN, sizeof alignment_bits, &alignment_bits},
        {CL_DEVICE_SINGLE_FP_CONFIG, sizeof floats, &floats},
    };
    for (size_t i = 0; i < COUNT_OF(questions); i++)
        TRY(opencl_error(clGetDeviceInfo(self->id, questions[i].what, questions[i].size,
                                         questions[i].value, NULL),
                         "describe its device"));
    TRY(read_texts(self->id, traits));
    traits->group_limit =
        (int)min_int(min_int((int64_t)group_size, (int64_t)axis_sizes[0]), DEVICE_GROUP_SIZE);
    self->alignment = max_int(alignment_bits / 8, 1);
    traits->is_cpu = self->is_cpu = type & CL_DEVICE_TYPE_CPU;
    self->divides_exactly = floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
#ifdef HAVE_CLBLAST
    if (traits->group_limit == DEVICE_GROUP_SIZE && clblast_is_usable(self))
        traits->library_types = DTYPES_REAL;
#endif
    return NULL;
}

static weft_error *describe(void *id, int ordinal, device_traits *traits)
{
    (void)ordinal;
    return read_traits(&(opencl_context){.id = id}, traits);
}

static void close_context(void *context)
{
    opencl_context *self = context;
    if (self->queue)
        clReleaseCommandQueue(self->queue);
    if (self->context)
        clReleaseContext(self->context);
    memory_free(self);
}

static weft_error *open_context(const device_handles *handles, device_traits *traits,
                                void **context)
{
    opencl_context *self = memory_zeroed(1, sizeof *self);
    if (!self)
        return error_no_memory();
    weft_error *error = handles ? borrow_queue(self, handles) : make_queue(self);
    error = error ? error : read_traits(self, traits);
    if (error)
        close_context(self);
    else
        *context = self;
    return error;
}

static weft_error *allocate(void *context, size_t bytes, void **buffer)
{
    const opencl_context *self = context;
    cl_int status = CL_SUCCESS;
    *buffer = clCreateBuffer(self->context, CL_MEM_READ_WRITE, bytes, NULL, &status);
    return error_context(opencl_error(status, "make a buffer"), "%s",
                         bytes_text((double)bytes).text);
}

static void free_buffer(void *context, void *buffer)
{
    (void)context;
    clReleaseMemObject(buffer);
}

static weft_error *upload(void *context, device_pointer to, const void *from, size_t bytes)
{
    const opencl_context *self = context;
    return opencl_error(clEnqueueWriteBuffer(self->queue, to.buffer, CL_TRUE, (size_t)to.offset,
                                             bytes, from, 0, NULL, NULL),
                        "write a buffer");
}

static weft_error *download(void *context, void *to, device_pointer from, size_t bytes)
{
    const opencl_context *self = context;
    return opencl_error(clEnqueueReadBuffer(self->queue, from.buffer, CL_TRUE, (size_t)from.offset,
                                            bytes, to, 0, NULL, NULL),
                        "read a buffer");
}

static weft_error *copy(void *context, device_pointer to, device_pointer from, size_t bytes)
{
    const opencl_context *self = context;
    return opencl_error(clEnqueueCopyBuffer(self->queue, from.buffer, to.buffer,
                                            (size_t)from.offset, (size_t)to.offset, bytes, 0, NULL,
                                            NULL),
                        "copy a buffer");
}

static weft_error *clear(void *context, device_pointer to, size_t bytes)
{
    const opencl_context *self = context;
    return opencl_error(clEnqueueFillBuffer(self->queue, to.buffer, &(cl_uchar){0}, 1,
                                            (size_t)to.offset, bytes, 0, NULL, NULL),
                        "clear a buffer");
}

static weft_error *finish(void *context)
{
    const opencl_context *self = context;
    return opencl_error(clFinish(self->queue), "finish its work");
}

static weft_error *build(const opencl_context *self, cl_program program)
{
    /* Some compilers print their warnings. */
    const char *options =
        self->divides_exactly ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
    cl_int status = clBuildProgram(program, 1, &self->id, options, NULL, NULL);
    if (status != CL_BUILD_PROGRAM_FAILURE)
        return opencl_error(status, "build a program");
    size_t size = 0;
    clGetProgramBuildInfo(program, self->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = memory_zeroed(size + 1, 1);
    if (!log)
        return error_no_memory();
    clGetProgramBuildInfo(program, self->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    weft_error *error = error_new(WEFT_SYSTEM, "OpenCL cannot build it: %.*s", LOG_LIMIT, log);
    memory_free(log);
    return error;
}

/* StarPU's contexts have one device each, as ours do, so there is one binary. */
static weft_error *take_binary(cl_program program, void **binary, size_t *size)
{
    TRY(opencl_error(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof *size, size, NULL),
                     "measure a binary"));
    void *bytes = memory_aligned(*size);
    if (!bytes)
        return error_no_memory();
    cl_int status = clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof bytes, &bytes, NULL);
    if (status == CL_SUCCESS)
        *binary = bytes;
    else
        memory_free(bytes);
    return opencl_error(status, "give a binary");
}

static weft_error *compile(void *context, const char *source, void **binary, size_t *size)
{
    const opencl_context *self = context;
    cl_int status = CL_SUCCESS;
    cl_program program = clCreateProgramWithSource(self->context, 1, &source, NULL, &status);
    TRY(opencl_error(status, "take a source"));
    weft_error *error = build(self, program);
    error = error ? error : take_binary(program, binary, size);
    clReleaseProgram(program);
    return error;
}

/* Sets `*loaded` to the cl_kernel, which keeps its program alive. */
static weft_error *load(void *context, const void *binary, size_t size, void **loaded)
{
    const opencl_context *self = context;
    const unsigned char *bytes = binary;
    cl_int status = CL_SUCCESS;
    cl_program program =
        clCreateProgramWithBinary(self->context, 1, &self->id, &size, &bytes, NULL, &status);
    TRY(opencl_error(status, "take a binary"));
    weft_error *error = build(self, program);
    if (!error)
        *loaded = clCreateKernel(program, DEVICE_ENTRY, &status);
    clReleaseProgram(program);
    return error ? error : opencl_error(status, "make a kernel");
}

static void unload(void *context, void *kernel)
{
    (void)context;
    clReleaseKernel(kernel);
}

static weft_error *group_limit(void *context, void *kernel, int *limit)
{
    const opencl_context *self = context;
    size_t items = 0;
    cl_ulong local_bytes = 0;
    TRY(opencl_error(clGetKernelWorkGroupInfo(kernel, self->id, CL_KERNEL_WORK_GROUP_SIZE,
                                              sizeof items, &items, NULL),
                     "describe a kernel"));
    TRY(opencl_error(clGetKernelWorkGroupInfo(kernel, self->id, CL_KERNEL_LOCAL_MEM_SIZE,
                                              sizeof local_bytes, &local_bytes, NULL),
                     "describe a kernel"));
    *limit = local_bytes > self->local_bytes ? 0 : (int)min_int((int64_t)items, DEVICE_GROUP_SIZE);
    return NULL;
}

static weft_error *launch(void *context, void *kernel, int64_t group_count, int group_items,
                          device_arguments *arguments)
{
    const opencl_context *self = context;
    for (int i = 0; i < arguments->count; i++)
        TRY(opencl_error(
            clSetKernelArg(kernel, (cl_uint)i, arguments->sizes[i], arguments->values[i]),
            "set an argument"));
    size_t group_size = (size_t)group_items;
    size_t item_count = (size_t)group_count * group_size;
    return opencl_error(clEnqueueNDRangeKernel(self->queue, kernel, 1, NULL, &item_count,
                                               &group_size, 0, NULL, NULL),
                        "launch a kernel");
}

const device_driver opencl_driver = {
    .describe = describe,
    .open = open_context,
    .close = close_context,
    .allocate = allocate,
    .free = free_buffer,
    .upload = upload,
    .download = download,
    .copy = copy,
    .clear = clear,
    .finish = finish,
    .compile = compile,
    .load = load,
    .unload = unload,
    .group_limit = group_limit,
    .launch = launch,
#ifdef HAVE_CLBLAST
    .multiply = clblast_multiply,
#endif
};
