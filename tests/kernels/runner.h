/* Runs a kernel on a case as the executor would, and watches what it writes. */
#pragma once

#include "codelets/kernel.h"
#include "tests/kernels/cases.h"

/* A kernel that is prepared for one case. */
typedef struct runner {
    kernel_setup setup; /* first, for the `pack` callback to find the rest */
    const kernel *kernel;
    const kernel_case *drawn;
    bool is_packed[MAX_OPERANDS];
    void *packs[MAX_OPERANDS];
    int pack_count;
} runner;

/* Memory with guard bytes on either side. */
typedef struct guarded {
    char *block;
    char *data;
    size_t bytes;
} guarded;

/* One call of a prepared kernel. */
typedef struct trial {
    const runner *runner;
    void *data[MAX_OPERANDS];
    guarded result, scratch;
    weft_error *error;
} trial;

/* Whether the kernel takes this step, on this processor. */
bool kernel_takes(const kernel *kernel, const step *step);
const kernel *reference_for(const step *step);
/* Such as "simd avx2 reduce". */
short_text kernel_text(const kernel *kernel);

/* False if the kernel declines, and then there is nothing to close. */
bool runner_open(runner *runner, const kernel *kernel, const kernel_case *drawn);
void runner_close(runner *runner);

/* If `overwritten` is not 0, the result starts as a copy of that operand and stands in for it. */
void trial_open(trial *trial, const runner *runner, int overwritten);
/* Sets `error`, which is the caller's to free. It makes no checks, so any thread may call it. */
void trial_run(trial *trial);
bool trial_guards_hold(const trial *trial);
void trial_close(trial *trial);

/* One run, whose result is copied to `result`. */
weft_error *run_case(const kernel *kernel, const kernel_case *drawn, void *result);

/* Names the first element that is beyond the tolerance. */
weft_error *case_compare(const kernel_case *drawn, const void *got, const void *wanted);
/* Fails the test with what is needed to find the case again, and frees the error. */
void case_report(const kernel *kernel, const step *step, weft_error *error);
