libcore_la_SOURCES += \
	src/api/export.c \
	src/api/inspect.c \
	src/api/plugin.c \
	src/api/run.c \
	src/api/survey.c \
	src/batch/cut_check.c \
	src/batch/cuts.c \
	src/batch/follow.c \
	src/batch/in_memory.c \
	src/batch/indices.c \
	src/batch/job.c \
	src/batch/manifest.c \
	src/batch/pipeline.c \
	src/batch/probe.c \
	src/batch/source.c \
	src/batch/state.c \
	src/io/fingerprint.c \
	src/io/mapped_file.c \
	src/io/npy.c \
	src/io/npy_header.c \
	src/io/npz.c \
	src/io/safetensors.c \
	src/io/sparse.c \
	src/io/sparse_file.c \
	src/io/tensor.c \
	src/io/tensor_file.c \
	src/session/agreement.c \
	src/session/async.c \
	src/session/context_pool.c \
	src/session/feed.c \
	src/session/options.c \
	src/session/sparse_ports.c \
	src/session/session.c \
	src/settings/settings.c \
	src/train/checkpoint.c \
	src/train/checkpoint_folder.c \
	src/train/dataset.c \
	src/train/export_checks.c \
	src/train/exporter_notes.c \
	src/train/passes.c \
	src/train/recipe.c \
	src/train/result.c \
	src/train/roles.c \
	src/train/step.c \
	src/train/trainer.c \
	src/train/usages.c \
	src/train/variables.c

# The command uses only weft.h and src/settings/. It holds its own copy of the library, so that the
# file in the build folder is the program itself and not libtool's slow wrapper.
bin_PROGRAMS += weft
weft_LDADD = libcore.la $(JANSSON_LIBS)
# Plug-ins call back into that copy.
weft_LDFLAGS = -export-dynamic
weft_SOURCES = \
	src/cli/commands/batch.c \
	src/cli/commands/bench.c \
	src/cli/commands/check.c \
	src/cli/commands/core_speeds.c \
	src/cli/commands/devices.c \
	src/cli/commands/differences.c \
	src/cli/commands/dot.c \
	src/cli/commands/export.c \
	src/cli/commands/forecast.c \
	src/cli/commands/gpu_flags.c \
	src/cli/commands/grad.c \
	src/cli/commands/grad_check.c \
	src/cli/commands/ops.c \
	src/cli/commands/plan.c \
	src/cli/commands/run.c \
	src/cli/commands/show.c \
	src/cli/commands/train.c \
	src/cli/commands/train_folder.c \
	src/cli/commands/train_log.c \
	src/cli/common/arguments.c \
	src/cli/common/bindings.c \
	src/cli/common/compare.c \
	src/cli/common/output_folder.c \
	src/cli/common/overwrite.c \
	src/cli/common/parts.c \
	src/cli/common/profile.c \
	src/cli/common/ranks.c \
	src/cli/common/shapes.c \
	src/cli/main.c \
	src/cli/terminal/progress.c \
	src/cli/terminal/signals.c \
	src/cli/terminal/table.c \
	src/cli/terminal/text.c \
	src/cli/terminal/timing.c
