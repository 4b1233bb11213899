/* The instructions of a map that LLVM's IR can say exactly, as lines of text.
 *
 * In a form, $r is the result and $a, $b and $c are the arguments. $R and $T are the vector types
 * of the result and of the last argument, $I is how an intrinsic's name spells $T, and $s is s or u
 * for a signed or an unsigned one. $1 is a real vector of ones. A bool is a byte, and under its
 * name with ".m" it is also a mask, of type $M. */
#pragma once

#include "codelets/cpu/maps/nest.h"

/* NULL if the instruction has none. The form of one that gives a bool may define only the mask. */
const char *instruction_form(const nest *nest, const instruction *instruction,
                             int64_t vector_bytes);
/* The form of AND, OR or XOR on masks, which is right if both bools are 0 or 1; or else NULL. */
const char *mask_form(scalar_id function);
/* Declares the intrinsics that the forms call on $T. */
extern const char form_declarations[];
