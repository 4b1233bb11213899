libcore_la_SOURCES += \
	onnx/compose.c \
	onnx/external.c \
	onnx/marks.c \
	onnx/message.c \
	onnx/reader.c \
	onnx/skeleton.c \
	onnx/sparse.c \
	onnx/tensor.c \
	onnx/value.c \
	onnx/writer.c

SCHEMA_SOURCES = onnx/schema.pb-c.c onnx/schema.pb-c.h

nodist_libcore_la_SOURCES += $(SCHEMA_SOURCES)
BUILT_SOURCES += $(SCHEMA_SOURCES)
CLEANFILES += $(SCHEMA_SOURCES)
EXTRA_DIST += onnx/schema.proto

GENERATE_SCHEMA = $(PROTOC_C) --proto_path=$(top_srcdir) --c_out=. $(top_srcdir)/onnx/schema.proto

# One run makes both files. The objects name the header, for a target that is made without `all`.
onnx/schema.pb-c.c: $(top_srcdir)/onnx/schema.proto
	$(AM_V_GEN)$(GENERATE_SCHEMA)
onnx/schema.pb-c.h: onnx/schema.pb-c.c
	@test -f $@ || $(GENERATE_SCHEMA)
SCHEMA_USERS = onnx/compose.lo onnx/external.lo onnx/marks.lo onnx/message.lo onnx/reader.lo \
	onnx/skeleton.lo onnx/sparse.lo onnx/tensor.lo onnx/value.lo onnx/writer.lo
$(SCHEMA_USERS): onnx/schema.pb-c.h
