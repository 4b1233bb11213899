/* Checks that the ranks of a session, a batch job or a trainer were given the same work.
 *
 * Every rank makes each of these calls. They fail on all ranks, with a message that names what
 * differs, and do nothing without ranks. Data that all ranks map from one file is not read. */
#pragma once

#include "sched/machine/options.h"
#include "src/io/fingerprint.h"

/* Compares the model with its weights, and the options that decide its results. */
weft_error *agree_on_model(weft_ranks *ranks, const weft_model *model, const weft_options *options);
/* Compares the inputs' names, types, shapes and contents. */
weft_error *agree_on_inputs(weft_ranks *ranks, const weft_binding *inputs, size_t count);
/* Compares a request before its run. A session's first also compares the model and processors. */
weft_error *agree_on_run(weft_session *session, const weft_request *request);
