libcore_la_SOURCES += \
	base/dtype.c \
	base/dtype.h \
	base/environment.c \
	base/environment.h \
	base/error.c \
	base/error.h \
	base/file.c \
	base/file.h \
	base/library.c \
	base/library.h \
	base/mapping.c \
	base/mapping.h \
	base/memory.c \
	base/memory.h \
	base/minifloat.c \
	base/minifloat.h \
	base/probe.h \
	base/scalar.c \
	base/scalar.h \
	base/shape.c \
	base/shape.h \
	base/step.c \
	base/step.h \
	base/strings.c \
	base/strings.h \
	base/table.c \
	base/table.h
