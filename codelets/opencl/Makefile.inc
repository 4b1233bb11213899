if HAVE_OPENCL
libcore_la_SOURCES += codelets/opencl/driver.c
endif

if HAVE_CLBLAST
libcore_la_SOURCES += codelets/opencl/clblast.c
endif
