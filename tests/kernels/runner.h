/* Runs a kernel on a case as the executor would, and watches what it writes. */
#pragma once

#include "codelets/kernel.h"
#include "tests/kernels/cases.h"

/* Memory with guard bytes on either side. */
typedef struct guarded {
    char *block;
    char *data;
    size_t bytes;
} guarded;

/* A kernel that is prepared for one case. */
typedef struct kernel_runner {
    kernel_setup setup; /* first, for the `pack` callback to find the rest */
    const kernel *kernel;
    const kernel_case *drawn;
    bool is_packed[MAX_OPERANDS];
    guarded packs[MAX_OPERANDS];
    int pack_count;
} kernel_runner;

/* One call of a prepared kernel. */
typedef struct guarded_call {
    const kernel_runner *runner;
    void *data[MAX_OPERANDS];
    guarded result, scratch;
    weft_error *error;
} guarded_call;

/* Whether the kernel takes this step, on this processor. */
bool kernel_takes(const kernel *kernel, const step *step);
const kernel *reference_for(const step *step);
/* A kernel's name, such as "simd avx2 reduce". */
short_text kernel_text(const kernel *kernel);

/* False if the kernel declines, and then there is nothing to close. */
bool runner_open(kernel_runner *runner, const kernel *kernel, const kernel_case *drawn);
void runner_close(kernel_runner *runner);

/* If `overwritten` is not 0, the result starts as a copy of that operand and stands in for it. */
void guarded_call_open(guarded_call *call, const kernel_runner *runner, int overwritten);
/* Sets `error`, which is the caller's to free. It makes no checks, so any thread may call it. */
void guarded_call_run(guarded_call *call);
/* Opens THREAD_COUNT calls, and runs them all at once, each `repeats` times on its own thread. */
enum { THREAD_COUNT = 4 };
void guarded_calls_run_together(guarded_call *calls, const kernel_runner *runner, int repeats);
bool guarded_call_is_intact(const guarded_call *call);
void guarded_call_close(guarded_call *call);

/* Runs a kernel once. Its result is copied to `result`. */
weft_error *run_case(const kernel *kernel, const kernel_case *drawn, void *result);

/* Names the first element that is beyond the tolerance. */
weft_error *case_compare(const kernel_case *drawn, const void *got, const void *wanted);
/* Fails the test with what is needed to find the case again, and frees the error. */
void case_report(const kernel *kernel, const step *step, weft_error *error);
