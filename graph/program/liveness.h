/* The passes that follow from who reads which slot. Until liveness_finish has run, a statement's
 * captures include constants, because a Gradient may name a constant among its xs. */
#pragma once

#include "graph/program/resolver.h"

/* Sets a statement's captures. Those of the statements in its bodies must be set already. */
weft_error *liveness_capture(resolver *resolver, statement *statement);
/* Sorts one block topologically, into the program's arena. Its statements' captures must be set. */
weft_error *liveness_sort(resolver *resolver, block *block);
/* Drops the statements that no output needs, in all blocks. */
weft_error *liveness_prune(resolver *resolver);
/* Records last uses, last reads and loops in all blocks, and drops captured constants. */
weft_error *liveness_finish(resolver *resolver);
