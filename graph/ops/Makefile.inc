libcore_la_SOURCES += \
	graph/op.c \
	graph/ops/control.c \
	graph/ops/families.h
