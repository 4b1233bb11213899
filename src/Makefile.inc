libcore_la_SOURCES += \
	src/archive.h \
	src/background.c \
	src/background.h \
	src/batch/job.c \
	src/batch/manifest.c \
	src/batch/manifest.h \
	src/batch/memory.c \
	src/batch/memory.h \
	src/batch/pipeline.c \
	src/batch/pipeline.h \
	src/batch/source.c \
	src/batch/source.h \
	src/batch/state.c \
	src/batch/state.h \
	src/export.c \
	src/feed.c \
	src/feed.h \
	src/identity.c \
	src/identity.h \
	src/inspect.c \
	src/mapped_file.c \
	src/lanes.c \
	src/lanes.h \
	src/model.c \
	src/npy.c \
	src/npy.h \
	src/npy_header.c \
	src/npy_header.h \
	src/npz.c \
	src/options.c \
	src/plugin.c \
	src/safetensors.c \
	src/session.c \
	src/session.h \
	src/support.c \
	src/tensor.c \
	src/tensor.h \
	src/tensor_file.c \
	src/train/checkpoint.c \
	src/train/checkpoint.h \
	src/train/dataset.c \
	src/train/dataset.h \
	src/train/folder.c \
	src/train/passes.c \
	src/train/recipe.c \
	src/train/recipe.h \
	src/train/result.c \
	src/train/step.c \
	src/train/trainer.c \
	src/train/trainer.h \
	src/train/traps.c \
	src/train/variables.c \
	src/workers.c

# The command uses weft.h alone. It holds its own copy of the library, so that the file in the build
# folder is the program itself and not libtool's slow wrapper.
bin_PROGRAMS += weft
weft_LDADD = libcore.la $(JANSSON_LIBS)
# Plug-ins call back into that copy.
weft_LDFLAGS = -export-dynamic
weft_SOURCES = \
	src/cli/arguments.c \
	src/cli/batch.c \
	src/cli/batch.h \
	src/cli/bench.c \
	src/cli/bindings.c \
	src/cli/bindings.h \
	src/cli/check.c \
	src/cli/command.h \
	src/cli/compare.c \
	src/cli/compare.h \
	src/cli/devices.c \
	src/cli/differences.c \
	src/cli/differences.h \
	src/cli/dot.c \
	src/cli/dot.h \
	src/cli/ending.c \
	src/cli/ending.h \
	src/cli/export.c \
	src/cli/folder.c \
	src/cli/folder.h \
	src/cli/forecast.c \
	src/cli/forecast.h \
	src/cli/grad.c \
	src/cli/grad.h \
	src/cli/grad_check.c \
	src/cli/main.c \
	src/cli/names.h \
	src/cli/ops.c \
	src/cli/overwrite.c \
	src/cli/overwrite.h \
	src/cli/parts.c \
	src/cli/parts.h \
	src/cli/plan.c \
	src/cli/profile.c \
	src/cli/profile.h \
	src/cli/progress.c \
	src/cli/progress.h \
	src/cli/ranks.c \
	src/cli/ranks.h \
	src/cli/run.c \
	src/cli/shapes.c \
	src/cli/shapes.h \
	src/cli/show.c \
	src/cli/stop.c \
	src/cli/stop.h \
	src/cli/table.c \
	src/cli/table.h \
	src/cli/text.c \
	src/cli/text.h \
	src/cli/timing.c \
	src/cli/timing.h \
	src/cli/train.c \
	src/cli/train_log.c \
	src/cli/train_log.h
