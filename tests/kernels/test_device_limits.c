/* OpenCL devices that have less than PoCL. This file stands between weft and the OpenCL library,
 * and lowers the limits that the library reports and enforces. */
#include "config.h"

#ifdef HAVE_OPENCL
#include <dlfcn.h>
#include <string.h>

#include "base/memory.h"
#include "codelets/gpu/launch.h"
#include "codelets/opencl/opencl.h"
#include "tests/kernels/device_runner.h"

static struct {
    size_t device_items, kernel_items; /* 0 for the device's own */
    bool lacks_wide_atomics;
} limits;

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
cl_int clGetDeviceInfo(cl_device_id id, cl_device_info what, size_t size, void *value, size_t *used)
{
    static const char atomics[] = "cl_khr_int64_base_atomics";
    cl_int status = REAL(clGetDeviceInfo)(id, what, size, value, used);
    if (status || !value)
        return status;
    if (what == CL_DEVICE_MAX_WORK_GROUP_SIZE && limits.device_items)
        *(size_t *)value = limits.device_items;
    char *found =
        what == CL_DEVICE_EXTENSIONS && limits.lacks_wide_atomics ? strstr(value, atomics) : NULL;
    if (found)
        memset(found, ' ', strlen(atomics));
    return status;
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id id, cl_kernel_work_group_info what,
                                size_t size, void *value, size_t *used)
{
    cl_int status = REAL(clGetKernelWorkGroupInfo)(kernel, id, what, size, value, used);
    if (!status && value && what == CL_KERNEL_WORK_GROUP_SIZE && limits.kernel_items)
        *(size_t *)value = limits.kernel_items;
    return status;
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                              const size_t *offset, const size_t *items, const size_t *group,
                              cl_uint wait_count, const cl_event *waits, cl_event *event)
{
    size_t limit = limits.kernel_items ? limits.kernel_items : limits.device_items;
    if (limit && group && group[0] > limit)
        return CL_INVALID_WORK_GROUP_SIZE;
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, offset, items, group, wait_count,
                                        waits, event);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void check_small_groups(const device_rig *rig)
{
    static const primitive sharing[] = {PRIMITIVE_COPY, PRIMITIVE_PREFIX, PRIMITIVE_MATMUL,
                                        PRIMITIVE_ATTENTION};
    for (size_t i = 0; i < COUNT_OF(sharing); i++)
        rig_check_drawn(rig, sharing[i], WEFT_FLOAT32, 25);
    for (primitive primitive = 0; primitive <= PRIMITIVE_ATTENTION && rig_is_thorough(rig);
         primitive++)
        rig_check_drawn(rig, primitive, WEFT_FLOAT32,
                        primitive == PRIMITIVE_MAP || primitive == PRIMITIVE_PIECEWISE ? 2 : 25);
}

TEST_ALONE(opencl, a_device_with_small_work_groups_runs_every_kernel)
{
    limits.device_items = 16;
    rig_run(DEVICE_OPENCL, check_small_groups);
}

static void check_limited_kernels(const device_rig *rig)
{
    rig_check_drawn(rig, PRIMITIVE_REDUCE, WEFT_FLOAT32, 25);
    rig_check_drawn(rig, PRIMITIVE_ATTENTION, WEFT_FLOAT32, 5);
    ASSERT_FAILS(device_launch_source(rig->device, "op's own", "__kernel void entry(void) {}", 0,
                                      &(launch){1}),
                 "needs larger work-groups");
}

TEST_ALONE(opencl, a_kernel_keeps_to_its_own_limit)
{
    limits.kernel_items = 24;
    rig_run(DEVICE_OPENCL, check_limited_kernels);
}

static void check_wide_types(const device_rig *rig)
{
    const device_traits *traits = device_traits_of(rig->device);
    CU_ASSERT_FALSE(traits->has_wide_atomics);
    CU_ASSERT_FATAL(dtype_in(WEFT_INT64, traits->types) && dtype_in(WEFT_UINT64, traits->types));
    rig_check_drawn(rig, PRIMITIVE_GATHER, WEFT_FLOAT32, 5);
    rig_check_drawn(rig, PRIMITIVE_SCATTER, WEFT_INT64, 40);
}

TEST_ALONE(opencl, wide_types_need_no_wide_atomics)
{
    limits.lacks_wide_atomics = true;
    rig_run(DEVICE_OPENCL, check_wide_types);
}
#endif
