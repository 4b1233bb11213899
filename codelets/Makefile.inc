libcore_la_SOURCES += \
	codelets/cpu/element.c \
	codelets/cpu/element.h \
	codelets/cpu/lists.h \
	codelets/cpu/reference.c \
	codelets/cpu/reference_attention.c \
	codelets/cpu/simd/attention.c \
	codelets/cpu/simd/kernels.h \
	codelets/cpu/simd/loops.h \
	codelets/cpu/simd/map.c \
	codelets/cpu/simd/move.c \
	codelets/cpu/simd/reduce.c \
	codelets/cpu/simd/walk.h \
	codelets/cpu/simd/window.c \
	codelets/cpu/sort.c \
	codelets/custom.c \
	codelets/custom.h \
	codelets/device.c \
	codelets/device.h \
	codelets/device_driver.h \
	codelets/kernel.c \
	codelets/kernel.h

libcore_la_SOURCES += \
	codelets/cpu/blas.c \
	codelets/cpu/factor.c \
	codelets/cpu/factor.h \
	codelets/cpu/factor_lapack.c \
	codelets/cpu/factor_plain.c \
	codelets/cpu/gemm.c \
	codelets/cpu/openblas.c \
	codelets/cpu/openblas.h \
	codelets/cpu/product.c \
	codelets/cpu/product.h \
	codelets/cpu/substitute.c \
	codelets/cpu/tile.c \
	codelets/cpu/tile.h \
	codelets/cpu/tile_level.h \
	codelets/cpu/tile_typed.h

libcore_la_SOURCES += \
	codelets/cpu/conv/conv.h \
	codelets/cpu/conv/direct.c \
	codelets/cpu/conv/level.h \
	codelets/cpu/conv/product_loops.h \
	codelets/cpu/conv/routines.h \
	codelets/cpu/conv/rows.c \
	codelets/cpu/conv/strip_loops.h \
	codelets/cpu/conv/strips.c \
	codelets/cpu/conv/winograd.c \
	codelets/cpu/conv/winograd_loops.h

if HAVE_ONEDNN
libcore_la_SOURCES += \
	codelets/cpu/onednn.c \
	codelets/cpu/onednn_api.c \
	codelets/cpu/onednn_api.h
endif

# The inner loops, once for each vector level. Without contraction a result is the same in a
# vector and in a scalar remainder. weft never reads the floating-point flags, and saying so lets
# the compiler vectorise conditional expressions; it changes no value.
LOOP_CFLAGS = $(AM_CFLAGS) $(VECTORISER_CFLAGS) -ffp-contract=off -fno-trapping-math

noinst_LTLIBRARIES += libbaseline.la
libcore_la_LIBADD += libbaseline.la
libbaseline_la_CFLAGS = $(LOOP_CFLAGS)
libbaseline_la_SOURCES = \
	codelets/cpu/loops/activation.h \
	codelets/cpu/loops/attention.h \
	codelets/cpu/loops/baseline.c \
	codelets/cpu/loops/combine.h \
	codelets/cpu/loops/exponential.h \
	codelets/cpu/loops/half.h \
	codelets/cpu/loops/level.h \
	codelets/cpu/loops/libmvec.h \
	codelets/cpu/loops/map.h \
	codelets/cpu/loops/move.h \
	codelets/cpu/loops/rows.h \
	codelets/cpu/loops/typed.h

if HAVE_X86_64
noinst_LTLIBRARIES += libavx2.la libavx512.la
libcore_la_LIBADD += libavx2.la libavx512.la
libavx2_la_CFLAGS = $(LOOP_CFLAGS) -mavx2 -mfma
libavx2_la_SOURCES = codelets/cpu/conv/avx2.c codelets/cpu/loops/avx2.c
libavx512_la_CFLAGS = $(LOOP_CFLAGS) -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma \
	-mprefer-vector-width=512
libavx512_la_SOURCES = codelets/cpu/conv/avx512.c codelets/cpu/loops/avx512.c
endif

# The layouts need nothing of CUDA, so every build tests them.
libcore_la_SOURCES += \
	codelets/cuda/layout.c \
	codelets/cuda/layout.h

if HAVE_CUDA
libcore_la_LIBADD += $(CUDA_LIBS)
libcore_la_SOURCES += \
	codelets/cuda/compiler.c \
	codelets/cuda/compiler.h \
	codelets/cuda/convolution.h \
	codelets/cuda/driver.c \
	codelets/cuda/runtime.h
endif

if HAVE_CUDNN
libcore_la_SOURCES += \
	codelets/cuda/convolution.c \
	codelets/cuda/graph.c \
	codelets/cuda/graph.h
endif
