/* Sets a session's options from text. To add an option, give it a field in sched/machine/options.h
 * and an entry in the table of options.c; and a line in src/cli/common/flags.h, if the command is
 * to have it. */
#pragma once

#include "sched/machine/options.h"

/* Gives options that have no seed one: 0 if they ask for reproducible results, and otherwise a new
 * one, which ranks share. */
weft_error *options_choose_seed(weft_options *options);
/* The kind of device that the first `length` letters name, or the empty set. */
kind_set options_parse_kind(const char *text, size_t length);
