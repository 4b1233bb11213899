/* Keeps float16 and bfloat16 in 16 bits, where a plan has accelerators.
 *
 * The graph computes in float32, between casts. Here the cast that widens a half is no step: the
 * float32 node gets a view of the half's own buffer. A step that moves such a view moves halves,
 * one that computes reads them as they are if it can (base/step.h), and a fused map widens them in
 * its program. Likewise a step whose result is only read rounded stores it rounded. */
#pragma once

#include "sched/layout/layout.h"

/* The half that x's only reader rounds it to, or else x's own type. */
weft_dtype halves_target(const layout *layout, const node *x);
/* Whether x is a cast that needs no step, since its input's view can serve as its own. */
bool halves_skip_cast(const layout *layout, const node *x);
/* A view of x in x's own type, which may take a step to make. */
view *halves_widened(layout *layout, const node *x);
/* Sets the layout's `inputs` and `result_dtype`, for the step of the primitive x. */
void halves_choose_operands(layout *layout, const node *x);
