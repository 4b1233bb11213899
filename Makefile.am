ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir) -I$(top_srcdir)/include \
	$(STARPU_CFLAGS) $(HWLOC_CFLAGS) $(BLAS_CFLAGS) $(PROTOBUF_CFLAGS) $(XXHASH_CFLAGS) \
	$(JANSSON_CFLAGS) $(LIBZIP_CFLAGS) $(PCRE_CFLAGS) $(CUNIT_CFLAGS)
if HAVE_CUDA
AM_CPPFLAGS += $(CUDA_CFLAGS)
endif
AM_CFLAGS = -std=gnu11 -fvisibility=hidden -fwrapv -fno-math-errno $(OPENMP_CFLAGS) -pthread \
	-Wall -Wextra -Wno-missing-field-initializers -Wstrict-prototypes -Wmissing-prototypes -Wvla \
	$(WERROR_CFLAGS) $(SANITIZER_CFLAGS)

# install.inc makes the static library.
AM_LIBTOOLFLAGS = --tag=disable-static

# The whole library, with its inner names still visible for the tests. Each folder adds its .c
# files; the tarball takes the headers from git's list (install.inc).
noinst_LTLIBRARIES = libcore.la
libcore_la_SOURCES =
nodist_libcore_la_SOURCES =
libcore_la_LIBADD = $(STARPU_LIBS) $(HWLOC_LIBS) $(PROTOBUF_LIBS) $(XXHASH_LIBS) \
	$(JANSSON_LIBS) $(LIBZIP_LIBS) $(PCRE_LIBS) \
	$(ONEDNN_LIBS) $(MVEC_LIBS) $(OPENCL_LIBS) -lm

lib_LTLIBRARIES = libweft.la
libweft_la_SOURCES =
libweft_la_LIBADD = libcore.la
# dlclose must leave the code of the library's signal handler and threads in place.
libweft_la_LDFLAGS = -version-info $(LIBRARY_VERSION) -export-symbols-regex '^weft_' -Wl,-z,nodelete

bin_PROGRAMS =
check_PROGRAMS =
TESTS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST =
EXTRA_PROGRAMS =

include base/Makefile.inc
include graph/Makefile.inc
include graph/ops/Makefile.inc
include onnx/Makefile.inc
include codelets/Makefile.inc
include codelets/gpu/Makefile.inc
include codelets/opencl/Makefile.inc
include sched/Makefile.inc
include src/Makefile.inc
include examples/Makefile.inc
include tests/Makefile.inc
include tests/cuda-stand-in/Makefile.inc
include tests/fuzz/Makefile.inc
include bench/Makefile.inc
include install.inc

# For scripts/lint.
print-flags:
	@echo $(DEFS) -I$(abs_builddir) $(AM_CPPFLAGS) $(CUDA_CFLAGS) $(MPI_CFLAGS) $(CPPFLAGS) $(AM_CFLAGS)
.PHONY: print-flags
