/* Compiled maps and piecewise steps against the interpreter, bit for bit. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/memory.h"
#include "base/probe.h"
#include "codelets/cpu/maps/compiler.h"
#include "codelets/registry/registry.h"
#include "tests/kernels/runner.h"
#include "tests/support/harness.h"

#if defined HAS_ADDRESS_SANITIZER || defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
#define IS_SANITISED 1
#else
#define IS_SANITISED 0
#endif

static void need_llvm(void)
{
    const char *file = NULL;
    weft_error *error = compiler_describe(&file);
    bool is_missing = error;
    weft_error_free(error);
    if (is_missing)
        SKIP("LLVM cannot be loaded");
}

static void open_runner(kernel_runner *runner, const kernel_case *drawn, vector_level level,
                        compile_mode mode)
{
    kernel_limits limits = {BACKEND_SIMD, level, DEVICE_CPU, mode};
    *runner = (kernel_runner){{limits}, kernel_select(&drawn->step, limits, NULL), drawn};
    ASSERT_OK(runner->kernel->prepare(&drawn->step, &runner->setup));
}

static weft_error *compare_call(const guarded_call *call, const guarded *wanted)
{
    size_t size = weft_dtype_size(call->runner->drawn->operands[0].dtype);
    if (call->error)
        return call->error;
    if (!guarded_call_is_intact(call))
        return error_new(WEFT_INVALID, "compiled, it wrote out of bounds");
    for (size_t i = 0; i < wanted->bytes; i++)
        if (call->result.data[i] != wanted->data[i])
            return error_new(WEFT_NUMERIC, "compiled, element %zu has other bits", i / size);
    return NULL;
}

/* Runs the compiled kernel into new memory, and then in place of each input that allows it. */
static void compare(const kernel_case *drawn, vector_level level)
{
    kernel_runner interpreted, compiled;
    open_runner(&interpreted, drawn, level, COMPILE_OFF);
    open_runner(&compiled, drawn, level, COMPILE_ON);
    guarded_call wanted, got;
    guarded_call_open(&wanted, &interpreted, 0);
    guarded_call_run(&wanted);
    ASSERT_OK(wanted.error);
    for (int i = 0; i < drawn->step.operand_count; i++) {
        if (i && !(compiled.kernel->in_place && step_may_overwrite(&drawn->step, i)))
            continue;
        guarded_call_open(&got, &compiled, i);
        guarded_call_run(&got);
        weft_error *error = compare_call(&got, &wanted.result);
        if (error)
            case_report(compiled.kernel, &drawn->step, error);
        guarded_call_close(&got);
    }
    guarded_call_close(&wanted);
    runner_close(&interpreted);
    runner_close(&compiled);
}

static vector_level draw_level(void)
{
    return chance(4) ? (vector_level)test_random_int(VECTOR_BASELINE, vector_level_detect())
                     : vector_level_detect();
}

static void check_drawn(primitive primitive, int count)
{
    need_llvm();
    int64_t before = compiler_function_count();
    for (int i = 0; i < count; i++) {
        kernel_case drawn;
        case_draw(&drawn, primitive, draw_dtype(DTYPES_STORED));
        /* The interpreter takes over at the first NaN, so most cases should have none. */
        for (int j = chance(4) ? MAX_OPERANDS : 1; j < drawn.step.operand_count; j++)
            drawn.values[j] = VALUES_TAME;
        case_fill(&drawn);
        compare(&drawn, draw_level());
        case_free(&drawn);
    }
    CU_ASSERT(compiler_function_count() - before > count / 3);
}

TEST(compiled, maps)
{
    check_drawn(PRIMITIVE_MAP, test_quick() ? 100 : 500);
}

TEST(compiled, piecewise_steps)
{
    check_drawn(PRIMITIVE_PIECEWISE, test_quick() ? 20 : 100);
}

/* Compares a function on wild values. Those that give NaN are then replaced by the arguments of an
 * element that does not, so that the compiled code reaches all the others. */
static void check_function(scalar_id function, weft_dtype dtype, weft_dtype cast_to)
{
    enum { COUNT = 701 };
    kernel_case drawn;
    case_of_function(&drawn, function, dtype, cast_to, COUNT);
    case_fill(&drawn);
    vector_level level = draw_level();
    compare(&drawn, level);
    weft_dtype gives = drawn.operands[0].dtype;
    double result[COUNT];
    ASSERT_OK(run_case(reference_for(&drawn.step), &drawn, result));
    int good = 0;
    while (good < COUNT - 1 && isnan(element_real(gives, result, good)))
        good++;
    for (int i = 0; i < COUNT; i++)
        for (int j = 1; j < drawn.step.operand_count && isnan(element_real(gives, result, i));
             j++) {
            size_t size = weft_dtype_size(drawn.operands[j].dtype);
            memmove((char *)drawn.data[j] + i * size, (char *)drawn.data[j] + good * size, size);
        }
    compare(&drawn, level);
    case_free(&drawn);
}

TEST(compiled, every_scalar_function_on_every_type)
{
    need_llvm();
    for (scalar_id function = 0; function < SCALAR_CAST; function++)
        for (weft_dtype dtype = 0; (int)dtype < DTYPE_LIMIT; dtype++)
            if (dtype_in(dtype, scalar_table[function].types))
                check_function(function, dtype, dtype);
}

TEST(compiled, every_cast)
{
    need_llvm();
    for (weft_dtype from = 0; (int)from < DTYPE_LIMIT; from++)
        for (weft_dtype to = 0; (int)to < DTYPE_LIMIT; to++)
            if (dtype_in(from, DTYPES_ANY_OR_HALF) && dtype_in(to, DTYPES_ANY_OR_HALF))
                check_function(SCALAR_CAST, from, to);
}

/* x * y + x + y + ..., in `length` instructions, where y is one row that is repeated. */
static void start_chain(kernel_case *drawn, int64_t rows, int64_t columns, int length)
{
    case_start(drawn, PRIMITIVE_MAP, WEFT_FLOAT64, SHAPE(rows, columns));
    case_add(drawn, WEFT_FLOAT64, SHAPE(rows, columns), VALUES_TAME);
    case_add(drawn, WEFT_FLOAT64, SHAPE(rows, columns), VALUES_TAME)->strides[0] = 0;
    drawn->program[0] = (instruction){SCALAR_MUL, WEFT_FLOAT64, {1, 2}};
    for (int i = 1; i < length; i++)
        drawn->program[i] = (instruction){SCALAR_ADD, WEFT_FLOAT64, {2 + i, 2 - i % 2}};
    drawn->step.instruction_count = length;
    case_fill(drawn);
}

TEST(compiled, the_interpreter_goes_on_from_a_nan_at_any_place)
{
    enum { ROWS = 2, COLUMNS = 1101 };
    need_llvm();
    kernel_case drawn;
    start_chain(&drawn, ROWS, COLUMNS, 3);
    double *x = drawn.data[1];
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        double kept = x[i];
        x[i] = -NAN;
        compare(&drawn, vector_level_detect());
        x[i] = kept;
    }
    case_free(&drawn);
}

/* Runs a chain on four threads, `repeats` times on each. */
static weft_error *run_chain(int length, compile_mode mode, int repeats)
{
    kernel_case drawn;
    start_chain(&drawn, 8, 1024, length);
    kernel_runner runner;
    open_runner(&runner, &drawn, vector_level_detect(), mode);
    guarded_call calls[THREAD_COUNT];
    guarded_calls_run_together(calls, &runner, repeats);
    weft_error *error = calls[0].error;
    for (int i = THREAD_COUNT - 1; i >= 0; i--) {
        CU_ASSERT(!memcmp(calls[i].result.data, calls[0].result.data, calls[0].result.bytes));
        if (i)
            weft_error_free(calls[i].error);
        guarded_call_close(&calls[i]);
    }
    runner_close(&runner);
    case_free(&drawn);
    return error;
}

TEST_ALONE(compiled, only_what_is_hot_and_only_once)
{
    need_llvm();
    ASSERT_OK(run_chain(30, COMPILE_AUTO, 20));
    ASSERT_OK(run_chain(1, COMPILE_AUTO, 5000));
    ASSERT_OK(run_chain(30, COMPILE_OFF, 1000));
    CU_ASSERT_EQUAL(compiler_function_count(), 0);
    for (int plan = 0; plan < 2; plan++)
        ASSERT_OK(run_chain(31, COMPILE_ON, 1));
    CU_ASSERT_EQUAL(compiler_function_count(), 1);
#if defined(__OPTIMIZE__) && !IS_SANITISED
    /* Where the interpreter is many times slower, the estimated saving is too small a share. */
    ASSERT_OK(run_chain(30, COMPILE_AUTO, 5000));
    CU_ASSERT_EQUAL(compiler_function_count(), 2);
#endif
}

static void check_interpreter_stays(const char *cause)
{
    ASSERT_OK(run_chain(30, COMPILE_AUTO, 2000));
    ASSERT_FAILS(run_chain(30, COMPILE_ON, 1), cause);
    CU_ASSERT_EQUAL(compiler_function_count(), 0);
}

TEST_ALONE(compiled, nothing_without_llvm)
{
    CU_ASSERT_FATAL(!setenv("WEFT_LLVM", test_path("missing.so"), true));
    check_interpreter_stays("cannot load WEFT_LLVM");
}

TEST_ALONE(compiled, nothing_where_executable_memory_is_forbidden)
{
    enum { SET_MDWE = 65, REFUSE_EXEC_GAIN = 1 }; /* of Linux 6.3 */
    if (prctl(SET_MDWE, REFUSE_EXEC_GAIN, 0L, 0L, 0L))
        SKIP("this kernel cannot forbid it");
    check_interpreter_stays("forbids executable memory");
}

TEST_ALONE(compiled, nothing_under_a_tight_ulimit)
{
#if IS_SANITISED
    SKIP("a sanitiser needs vast address space");
#endif
    CU_ASSERT_FATAL(!setrlimit(RLIMIT_DATA, &(struct rlimit){900 << 20, 900 << 20}));
    check_interpreter_stays("ulimit");
}
