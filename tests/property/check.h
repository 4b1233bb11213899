/* Runs random trials through weft, under random options, and compares with what they expect.
 *
 * Trial i of a test has the run's seed plus i, so WEFT_TEST_SEED makes any trial the first.
 * WEFT_TEST_SOAK=N runs N times as many trials. WEFT_TEST_VERBOSE=1 prints each one before it
 * runs, which names the trial behind a crash or a hang. WEFT_TEST_DEVICES=opencl, or any other
 * value of --devices, runs every trial there. */
#pragma once

#include "tests/property/cases.h"

typedef struct property {
    /* Makes the trial, opset included, and returns its main result. */
    array *(*make)(trial *t, const op_case *test);
    const op_case *test;
    int order;           /* 0 checks values; 1 and 2 check derivatives against finite differences */
    const char *devices; /* NULL for the CPU, or for $WEFT_TEST_DEVICES */
} property;

/* Stops at the first trial that fails. Quick mode runs a fraction of `trial_count`. */
void check_property(const property *property, int trial_count);
