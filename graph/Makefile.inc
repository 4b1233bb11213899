libcore_la_SOURCES += \
	graph/builder.c \
	graph/model.c \
	graph/model.h
