libcore_la_SOURCES += \
	graph/op.c \
	graph/ops/control.c \
	graph/ops/creation.c \
	graph/ops/elementwise.c \
	graph/ops/families.h \
	graph/ops/indexing.c \
	graph/ops/layout.c \
	graph/ops/matrix.c \
	graph/ops/normalization.c \
	graph/ops/reduction.c \
	graph/ops/resize.c \
	graph/ops/slicing.c \
	graph/ops/support.c \
	graph/ops/support.h \
	graph/ops/window.c
