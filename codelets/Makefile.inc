libcore_la_SOURCES += \
	codelets/cpu/reference/element.c \
	codelets/cpu/reference/reference.c \
	codelets/cpu/reference/reference_adjoints.c \
	codelets/cpu/reference/reference_attention.c \
	codelets/cpu/reference/reference_fft.c \
	codelets/cpu/reference/reference_sparse.c \
	codelets/cpu/simd/attention.c \
	codelets/cpu/simd/move.c \
	codelets/cpu/simd/reduce.c \
	codelets/cpu/simd/sort.c \
	codelets/cpu/simd/window.c \
	codelets/registry/adjoints.c \
	codelets/registry/custom.c \
	codelets/registry/nested.c \
	codelets/registry/registry.c \
	codelets/registry/widened.c \
	codelets/gpu/device.c \
	codelets/kernel.c

libcore_la_SOURCES += \
	codelets/cpu/maps/compiler.c \
	codelets/cpu/maps/forms.c \
	codelets/cpu/maps/interpreter.c \
	codelets/cpu/maps/ir.c \
	codelets/cpu/maps/llvm.c \
	codelets/cpu/maps/map.c \
	codelets/cpu/maps/nest.c \
	codelets/cpu/maps/plan.c

libcore_la_SOURCES += \
	codelets/cpu/fft/fft.c \
	codelets/cpu/fft/plan.c \
	codelets/cpu/gemm/gemm.c \
	codelets/cpu/gemm/matrix.c \
	codelets/cpu/gemm/microkernel.c \
	codelets/cpu/linalg/factor.c \
	codelets/cpu/linalg/factor_lapack.c \
	codelets/cpu/linalg/factor_plain.c \
	codelets/cpu/linalg/trsm.c \
	codelets/cpu/tiny/tiny.c \
	codelets/cpu/vendor/blas.c \
	codelets/cpu/vendor/openblas.c

libcore_la_SOURCES += \
	codelets/cpu/conv/conv.c \
	codelets/cpu/conv/depthwise.c \
	codelets/cpu/conv/direct.c \
	codelets/cpu/conv/geometry.c \
	codelets/cpu/conv/strips.c \
	codelets/cpu/conv/winograd.c

if HAVE_ONEDNN
libcore_la_SOURCES += \
	codelets/cpu/vendor/onednn.c \
	codelets/cpu/vendor/onednn_api.c
endif

# The inner loops, once for each vector level. Without contraction a result is the same in a
# vector and in a scalar remainder. weft never reads the floating-point flags, and saying so lets
# the compiler vectorise conditional expressions; it changes no value.
LOOP_CFLAGS = $(AM_CFLAGS) $(VECTORISER_CFLAGS) -ffp-contract=off -fno-trapping-math

noinst_LTLIBRARIES += libbaseline.la
libcore_la_LIBADD += libbaseline.la
libbaseline_la_CFLAGS = $(LOOP_CFLAGS)
libbaseline_la_SOURCES = codelets/cpu/loops/baseline.c
libbaseline_la_SOURCES += codelets/cpu/fft/baseline.c codelets/cpu/sparse/baseline.c
libbaseline_la_SOURCES += codelets/cpu/tiny/baseline.c

if HAVE_X86_64
noinst_LTLIBRARIES += libavx2.la libavx512.la
libcore_la_LIBADD += libavx2.la libavx512.la
libavx2_la_CFLAGS = $(LOOP_CFLAGS) -mavx2 -mfma
libavx2_la_SOURCES = codelets/cpu/conv/avx2.c codelets/cpu/loops/avx2.c
libavx2_la_SOURCES += codelets/cpu/fft/avx2.c codelets/cpu/sparse/avx2.c codelets/cpu/tiny/avx2.c
libavx512_la_CFLAGS = $(LOOP_CFLAGS) -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma \
	-mprefer-vector-width=512
libavx512_la_SOURCES = codelets/cpu/conv/avx512.c codelets/cpu/loops/avx512.c
libavx512_la_SOURCES += codelets/cpu/fft/avx512.c codelets/cpu/tiny/avx512.c
endif

# The layouts need nothing of CUDA, so every build tests them.
libcore_la_SOURCES += codelets/cuda/layout.c

if HAVE_CUDA
libcore_la_LIBADD += $(CUDA_LIBS)
libcore_la_SOURCES += \
	codelets/cuda/blas.c \
	codelets/cuda/compiler.c \
	codelets/cuda/driver.c \
	codelets/cuda/fused.c \
	codelets/cuda/libcuda.c
endif

if HAVE_CUSOLVER
libcore_la_SOURCES += codelets/cuda/solver.c
endif

if HAVE_CUFFT
libcore_la_SOURCES += codelets/cuda/fourier.c
endif

if HAVE_CUDNN
libcore_la_SOURCES += \
	codelets/cuda/attention.c \
	codelets/cuda/convolution.c \
	codelets/cuda/engines.c \
	codelets/cuda/graph.c
endif
