# The stand-in for CUDA. It is built only when it is asked for, and is never installed.
stand_in_sources = \
	tests/cuda-stand-in/copies.c \
	tests/cuda-stand-in/counts.c \
	tests/cuda-stand-in/cublas.c \
	tests/cuda-stand-in/cublaslt.c \
	tests/cuda-stand-in/cudart.c \
	tests/cuda-stand-in/files.c \
	tests/cuda-stand-in/grid.c \
	tests/cuda-stand-in/libcuda.c \
	tests/cuda-stand-in/machine.c \
	tests/cuda-stand-in/memory.c \
	tests/cuda-stand-in/nvrtc.c \
	tests/cuda-stand-in/products.c \
	tests/cuda-stand-in/reals.c \
	tests/cuda-stand-in/streams.c

if HAVE_CUDNN
stand_in_sources += tests/cuda-stand-in/cudnn.c tests/cuda-stand-in/graphs.c
endif

if HAVE_CUFFT
stand_in_sources += tests/cuda-stand-in/cufft.c
endif

if HAVE_CUSOLVER
stand_in_sources += tests/cuda-stand-in/cusolver.c
endif

# It has flags of its own, since a sanitizer cannot follow its fibres.
cuda-stand-in/stand-in.so: $(stand_in_sources) $(srcdir)/tests/cuda-stand-in/*.h* \
		tests/cuda-stand-in/link.sh
	$(AM_V_CCLD)CUDA_HOME='$(CUDA_HOME)' $(SHELL) $(srcdir)/tests/cuda-stand-in/link.sh cuda-stand-in \
		$(CC) -std=gnu11 -D_GNU_SOURCE -I$(srcdir) $(CUDA_CFLAGS) -O2 -g -pthread \
		-Wall -Wextra -Wno-missing-field-initializers $(WERROR_CFLAGS) \
		$$(for source in $(stand_in_sources); do echo $(srcdir)/$$source; done) -lm -ldl

clean-local:
	rm -rf cuda-stand-in
