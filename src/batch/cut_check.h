/* Checks one choice of the inputs to cut, which the source's `is_cut` flags give: it traces the
 * model at two numbers of rows, and follows the rows through both. src/batch/cuts.c makes the
 * choices. */
#pragma once

#include "src/batch/follow.h"

/* The caller sets the first four fields, and gives `finding` its readings. */
typedef struct cut_check {
    batch_source *source;
    const weft_model *model;
    const weft_options *options;
    const weft_batch_job *job;
    bool tries_one_size; /* the model takes no number of rows but the batch's */
    bool has_branches;   /* some check has met an If that constants decide */
    probe first, second; /* closed between checks, when only their `rows` can be read */
    row_finding finding; /* of the last check */
} cut_check;

/* Checks at a few rows. Fails if the model cannot be traced, and otherwise fills in `finding`. */
weft_error *cut_check_quick(cut_check *check);
/* Checks a choice that has passed again, at the job's own sizes. Fails with any fault it finds. */
weft_error *cut_check_confirm(cut_check *check);
