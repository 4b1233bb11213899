/* The kernels' dialect, in OpenCL C 1.2. */
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif

#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void entry
#define PARAMETERS(type) const type p
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local  /* qualifies a pointer */
#define SHARED __local /* declares an array */

#define ITEM ((uint32_t)get_local_id(0))
#define GROUP ((uint32_t)get_group_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define GLOBAL_BARRIER() barrier(CLK_GLOBAL_MEM_FENCE)

#define ATOMIC_MAX_32 atomic_max
#define COMPARE_AND_SWAP_32 atomic_cmpxchg
#define COMPARE_AND_SWAP_64 atom_cmpxchg

#define BITS_OF_FLOAT as_uint
#define FLOAT_OF_BITS as_float

/* Loading and storing float16 needs no extension. */
FUNCTION float widen_float16(ushort bits)
{
    return vload_half(0, (const half *)&bits);
}

FUNCTION ushort narrow_float16(float value)
{
    ushort bits;
    vstore_half_rte(value, 0, (half *)&bits);
    return bits;
}
