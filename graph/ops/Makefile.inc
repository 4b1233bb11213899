libcore_la_SOURCES += \
	graph/op.c \
	graph/ops/activation.c \
	graph/ops/attention.c \
	graph/ops/compose.c \
	graph/ops/compose.h \
	graph/ops/control.c \
	graph/ops/creation.c \
	graph/ops/elementwise.c \
	graph/ops/families.h \
	graph/ops/indexing.c \
	graph/ops/layout.c \
	graph/ops/loss.c \
	graph/ops/matrix.c \
	graph/ops/normalization.c \
	graph/ops/pattern.c \
	graph/ops/random.c \
	graph/ops/reduction.c \
	graph/ops/resize.c \
	graph/ops/slicing.c \
	graph/ops/support.c \
	graph/ops/support.h \
	graph/ops/window.c
