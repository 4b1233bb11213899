/* The registry's entries for the device kernels, and the functions that those entries name. */
#pragma once

#include "codelets/kernel.h"

extern kernel_list opencl_kernels, cuda_kernels;

/* Each primitive's launch_NAME is in map.c, move.c, rows.c, window.c, product.c, attention.c,
 * fft.c, sparse.c or panel.c. */
#define DECLARE_LAUNCH(ID, name) weft_error *launch_##name(const device_call *call);
PRIMITIVES(DECLARE_LAUNCH)

/* Whether a step's inputs, their strides and its patches fit a launch's parameters. */
bool map_fits(const step *step);
bool piecewise_fits(const step *step);
weft_error *prepare_scatter(const step *step, kernel_setup *setup);
weft_error *prepare_reduction(const step *step, kernel_setup *setup);
weft_error *prepare_prefix(const step *step, kernel_setup *setup);
weft_error *prepare_sort(const step *step, kernel_setup *setup);
weft_error *prepare_product(const step *step, kernel_setup *setup);
weft_error *prepare_attention(const step *step, kernel_setup *setup);
bool fft_fits(const step *step);
weft_error *prepare_fft(const step *step, kernel_setup *setup);
bool panel_fits(const step *step);
weft_error *prepare_panel(const step *step, kernel_setup *setup);
weft_error *launch_panel(const device_call *call); /* for all the panels */
