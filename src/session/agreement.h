/* Whether the ranks of a session, or of a batch job, were given the same work.
 *
 * Every rank makes each of these calls. They fail on all, with a message that names what differs,
 * and do nothing without ranks. What is mapped from one and the same file is not read. */
#pragma once

#include "sched/machine/options.h"
#include "src/io/fingerprint.h"

/* The model with its weights, and the options that decide its results. */
weft_error *agree_on_model(weft_ranks *ranks, const weft_model *model, const weft_options *options);
/* Their names, types, shapes and contents. */
weft_error *agree_on_inputs(weft_ranks *ranks, const weft_binding *inputs, size_t count);
/* Before each run. The first of a session also compares the model and the processors. */
weft_error *agree_on_run(weft_session *session, const weft_request *request);
