libcore_la_SOURCES += \
	src/options.c \
	src/tensor.c \
	src/tensor.h
