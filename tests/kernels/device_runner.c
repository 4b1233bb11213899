#include "tests/kernels/device_runner.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "codelets/gpu/kernels.h"
#include "codelets/registry/registry.h"

enum { GUARD_BYTES = 4 * MEMORY_ALIGNMENT, GUARD = 0xa5, MOST_SIMULATED_ELEMENTS = 3000 };

void rig_run(device_kind kind, void (*check)(const device_rig *rig))
{
    if (test_quick())
        SKIP("compiling device kernels is left to the full run");
    if (!device_kind_is_built(kind))
        SKIP("this build has no driver for it");
    /* PoCL would compile each kernel again for small and for large launches. */
    CU_ASSERT_FATAL(!setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", false));
    CU_ASSERT_FATAL(!setenv("WEFT_CLBLAST", "1", false));
    static device_rig rig; /* still reachable if the check ends the test early */
    rig.kind = kind;
    rig.most_workspace = 1 << 30;
    weft_error *error = device_open(kind, NULL, &rig.device);
    if (error && weft_error_code(error) == WEFT_UNSUPPORTED) {
        weft_error_free(error);
        SKIP("this machine has no such device");
    }
    ASSERT_OK(error);
    check(&rig);
    device_close(rig.device);
}

bool rig_is_thorough(const device_rig *rig)
{
    return !device_traits_of(rig->device)->is_cpu || getenv("WEFT_TEST_ALL_TYPES");
}

bool rig_is_simulated(const device_rig *rig)
{
    return strstr(device_traits_of(rig->device)->name, "Oclgrind");
}

dtype_set rig_types(const device_rig *rig, dtype_set types)
{
    types &= device_traits_of(rig->device)->types;
    if (rig_is_thorough(rig) || !(types & ~DTYPES_REAL))
        return types;
    return (types & DTYPES_REAL) | DTYPE_BIT(draw_dtype(types & ~DTYPES_REAL));
}

/* A device buffer with guard bytes around its contents. Oclgrind's has none, so that it sees a read
 * beyond the contents too. */
typedef struct fenced {
    device_pointer block, data;
    size_t guard_bytes, bytes;
} fenced;

/* Without contents the buffer starts as NaNs, so that a kernel cannot count on what is there. */
static fenced fenced_new(const device_rig *rig, const void *contents, size_t bytes,
                         size_t misalignment)
{
    fenced memory = {.guard_bytes = rig_is_simulated(rig) ? 0 : GUARD_BYTES, .bytes = bytes};
    size_t before = memory.guard_bytes ? memory.guard_bytes + misalignment : 0,
           total = before + bytes + memory.guard_bytes;
    char *image = memory_aligned(total + 1);
    CU_ASSERT_PTR_NOT_NULL_FATAL(image);
    memset(image, GUARD, total);
    if (contents)
        memcpy(image + before, contents, bytes);
    else
        memset(image + before, 0xff, bytes);
    ASSERT_OK(device_allocate(rig->device, total, &memory.block));
    ASSERT_OK(device_upload(rig->device, memory.block, image, total));
    memory_free(image);
    memory.data = device_advance(memory.block, (int64_t)before);
    return memory;
}

static void fenced_close(device *device, const fenced *memory)
{
    unsigned char guards[2 * GUARD_BYTES];
    size_t side = memory->guard_bytes, whole = 0;
    ASSERT_OK(device_download(device, guards, device_advance(memory->data, -(int64_t)side), side));
    ASSERT_OK(device_download(device, guards + side,
                              device_advance(memory->data, (int64_t)memory->bytes), side));
    while (whole < 2 * side && guards[whole] == GUARD)
        whole++;
    if (whole < 2 * side)
        FAIL("a kernel wrote out of bounds");
    device_free(device, memory->block);
}

/* Uploads all that lies between the operand's extremes, and points at its first element. */
static fenced upload(const device_rig *rig, const operand *operand, const char *data,
                     device_pointer *first)
{
    int64_t size = (int64_t)weft_dtype_size(operand->dtype);
    int64_t low = 0;
    int64_t high = size;
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        int64_t reach = (operand->shape.dims[axis] - 1) * operand->strides[axis] * size;
        *(reach < 0 ? &low : &high) += reach;
    }
    fenced memory = fenced_new(rig, data ? data + low : NULL, (size_t)(high - low),
                               rig->is_aligned ? 0 : test_random() % 4 * (size_t)size);
    *first = device_advance(memory.data, -low);
    return memory;
}

static const kernel *entry_for(const device_rig *rig, const step *step)
{
    const kernel *entry = kernel_select(step, (kernel_limits){.device = rig->kind}, NULL);
    CU_ASSERT_PTR_NOT_NULL_FATAL(entry);
    return entry;
}

weft_error *rig_launch(const device_rig *rig, const kernel_case *drawn, int overwritten,
                       void *result)
{
    const step *step = &drawn->step;
    const kernel *entry = entry_for(rig, step);
    kernel_setup setup = {{.device = rig->kind}, .most_workspace = rig->most_workspace};
    if (entry->prepare)
        ASSERT_OK(entry->prepare(step, &setup));
    CU_ASSERT_FATAL(!setup.declined);

    fenced memories[MAX_OPERANDS] = {0};
    device_pointer data[MAX_OPERANDS] = {0};
    for (int i = 0; i < step->operand_count; i++) {
        const void *contents = i ? drawn->data[i] : overwritten ? drawn->data[overwritten] : NULL;
        memories[i] = upload(rig, &step->operands[i], contents, &data[i]);
    }
    data[overwritten] = data[0];
    fenced scratch = fenced_new(rig, NULL, setup.scratch_bytes, 0);

    ASSERT_OK(
        entry->launch(&(device_call){step, data, setup.state, scratch.data, rig->device, RIG_TAG}));
    device_fault found;
    ASSERT_OK(device_check(rig->device, &found));
    CU_ASSERT(!found.is_found || found.tag == RIG_TAG);
    weft_error *error = found.is_found ? device_fault_error(&found, step) : NULL;
    ASSERT_OK(device_download(rig->device, result, data[0], memories[0].bytes));
    for (int i = 0; i < step->operand_count; i++)
        fenced_close(rig->device, &memories[i]);
    fenced_close(rig->device, &scratch);
    if (entry->release)
        entry->release(setup.state);
    return error;
}

void rig_compare(const device_rig *rig, const kernel_case *drawn)
{
    const step *step = &drawn->step;
    const kernel *entry = entry_for(rig, step);
    size_t bytes = shape_bytes(&step->operands[0].shape, step->operands[0].dtype);
    void *wanted = memory_aligned(bytes);
    void *got = memory_aligned(bytes);
    CU_ASSERT_FATAL(wanted && got);
    ASSERT_OK(run_case(reference_for(step), drawn, wanted));
    weft_error *error = NULL;
    for (int i = 0; i < step->operand_count && !error; i++)
        if (i == 0 || (entry->in_place && step_may_overwrite(step, i))) {
            error = rig_launch(rig, drawn, i, got);
            error = error ? error : case_compare(drawn, got, wanted);
        }
    if (error)
        case_report(entry, step, error);
    memory_free(wanted);
    memory_free(got);
}

void rig_check(const device_rig *rig, kernel_case *drawn)
{
    case_fill(drawn);
    rig_compare(rig, drawn);
    case_free(drawn);
}

static int64_t element_count(const step *step)
{
    int64_t count = 0;
    for (int i = 0; i < step->operand_count; i++)
        count += shape_count(&step->operands[i].shape);
    return count;
}

void rig_check_drawn(const device_rig *rig, primitive primitive, weft_dtype dtype, int count)
{
    bool is_simulated = rig_is_simulated(rig);
    for (count = is_simulated ? (count + 7) / 8 : count; count > 0;) {
        kernel_case drawn;
        case_draw(&drawn, primitive, dtype);
        if ((is_simulated && element_count(&drawn.step) > MOST_SIMULATED_ELEMENTS) ||
            (step_dtypes(&drawn.step) & ~device_traits_of(rig->device)->types) ||
            step_is_for_cpu_alone(&drawn.step) || drawn.step.operand_count - 1 > MAX_INPUTS ||
            (primitive == PRIMITIVE_PIECEWISE && !piecewise_fits(&drawn.step)))
            continue;
        rig_check(rig, &drawn);
        count--;
    }
}
