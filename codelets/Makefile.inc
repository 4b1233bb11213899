libcore_la_SOURCES += \
	codelets/cpu/element.c \
	codelets/cpu/element.h \
	codelets/cpu/lists.h \
	codelets/cpu/reference.c \
	codelets/kernel.c \
	codelets/kernel.h

libcore_la_SOURCES += \
	codelets/cpu/blas.c \
	codelets/cpu/gemm.c \
	codelets/cpu/openblas.c \
	codelets/cpu/openblas.h \
	codelets/cpu/product.c \
	codelets/cpu/product.h \
	codelets/cpu/tile.c \
	codelets/cpu/tile.h \
	codelets/cpu/tile_level.h \
	codelets/cpu/tile_typed.h

if HAVE_ONEDNN
libcore_la_SOURCES += \
	codelets/cpu/onednn.c \
	codelets/cpu/onednn_api.c \
	codelets/cpu/onednn_api.h
endif
