if HAVE_CUNIT
check_PROGRAMS += weft-tests
TESTS += weft-tests
endif

TESTS += tests/exports.sh tests/install.sh tests/examples.sh tests/onnx-suite.sh tests/ops-page.sh
TESTS += tests/layout.sh
AM_TESTS_ENVIRONMENT = WEFT=$(abs_builddir)/weft; export WEFT;
EXTRA_DIST += tests/demo.sh tests/install.sh tests/examples.sh tests/onnx-1.12-failures.txt tests/onnx-suite.sh
EXTRA_DIST += tests/onnx-1.24-failures.txt tests/onnx-cases.py tests/onnx-package.sh tests/ops-page.sh tests/leaks.supp

weft_tests_LDADD = libcore.la $(CUNIT_LIBS)
weft_tests_SOURCES = \
	tests/device_cross.c \
	tests/device_maps.c \
	tests/device_runner.c \
	tests/device_runner.h \
	tests/device_services.c \
	tests/edge_cases.c \
	tests/harness.c \
	tests/harness.h \
	tests/kernels.c \
	tests/kernels_cases.c \
	tests/kernels_cases.h \
	tests/kernels_cross.c \
	tests/kernels_runner.c \
	tests/kernels_runner.h \
	tests/kernels_values.c \
	tests/model_text.c \
	tests/model_text.h \
	tests/property/array.c \
	tests/property/call.c \
	tests/property/check.c \
	tests/property/check.h \
	tests/property/compose.c \
	tests/property/coverage.c \
	tests/property/coverage.h \
	tests/property/devices.c \
	tests/property/draw.c \
	tests/property/exports.c \
	tests/property/instance.c \
	tests/property/instance.h \
	tests/property/model.c \
	tests/property/model.h \
	tests/property/rows.c \
	tests/property/rows.h \
	tests/property/rows_activation.c \
	tests/property/rows_algebra.c \
	tests/property/rows_attention.c \
	tests/property/rows_classical.c \
	tests/property/rows_control.c \
	tests/property/rows_elementwise.c \
	tests/property/rows_index.c \
	tests/property/rows_loss.c \
	tests/property/rows_linalg.c \
	tests/property/rows_matrix.c \
	tests/property/rows_normalization.c \
	tests/property/rows_ordering.c \
	tests/property/rows_packing.c \
	tests/property/rows_pattern.c \
	tests/property/rows_quantized.c \
	tests/property/rows_random.c \
	tests/property/rows_recurrent.c \
	tests/property/rows_reduce.c \
	tests/property/rows_resize.c \
	tests/property/rows_sampling.c \
	tests/property/rows_sequence.c \
	tests/property/rows_shape.c \
	tests/property/rows_signal.c \
	tests/property/rows_string.c \
	tests/property/rows_window.c \
	tests/property/trial.h \
	tests/property/workers.c \
	tests/property/workers.h \
	tests/test_base.c \
	tests/test_batch.c \
	tests/test_placement.c \
	tests/test_products.c \
	tests/test_cuda.c \
	tests/test_custom.c \
	tests/test_endurance.c \
	tests/test_engine.c \
	tests/test_exhaustion.c \
	tests/test_file.c \
	tests/test_helpers.c \
	tests/test_limits.c \
	tests/test_machine.c \
	tests/test_mapped_file.c \
	tests/test_npy.c \
	tests/test_op.c \
	tests/test_onnx.c \
	tests/test_options.c \
	tests/test_program.c \
	tests/test_program_gradient.c \
	tests/test_random.c \
	tests/test_runs.c \
	tests/test_session.c \
	tests/test_tensor.c \
	tests/test_train.c \
	tests/test_values.c
