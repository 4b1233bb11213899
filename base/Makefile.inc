libcore_la_SOURCES += \
	base/draft.c \
	base/dtype.c \
	base/environment.c \
	base/error.c \
	base/file.c \
	base/foreign.c \
	base/fork.c \
	base/lease.c \
	base/leftovers.c \
	base/library.c \
	base/lost_page.c \
	base/mapping.c \
	base/memory.c \
	base/minifloat.c \
	base/scalar.c \
	base/shape.c \
	base/snapshot.c \
	base/step.c \
	base/strings.c \
	base/table.c
