libcore_la_SOURCES += \
	base/files/draft.c \
	base/dtype.c \
	base/environment.c \
	base/error.c \
	base/files/file.c \
	base/files/foreign.c \
	base/fork.c \
	base/files/lease.c \
	base/files/leftovers.c \
	base/library.c \
	base/files/lost_page.c \
	base/files/mapping.c \
	base/memory.c \
	base/minifloat.c \
	base/scalar.c \
	base/shape.c \
	base/files/snapshot.c \
	base/sparse.c \
	base/step.c \
	base/strings.c \
	base/table.c
