if HAVE_CUNIT
check_PROGRAMS += weft-tests
TESTS += weft-tests
endif

TESTS += tests/scripts/exports.sh tests/scripts/install.sh tests/scripts/examples.sh tests/scripts/onnx-suite.sh tests/scripts/ops-page.sh
TESTS += tests/scripts/layout.sh
AM_TESTS_ENVIRONMENT = WEFT=$(abs_builddir)/weft; export WEFT;
EXTRA_DIST += tests/scripts/demo.sh tests/scripts/install.sh tests/scripts/examples.sh tests/scripts/onnx-1.12-failures.txt tests/scripts/onnx-suite.sh
EXTRA_DIST += tests/scripts/onnx-1.24-failures.txt tests/scripts/onnx-cases.py tests/scripts/onnx-package.sh tests/scripts/ops-page.sh tests/leaks.supp

weft_tests_LDADD = libcore.la $(CUNIT_LIBS)
weft_tests_SOURCES = \
	tests/kernels/cases.c \
	tests/kernels/cases_values.c \
	tests/kernels/device_runner.c \
	tests/kernels/runner.c \
	tests/kernels/test_compiled.c \
	tests/kernels/test_cross.c \
	tests/kernels/test_cuda.c \
	tests/kernels/test_device_cross.c \
	tests/kernels/test_device_libraries.c \
	tests/kernels/test_device_limits.c \
	tests/kernels/test_device_maps.c \
	tests/kernels/test_device_services.c \
	tests/kernels/test_products.c \
	tests/kernels/test_registry.c \
	tests/property/array.c \
	tests/property/cases.c \
	tests/property/cases/activation.c \
	tests/property/cases/algebra.c \
	tests/property/cases/attention.c \
	tests/property/cases/classical.c \
	tests/property/cases/control.c \
	tests/property/cases/elementwise.c \
	tests/property/cases/index.c \
	tests/property/cases/linalg.c \
	tests/property/cases/loss.c \
	tests/property/cases/matrix.c \
	tests/property/cases/normalization.c \
	tests/property/cases/ordering.c \
	tests/property/cases/packing.c \
	tests/property/cases/pattern.c \
	tests/property/cases/quantized.c \
	tests/property/cases/random.c \
	tests/property/cases/recurrent.c \
	tests/property/cases/reduce.c \
	tests/property/cases/resize.c \
	tests/property/cases/sampling.c \
	tests/property/cases/sequence.c \
	tests/property/cases/shape.c \
	tests/property/cases/signal.c \
	tests/property/cases/string.c \
	tests/property/cases/window.c \
	tests/property/check.c \
	tests/property/compose.c \
	tests/property/coverage.c \
	tests/property/devices.c \
	tests/property/draw.c \
	tests/property/exports.c \
	tests/property/instance.c \
	tests/property/model.c \
	tests/property/nodes.c \
	tests/support/harness.c \
	tests/support/model_text.c \
	tests/unit/test_base.c \
	tests/unit/test_batch.c \
	tests/unit/test_custom.c \
	tests/unit/test_edge_cases.c \
	tests/unit/test_endurance.c \
	tests/unit/test_engine.c \
	tests/unit/test_exhaustion.c \
	tests/unit/test_file.c \
	tests/unit/test_grid.c \
	tests/unit/test_helpers.c \
	tests/unit/test_limits.c \
	tests/unit/test_machine.c \
	tests/unit/test_mapped_file.c \
	tests/unit/test_npy.c \
	tests/unit/test_numa.c \
	tests/unit/test_onnx.c \
	tests/unit/test_op.c \
	tests/unit/test_options.c \
	tests/unit/test_placement.c \
	tests/unit/test_program.c \
	tests/unit/test_program_gradient.c \
	tests/unit/test_random.c \
	tests/unit/test_residents.c \
	tests/unit/test_runs.c \
	tests/unit/test_session.c \
	tests/unit/test_tensor.c \
	tests/unit/test_train.c \
	tests/unit/test_values.c
