libcore_la_SOURCES += \
	codelets/shared/attention.c \
	codelets/shared/cache.c \
	codelets/shared/cache.h \
	codelets/shared/catalogue.c \
	codelets/shared/geometry.c \
	codelets/shared/kernels.c \
	codelets/shared/kernels.h \
	codelets/shared/launch.h \
	codelets/shared/map.c \
	codelets/shared/move.c \
	codelets/shared/parameters.h \
	codelets/shared/product.c \
	codelets/shared/rows.c \
	codelets/shared/source.c \
	codelets/shared/source.h \
	codelets/shared/window.c

embedded_files = \
	codelets/shared/argreduce.cl \
	codelets/shared/attention.cl \
	codelets/shared/common.cl \
	codelets/shared/conv.cl \
	codelets/shared/copy.cl \
	codelets/shared/epilogue.cl \
	codelets/shared/fold.cl \
	codelets/shared/gather.cl \
	codelets/shared/integers.cl \
	codelets/shared/map.cl \
	codelets/shared/matmul.cl \
	codelets/shared/normalize.cl \
	codelets/shared/panels.cl \
	codelets/shared/parameters.h \
	codelets/shared/pool.cl \
	codelets/shared/prefix.cl \
	codelets/shared/prelude_cuda.cl \
	codelets/shared/prelude_opencl.cl \
	codelets/shared/product.cl \
	codelets/shared/product_direct.cl \
	codelets/shared/product_tiled.cl \
	codelets/shared/reduce.cl \
	codelets/shared/scatter.cl \
	codelets/shared/softmax.cl \
	codelets/shared/sort.cl \
	codelets/shared/team.cl \
	codelets/shared/transpose.cl \
	codelets/shared/unfold.cl

EXTRA_DIST += $(embedded_files) codelets/shared/embed.sh
nodist_libcore_la_SOURCES += codelets/shared/embedded.c
CLEANFILES += codelets/shared/embedded.c

codelets/shared/embedded.c: codelets/shared/embed.sh $(embedded_files)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && \
		(cd $(srcdir) && $(SHELL) codelets/shared/embed.sh $(embedded_files)) >$@.part && \
		mv $@.part $@
