libcore_la_SOURCES += \
	graph/builder.c \
	graph/model.c \
	graph/model.h \
	graph/model_grad.c \
	graph/program.c \
	graph/program.h \
	graph/program_flow.c \
	graph/program_gradient.c \
	graph/program_resolver.h
