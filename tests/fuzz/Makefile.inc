weft_tests_SOURCES += \
	tests/fuzz/checkpoint.c \
	tests/fuzz/seeds.c \
	tests/fuzz/targets.c

# Built on demand, by scripts/fuzz.
EXTRA_PROGRAMS += weft-fuzz
CLEANFILES += weft-fuzz
weft_fuzz_LDADD = libcore.la
weft_fuzz_LDFLAGS = -fsanitize=fuzzer
weft_fuzz_SOURCES = \
	tests/fuzz/checkpoint.c \
	tests/fuzz/main.c \
	tests/fuzz/mutate.c \
	tests/fuzz/targets.c
