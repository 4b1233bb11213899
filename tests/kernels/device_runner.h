/* Runs a case on a device, and compares it with the reference.
 *
 * A CPU's OpenCL compiler is slow, so there the tests take a sample of the integer types, unless
 * WEFT_TEST_ALL_TYPES is set. Compiled programs come from the user's own kernel cache. */
#pragma once

#include "codelets/gpu/device.h"
#include "tests/kernels/runner.h"
#include "tests/support/harness.h"

typedef struct device_rig {
    device_kind kind;
    device *device;
    size_t most_workspace; /* as in kernel_setup */
    bool is_aligned;       /* otherwise operands start at random elements */
} device_rig;

/* Defines the test `name` in both the "opencl" and the "cuda" suite. Each runs in a process of its
 * own, because StarPU's start hides the drivers, and is skipped if there is no such device. */
#define DEVICE_TEST(name)                                                                          \
    static void check_##name(const device_rig *rig);                                               \
    TEST_ALONE(opencl, name)                                                                       \
    {                                                                                              \
        rig_run(DEVICE_OPENCL, check_##name);                                                      \
    }                                                                                              \
    TEST_ALONE(cuda, name)                                                                         \
    {                                                                                              \
        rig_run(DEVICE_CUDA, check_##name);                                                        \
    }                                                                                              \
    static void check_##name(const device_rig *rig)

void rig_run(device_kind kind, void (*check)(const device_rig *rig));
bool rig_is_thorough(const device_rig *rig);
/* Whether the device is Oclgrind, which is so slow that it gets a few small steps. */
bool rig_is_simulated(const device_rig *rig);
/* Those of `types` to test: the reals that the device has, and all or one of the others. */
dtype_set rig_types(const device_rig *rig, dtype_set types);

/* Runs a filled case under the tag RIG_TAG. `overwritten` is as for guarded_call_open. */
enum { RIG_TAG = 77 };
weft_error *rig_launch(const device_rig *rig, const kernel_case *drawn, int overwritten,
                       void *result);
/* Checks a filled case against the reference, and in place too if its kernel allows that. */
void rig_compare(const device_rig *rig, const kernel_case *drawn);
/* Fills the case, checks it, and frees it. */
void rig_check(const device_rig *rig, kernel_case *drawn);
/* Checks so many random steps of the primitive, of those that a device can take. */
void rig_check_drawn(const device_rig *rig, primitive primitive, weft_dtype dtype, int count);

#define FOR_DTYPES(dtype, types)                                                                   \
    for (dtype_set left_##dtype = (types), dtype = 0;                                              \
         left_##dtype && (dtype = __builtin_ctz(left_##dtype), true);                              \
         left_##dtype &= left_##dtype - 1)
