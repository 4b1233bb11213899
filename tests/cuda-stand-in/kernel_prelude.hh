/* What NVRTC gives a source without an #include, for the host's C++ compiler. nvrtc.c puts this
 * before each source, and STAND_IN_KERNEL after it. */
extern "C" {
#include "kernel.h"
}

#define __CUDA_ARCH__ 900
#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __forceinline__ static inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static __attribute__((section("stand_in_shared")))

#define threadIdx stand_in_place.thread
#define blockIdx stand_in_place.block
#define blockDim stand_in_place.block_size
#define gridDim stand_in_place.grid_size
#define __syncthreads() stand_in_barrier(__FILE__, __LINE__)

/* Maths. Each overload for float is another name of the C library's function. */

#define MATH(name)                                                                                 \
    extern "C" float name##f(float);                                                               \
    extern "C" double name(double);                                                                \
    float name(float) __asm__(#name "f");
#define MATH_OF_TWO(name, Second)                                                                  \
    extern "C" float name##f(float, Second(float));                                                \
    extern "C" double name(double, Second(double));                                                \
    float name(float, Second(float)) __asm__(#name "f");
#define SAME(Type) Type
#define INT(Type) int

/* clang-format off */
MATH(acos) MATH(acosh) MATH(asin) MATH(asinh) MATH(atan) MATH(atanh) MATH(cbrt) MATH(ceil) MATH(cos)
MATH(cosh) MATH(erf) MATH(erfc) MATH(exp) MATH(exp2) MATH(expm1) MATH(fabs) MATH(floor) MATH(log)
MATH(log1p) MATH(log2) MATH(rint) MATH(round) MATH(sin) MATH(sinh) MATH(sqrt) MATH(tan) MATH(tanh)
MATH(trunc)
MATH_OF_TWO(atan2, SAME) MATH_OF_TWO(copysign, SAME) MATH_OF_TWO(fmax, SAME) MATH_OF_TWO(fmin, SAME)
MATH_OF_TWO(fmod, SAME) MATH_OF_TWO(hypot, SAME) MATH_OF_TWO(pow, SAME) MATH_OF_TWO(ldexp, INT)
/* clang-format on */
#undef MATH
#undef MATH_OF_TWO
#undef SAME
#undef INT

extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);
float fma(float, float, float) __asm__("fmaf");
extern "C" int ilogb(double);
#define isnan __builtin_isnan
#define isinf __builtin_isinf
#define isfinite __builtin_isfinite
#define signbit __builtin_signbit

template <class T> T min(T a, T b)
{
    return b < a ? b : a;
}

template <class T> T max(T a, T b)
{
    return a < b ? b : a;
}

#define __int_as_float(bits) __builtin_bit_cast(float, (int)(bits))
#define __uint_as_float(bits) __builtin_bit_cast(float, (unsigned)(bits))
#define __float_as_int(value) __builtin_bit_cast(int, (float)(value))
#define __float_as_uint(value) __builtin_bit_cast(unsigned, (float)(value))
#define __longlong_as_double(bits) __builtin_bit_cast(double, (long long)(bits))
#define __double_as_longlong(value) __builtin_bit_cast(long long, (double)(value))

/* Inline PTX. nvrtc.c turns each instruction into a call of its name, with "_" for ".". */

#define ptx_cvt_f32_f16 stand_in_from_float16
#define ptx_cvt_rn_f16_f32 stand_in_to_float16
#define ptx_cvt_rn_f16_f64 stand_in_to_float16
#define ptx_cvt_f32_bf16 stand_in_from_bfloat16
#define ptx_cvt_rn_bf16_f32 stand_in_to_bfloat16
#define ptx_cvt_rn_bf16_f64 stand_in_to_bfloat16

/* Atomics. One thread runs at a time. */

template <class T, class Old, class New> T atomicCAS(T *place, Old expected, New value)
{
    T found = *place;
    *place = found == (T)expected ? (T)value : found;
    return found;
}

template <class T, class Value> T atomicMax(T *place, Value value)
{
    T found = *place;
    *place = max(found, (T)value);
    return found;
}

template <class T, class Value> T atomicAdd(T *place, Value value)
{
    T found = *place;
    *place = found + (T)value;
    return found;
}

/* The kernel's description, which comes from the type of its function. */

template <class T> constexpr bool stand_in_is_pointer = false;
template <class T> constexpr bool stand_in_is_pointer<T *> = true;

template <auto function> struct stand_in_signature;
template <class... Types, void (*function)(Types...)> struct stand_in_signature<function> {
    static constexpr int count = sizeof...(Types);
    static constexpr kernel_parameter parameters[count + 1] = {
        {sizeof(Types), stand_in_is_pointer<Types>}...};

    template <int... numbers> static void run(void *const *arguments)
    {
        function(*(Types *)arguments[numbers]...);
    }
    static constexpr auto run_thread = run<__integer_pack(count)...>;
};

/* The linker defines these if the section exists. */
extern "C" __attribute__((weak, visibility("hidden"))) char __start_stand_in_shared[],
    __stop_stand_in_shared[];

#define STAND_IN_KERNEL(function)                                                                  \
    extern "C" __attribute__((visibility("default"))) const kernel_description stand_in_kernel = { \
        stand_in_signature<function>::count, stand_in_signature<function>::parameters,             \
        stand_in_signature<function>::run_thread, __start_stand_in_shared,                         \
        __stop_stand_in_shared};
