libcore_la_SOURCES += \
	codelets/gpu/attention.c \
	codelets/gpu/cache.c \
	codelets/gpu/catalogue.c \
	codelets/gpu/fft.c \
	codelets/gpu/geometry.c \
	codelets/gpu/kernels.c \
	codelets/gpu/map.c \
	codelets/gpu/move.c \
	codelets/gpu/panel.c \
	codelets/gpu/product.c \
	codelets/gpu/rows.c \
	codelets/gpu/source.c \
	codelets/gpu/sparse.c \
	codelets/gpu/window.c

embedded_files = \
	codelets/gpu/kernels/argreduce.cl \
	codelets/gpu/kernels/attention.cl \
	codelets/gpu/kernels/attention_blocked.cl \
	codelets/gpu/kernels/attention_direct.cl \
	codelets/gpu/kernels/blocks.cl \
	codelets/gpu/kernels/common.cl \
	codelets/gpu/kernels/conv.cl \
	codelets/gpu/kernels/copy.cl \
	codelets/gpu/kernels/csr_product.cl \
	codelets/gpu/kernels/entry_rows.cl \
	codelets/gpu/kernels/epilogue.cl \
	codelets/gpu/kernels/factor.cl \
	codelets/gpu/kernels/fft.cl \
	codelets/gpu/kernels/fold.cl \
	codelets/gpu/kernels/gather.cl \
	codelets/gpu/kernels/halves.cl \
	codelets/gpu/kernels/integers.cl \
	codelets/gpu/kernels/map.cl \
	codelets/gpu/kernels/matmul.cl \
	codelets/gpu/kernels/normalize.cl \
	codelets/gpu/kernels/panel.cl \
	codelets/gpu/kernels/piecewise.cl \
	codelets/gpu/kernels/pool.cl \
	codelets/gpu/kernels/prefix.cl \
	codelets/gpu/kernels/prelude_cuda.cl \
	codelets/gpu/kernels/prelude_opencl.cl \
	codelets/gpu/kernels/product.cl \
	codelets/gpu/kernels/product_blocked.cl \
	codelets/gpu/kernels/product_direct.cl \
	codelets/gpu/kernels/reduce.cl \
	codelets/gpu/kernels/scatter.cl \
	codelets/gpu/kernels/softmax.cl \
	codelets/gpu/kernels/sort.cl \
	codelets/gpu/kernels/team.cl \
	codelets/gpu/kernels/transpose.cl \
	codelets/gpu/kernels/unfold.cl \
	codelets/gpu/parameters.h

EXTRA_DIST += $(embedded_files) codelets/gpu/embed.sh
nodist_libcore_la_SOURCES += codelets/gpu/embedded.c
CLEANFILES += codelets/gpu/embedded.c

codelets/gpu/embedded.c: codelets/gpu/embed.sh $(embedded_files)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && \
		(cd $(srcdir) && $(SHELL) codelets/gpu/embed.sh $(embedded_files)) >$@.part && \
		mv $@.part $@
