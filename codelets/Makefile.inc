libcore_la_SOURCES += \
	codelets/cpu/element.c \
	codelets/cpu/element.h \
	codelets/cpu/lists.h \
	codelets/cpu/reference.c \
	codelets/kernel.c \
	codelets/kernel.h
