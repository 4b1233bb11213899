# Built on demand, by scripts/bundle.
EXTRA_PROGRAMS += weft-measure
CLEANFILES += weft-measure
weft_measure_LDADD = libcore.la
weft_measure_SOURCES = \
	bench/gpu/measure.c \
	bench/gpu/networks.c
