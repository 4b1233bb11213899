#include "tests/kernels/runner.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "codelets/registry/registry.h"
#include "tests/support/harness.h"

enum { GUARD_BYTES = 4 * MEMORY_ALIGNMENT, GUARD = 0xa5 };

bool kernel_takes(const kernel *kernel, const step *step)
{
    return kernel->run && kernel->primitive == step->primitive &&
           kernel->level <= vector_level_detect() && dtype_in(step_dtype(step), kernel->types) &&
           (!kernel->applies || kernel->applies(step));
}

const kernel *reference_for(const step *step)
{
    const kernel *reference = kernel_select(step, (kernel_limits){BACKEND_REFERENCE}, NULL);
    CU_ASSERT_PTR_NOT_NULL_FATAL(reference);
    return reference;
}

short_text kernel_text(const kernel *kernel)
{
    short_text name;
    (void)snprintf(name.text, sizeof name.text, "%s %s %s", backend_name(kernel->backend),
                   vector_level_name(kernel->level), primitive_names[kernel->primitive]);
    return name;
}

/* The data starts as NaNs, so that a kernel cannot count on what it finds there. */
static guarded guarded_new(size_t bytes, size_t misalignment)
{
    size_t total = bytes + misalignment + 2 * (size_t)GUARD_BYTES;
    char *block = memory_aligned(total);
    CU_ASSERT_PTR_NOT_NULL_FATAL(block);
    guarded memory = {block, block + GUARD_BYTES + misalignment, bytes};
    memset(block, GUARD, total);
    memset(memory.data, 0xff, bytes);
    return memory;
}

static bool guards_hold(const guarded *memory)
{
    const unsigned char *before = (unsigned char *)memory->data - GUARD_BYTES;
    const unsigned char *after = (unsigned char *)memory->data + memory->bytes;
    for (int i = 0; i < GUARD_BYTES; i++)
        if (before[i] != GUARD || after[i] != GUARD)
            return false;
    return true;
}

static weft_error *pack(kernel_setup *setup, int index, digest layout, size_t bytes, packer packer,
                        const void **packed)
{
    (void)layout;
    kernel_runner *owner = (kernel_runner *)setup;
    const operand *operand = &owner->drawn->operands[index];
    if (!operand->constant || operand->follows)
        return error_new(WEFT_INVALID, "operand %d may not be packed", index);
    CU_ASSERT_FATAL(owner->pack_count < MAX_OPERANDS);
    guarded copy = owner->packs[owner->pack_count++] = guarded_new(bytes, 0);
    *packed = copy.data;
    owner->is_packed[index] = true;
    /* Backwards, so that a part which spills into the next one shows. */
    for (int64_t part = packer.part_count; part-- > 0;)
        TRY(packer.fill(owner->drawn->data[index], copy.data, packer.context, part));
    CU_ASSERT(guards_hold(&copy));
    return NULL;
}

static void free_packs(kernel_runner *runner)
{
    for (int i = 0; i < runner->pack_count; i++)
        memory_free(runner->packs[i].block);
}

bool runner_open(kernel_runner *runner, const kernel *kernel, const kernel_case *drawn)
{
    /* A library picks its own vector level, and declines if the session lowers it. */
    vector_level level = kernel->backend > BACKEND_SIMD ? vector_level_detect() : kernel->level;
    *runner = (struct kernel_runner){{{kernel->backend, level}, pack}, kernel, drawn};
    if (kernel->prepare)
        ASSERT_OK(kernel->prepare(&drawn->step, &runner->setup));
    if (runner->setup.declined)
        free_packs(runner);
    return !runner->setup.declined;
}

void runner_close(kernel_runner *runner)
{
    if (runner->kernel->release)
        runner->kernel->release(runner->setup.state);
    free_packs(runner);
}

void guarded_call_open(guarded_call *call, const kernel_runner *runner, int overwritten)
{
    const kernel_case *drawn = runner->drawn;
    const operand *result = &drawn->operands[0];
    size_t misalignment = test_random() % 4 * weft_dtype_size(result->dtype);
    *call = (struct guarded_call){
        runner,
        .result = guarded_new(shape_bytes(&result->shape, result->dtype), misalignment),
        .scratch = guarded_new(runner->setup.scratch_bytes, 0),
    };
    for (int i = 1; i < drawn->step.operand_count; i++)
        call->data[i] = runner->is_packed[i] ? NULL : drawn->data[i];
    if (overwritten)
        memcpy(call->result.data, drawn->data[overwritten], call->result.bytes);
    call->data[0] = call->data[overwritten] = call->result.data;
}

void guarded_call_run(guarded_call *call)
{
    const kernel_runner *runner = call->runner;
    omp_set_num_threads(1); /* as on a worker */
    call->error = runner->kernel->run(
        &(kernel_call){&runner->drawn->step, call->data, runner->setup.state, call->scratch.data});
}

typedef struct call_thread {
    guarded_call *call;
    int repeats;
    pthread_barrier_t *start;
    pthread_t thread;
} call_thread;

static void *work(void *argument)
{
    call_thread *self = argument;
    pthread_barrier_wait(self->start);
    for (int run = 0; run < self->repeats && !self->call->error; run++)
        guarded_call_run(self->call);
    return NULL;
}

void guarded_calls_run_together(guarded_call *calls, const kernel_runner *runner, int repeats)
{
    call_thread threads[THREAD_COUNT];
    pthread_barrier_t start;
    CU_ASSERT_FATAL(!pthread_barrier_init(&start, NULL, THREAD_COUNT));
    for (int i = 0; i < THREAD_COUNT; i++) {
        guarded_call_open(&calls[i], runner, 0);
        threads[i] = (call_thread){&calls[i], repeats, &start};
    }
    for (int i = 0; i < THREAD_COUNT; i++)
        CU_ASSERT_FATAL(!pthread_create(&threads[i].thread, NULL, work, &threads[i]));
    for (int i = 0; i < THREAD_COUNT; i++)
        pthread_join(threads[i].thread, NULL);
    pthread_barrier_destroy(&start);
}

bool guarded_call_is_intact(const guarded_call *call)
{
    return guards_hold(&call->result) && guards_hold(&call->scratch);
}

void guarded_call_close(guarded_call *call)
{
    memory_free(call->result.block);
    memory_free(call->scratch.block);
}

weft_error *run_case(const kernel *kernel, const kernel_case *drawn, void *result)
{
    kernel_runner runner;
    if (!runner_open(&runner, kernel, drawn))
        return error_new(WEFT_UNSUPPORTED, "%s declines the step", kernel_text(kernel).text);
    guarded_call call;
    guarded_call_open(&call, &runner, 0);
    guarded_call_run(&call);
    if (!guarded_call_is_intact(&call))
        FAIL("%s wrote out of bounds", kernel_text(kernel).text);
    memcpy(result, call.result.data, call.result.bytes);
    guarded_call_close(&call);
    runner_close(&runner);
    return call.error;
}

static bool elements_agree(const kernel_case *drawn, const void *got, const void *wanted, int64_t i)
{
    weft_dtype dtype = drawn->operands[0].dtype;
    size_t size = weft_dtype_size(dtype);
    if (!dtype_in(dtype, DTYPES_REAL_OR_HALF))
        return !memcmp((const char *)got + i * size, (const char *)wanted + i * size, size);
    double a = element_real(dtype, got, i);
    double b = element_real(dtype, wanted, i);
    bool is_half = dtype_in(dtype, DTYPES_HALF);
    if (isnan(a) || isnan(b))
        return isnan(a) && isnan(b);
    if (isinf(a) || isinf(b) || (is_half && !primitive_reads_halves(drawn->step.primitive)))
        return a == b && signbit(a) == signbit(b);
    double tolerance = dtype == WEFT_FLOAT64 ? 1e-8 : 1e-4;
    double least_normal = dtype == WEFT_FLOAT64 ? DBL_MIN : FLT_MIN;
    /* Two float32 sums that are close may round to neighbouring halves. */
    double unit = !is_half                ? 0
                  : dtype == WEFT_FLOAT16 ? fmax(fabs(b) * 0x1p-10, 0x1p-24)
                                          : fabs(b) * 0x1p-7;
    return fabs(a - b) <=
           unit + drawn->slack + tolerance * fmax(fabs(b), fmax(drawn->scale, least_normal));
}

weft_error *case_compare(const kernel_case *drawn, const void *got, const void *wanted)
{
    const operand *result = &drawn->operands[0];
    for (int64_t i = 0, count = shape_count(&result->shape); i < count; i++)
        if (!elements_agree(drawn, got, wanted, i))
            return error_new(WEFT_NUMERIC, "element %" PRId64 " is %.17g, not %.17g", i,
                             element_real(result->dtype, got, i),
                             element_real(result->dtype, wanted, i));
    return NULL;
}

void case_report(const kernel *kernel, const step *step, weft_error *error)
{
    const char *function =
        step->instruction_count
            ? scalar_table[step->program[step->instruction_count - 1].function].name
            : primitive_names[step->primitive];
    FAIL("%s: %s of %s %s to %s %s, with WEFT_TEST_SEED=%" PRIu64 ": %s", kernel_text(kernel).text,
         function, weft_dtype_name(step_dtype(step)), shape_text(&step->operands[1].shape).text,
         weft_dtype_name(step->operands[0].dtype), shape_text(&step->operands[0].shape).text,
         test_seed(), weft_error_text(error));
    weft_error_free(error);
}
