# Built on demand, by scripts/bundle.
EXTRA_PROGRAMS += weft-measure
CLEANFILES += weft-measure
weft_measure_LDADD = libcore.la
weft_measure_SOURCES = \
	bench/gpu/measure.c \
	bench/gpu/networks.c

# Built on demand, by the benchmarks that use it.
EXTRA_PROGRAMS += weft-dry
CLEANFILES += weft-dry
weft_dry_LDADD = libcore.la
weft_dry_SOURCES = bench/dry.c
