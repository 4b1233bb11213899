libcore_la_SOURCES += \
	src/model.c \
	src/options.c \
	src/tensor.c \
	src/tensor.h
