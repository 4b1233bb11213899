/* The kernels' dialect, in CUDA. It includes nothing, so NVRTC needs no headers. */
#if __CUDA_ARCH__ >= 700
#define PARAMETERS(type) const __grid_constant__ type p /* has an address without being copied */
#else
#define PARAMETERS(type) const type p
#endif

#define KERNEL extern "C" __global__ void __launch_bounds__(GROUP_SIZE) entry
#define FUNCTION __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__

#define ITEM threadIdx.x
#define GROUP blockIdx.x
#define BARRIER() __syncthreads()
#define GLOBAL_BARRIER() __syncthreads()

#define ATOMIC_MAX_32 atomicMax
#define COMPARE_AND_SWAP_32 atomicCAS
#define COMPARE_AND_SWAP_64(place, old, value) atomicCAS((unsigned long long *)(place), old, value)

#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif

#define BITS_OF_FLOAT __float_as_uint
#define FLOAT_OF_BITS __uint_as_float

FUNCTION float widen_float16(unsigned short bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

FUNCTION unsigned short narrow_float16(float value)
{
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
