/* Every tuned entry of the registry against the reference, on random steps. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "codelets/registry/registry.h"
#include "tests/kernels/runner.h"
#include "tests/support/harness.h"

enum { RUNS_PER_THREAD = 3, MAX_DRAWS = 50000, MAX_DECLINED = 200 };

static weft_error *judge(const guarded_call *call, const void *wanted)
{
    if (!guarded_call_is_intact(call))
        return error_new(WEFT_INVALID, "it wrote out of bounds");
    return case_compare(call->runner->drawn, call->result.data, wanted);
}

static weft_error *first_error(weft_error *first, weft_error *second)
{
    if (first)
        weft_error_free(second);
    return first ? first : second;
}

/* Runs one prepared state on several threads at once, which must all give the same bits. */
static weft_error *check_together(const kernel_runner *runner, const void *wanted)
{
    guarded_call calls[THREAD_COUNT];
    guarded_calls_run_together(calls, runner, RUNS_PER_THREAD);
    weft_error *error = NULL;
    const guarded *model = &calls[0].result;
    for (int i = THREAD_COUNT - 1; i >= 0; i--) {
        guarded_call *call = &calls[i];
        error = first_error(error, call->error ? call->error : judge(call, wanted));
        if (!error && memcmp(call->result.data, model->data, model->bytes) != 0)
            error = error_new(WEFT_NUMERIC, "two threads gave different bits");
        guarded_call_close(call);
    }
    return error;
}

static weft_error *check_alone(const kernel_runner *runner, int overwritten, const void *wanted)
{
    guarded_call call;
    guarded_call_open(&call, runner, overwritten);
    guarded_call_run(&call);
    weft_error *error = call.error ? call.error : judge(&call, wanted);
    guarded_call_close(&call);
    return overwritten ? error_context(error, "in place of operand %d", overwritten) : error;
}

static weft_error *check_in_place(const kernel_runner *runner, const void *wanted)
{
    for (int i = 1; runner->kernel->in_place && i < runner->drawn->step.operand_count; i++)
        if (step_may_overwrite(&runner->drawn->step, i) && !runner->is_packed[i])
            TRY(check_alone(runner, i, wanted));
    return NULL;
}

/* Fills the case, checks the kernel on it, and frees it. False if the kernel declines. */
static bool cross_check(const kernel *kernel, kernel_case *drawn, bool threaded)
{
    case_fill(drawn);
    kernel_runner runner;
    bool taken = runner_open(&runner, kernel, drawn);
    if (taken) {
        const operand *result = &drawn->operands[0];
        void *wanted = memory_aligned(shape_bytes(&result->shape, result->dtype));
        CU_ASSERT_PTR_NOT_NULL_FATAL(wanted);
        ASSERT_OK(run_case(reference_for(&drawn->step), drawn, wanted));
        weft_error *error =
            threaded ? check_together(&runner, wanted) : check_alone(&runner, 0, wanted);
        error = error ? error : check_in_place(&runner, wanted);
        if (error)
            case_report(kernel, &drawn->step, error);
        memory_free(wanted);
        runner_close(&runner);
    }
    case_free(drawn);
    return taken;
}

/* False if the kernel is oneDNN's and declines every step, as its matmul does below AVX-512. */
static bool check_entry(const kernel *kernel)
{
    bool has_program =
        kernel->primitive == PRIMITIVE_MAP || kernel->primitive == PRIMITIVE_PIECEWISE;
    int goal = (has_program ? 400 : 100) / (test_quick() ? 4 : 1);
    int offered = 0, checked = 0;
    for (int draws = 0; draws < MAX_DRAWS && checked < goal; draws++) {
        kernel_case drawn;
        case_draw(&drawn, kernel->primitive, draw_dtype(kernel->types));
        if (!kernel_takes(kernel, &drawn.step))
            continue;
        /* Starting threads takes longer than most cases do. Libraries are the likelier to race. */
        bool threaded = kernel->backend > BACKEND_SIMD || checked % 4 == 0;
        checked += cross_check(kernel, &drawn, threaded);
        if (++offered == MAX_DECLINED && !checked && kernel->backend == BACKEND_ONEDNN)
            break;
    }
    if (offered && !checked && kernel->backend == BACKEND_ONEDNN)
        return false;
    if (!checked)
        FAIL("%s took none of the steps that were drawn", kernel_text(kernel).text);
    return true;
}

/* Checks the entries of the primitive that the test is named after. */
static void check_primitive(void)
{
    int count = 0;
    bool all_ran = true;
    const kernel *entry = NULL;
    for (size_t index = 0; (entry = kernel_at(index)); index++)
        if (entry->run && entry->backend != BACKEND_REFERENCE &&
            entry->level <= vector_level_detect() &&
            !strcmp(primitive_names[entry->primitive], test_name())) {
            all_ran &= check_entry(entry);
            count++;
        }
    if (!count)
        SKIP("this build has no tuned kernel for it");
    if (!all_ran)
        SKIP("the other rows agree, but oneDNN has no tuned kernel for it on this processor");
}

__attribute__((constructor)) static void register_primitives(void)
{
    for (primitive primitive = 0; primitive < PRIMITIVE_CUSTOM; primitive++)
        test_register("kernels", primitive_names[primitive], check_primitive, false);
}

TEST(kernels, scatter_into_a_range_of_a_vast_table)
{
    const kernel *entry = NULL;
    for (size_t index = 0; (entry = kernel_at(index)); index++) {
        if (entry->primitive != PRIMITIVE_SCATTER || entry->backend != BACKEND_SIMD ||
            entry->level != VECTOR_BASELINE)
            continue;
        kernel_case drawn;
        case_start(&drawn, PRIMITIVE_SCATTER, WEFT_INT64, SHAPE(140001));
        drawn.step.outer = 0;
        drawn.step.combine = SCALAR_ADD;
        drawn.step.index_length = drawn.index_limit = 1 << 23;
        case_add(&drawn, WEFT_INT64, SHAPE(140001), VALUES_WILD);
        case_add(&drawn, WEFT_INT64, SHAPE(2000), VALUES_INDEX);
        case_add(&drawn, WEFT_INT64, SHAPE(2000), VALUES_WILD);
        CU_ASSERT(cross_check(entry, &drawn, false));
    }
}

TEST(kernels, this_processor_runs_every_entry)
{
    const kernel *entry = NULL;
    size_t index = 0;
    for (; (entry = kernel_at(index)); index++)
        if (entry->level > vector_level_detect())
            SKIP("rows of a vector level that this processor lacks go unchecked");
    CU_ASSERT(index > PRIMITIVE_COUNT);
}

static void check_function(scalar_id function, weft_dtype dtype, weft_dtype cast_to)
{
    const kernel *entry = NULL;
    for (size_t index = 0; (entry = kernel_at(index)); index++) {
        kernel_case drawn;
        if (entry->primitive != PRIMITIVE_MAP || entry->backend == BACKEND_REFERENCE)
            continue;
        case_of_function(&drawn, function, dtype, cast_to, test_random_int(600, 700));
        if (kernel_takes(entry, &drawn.step))
            CU_ASSERT(cross_check(entry, &drawn, false));
    }
}

TEST(kernels, every_scalar_function_on_every_type)
{
    for (scalar_id function = 0; function < SCALAR_COUNT; function++)
        for (weft_dtype dtype = 0; (int)dtype < DTYPE_LIMIT; dtype++)
            if (dtype_in(dtype, scalar_table[function].types))
                check_function(function, dtype, dtype);
}

TEST(kernels, every_cast)
{
    for (weft_dtype from = 0; (int)from < DTYPE_LIMIT; from++)
        for (weft_dtype to = 0; (int)to < DTYPE_LIMIT; to++)
            if (dtype_in(from, DTYPES_ANY | DTYPES_HALF) && dtype_in(to, DTYPES_ANY | DTYPES_HALF))
                check_function(SCALAR_CAST, from, to);
}

/* A gradient takes 1 - y^2, which must not turn negative. */
TEST(kernels, float32_tanh_is_odd_within_one_and_close)
{
    enum { COUNT = 1 << 17 };
    static float y[COUNT];
    kernel_case drawn;
    case_of_function(&drawn, SCALAR_TANH, WEFT_FLOAT32, WEFT_FLOAT32, COUNT);
    case_fill(&drawn);
    float *x = drawn.data[1];
    for (int i = 0; i < COUNT; i += 2) {
        x[i] = i ? (float)ldexp(test_random_real(0, 12), chance(2) ? 0 : -(i % 140)) : 0;
        x[i + 1] = -x[i];
    }
    for (vector_level level = VECTOR_BASELINE; level <= vector_level_detect(); level++) {
        kernel_limits limits = {BACKEND_SIMD, level};
        ASSERT_OK(run_case(kernel_select(&drawn.step, limits, NULL), &drawn, y));
        int wrong = 0;
        for (int i = 0; i < COUNT; i += 2) {
            double wanted = tanh((double)x[i]), unit = ldexp(1, ilogb(fmax(wanted, FLT_MIN)) - 23);
            wrong += y[i] > 1 || y[i + 1] != -y[i] || !signbit(y[i + 1]) ||
                     !(fabs(y[i] - wanted) <= 3 * unit);
        }
        CU_ASSERT_EQUAL(wrong, 0);
    }
    case_free(&drawn);
}
