/* codelets/cpu/maps/ has the CPU's kernel for maps and piecewise steps. It makes loop nests of a
 * step (nest.h), and plans (plan.h) and interprets each (interpreter.h). A nest that proves hot
 * (compiler.h) is written as LLVM's IR (ir.h, forms.h) and compiled (llvm.h). Both ways give the
 * same bits.
 *
 * codelets/cpu/loops/level.h lists these functions for each vector level. */
#pragma once

#include "codelets/cpu/simd/loops.h"
#include "codelets/kernel.h"

weft_error *map_prepare(const step *step, kernel_setup *setup, const level_loops *level);
void map_release(void *given);
weft_error *map_run(const kernel_call *call);
