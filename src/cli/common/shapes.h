/* Inputs that have a type and a shape but no data, for the commands that take --shape. */
#pragma once

#include "src/cli/common/bindings.h"

/* Adds each input that the model needs and `inputs` lacks. A free dimension takes its length from
 * --shape, or from a dimension with the same name in another input. */
status shapes_add_inputs(bindings *inputs, const arguments *arguments, const weft_model *model);
