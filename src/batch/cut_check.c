#include "src/batch/cut_check.h"

#include <inttypes.h>
#include <string.h>

/* The probes have few rows, so that constants are cheap to compute. The numbers are unlikely to be
 * the lengths of other axes. */
enum { PROBE_ROWS = 11, SECOND_ROWS = 5 };
/* The largest constant to compute in a probe at the job's own number of rows. */
enum { MOST_CONSTANT_BYTES = 4 << 20 };

static void follow_both(void *context)
{
    cut_check *check = context;
    follow_rows(&check->first, check->second.rows ? &check->second : NULL, check->job->outputs,
                check->job->output_count, &check->finding);
}

static void open_second(void *context)
{
    cut_check *check = context;
    graph_check(check->first.exporter.graph, probe_open(&check->second, follow_both, check));
}

static weft_error *trace_and_follow(cut_check *check, int64_t second_rows)
{
    bool has_one_size = check->tries_one_size;
    EACH_INPUT (input, check->source)
        has_one_size |= input->is_cut && input_fixed_rows(input) >= 0;
    check->first = check->second = (probe){check->model, check->options, check->source};
    check->first.rows = has_one_size ? check->source->batch_rows : PROBE_ROWS;
    check->second.rows = has_one_size ? 0 : second_rows;
    check->second.most_bytes = second_rows > SECOND_ROWS ? MOST_CONSTANT_BYTES : 0;
    check->finding = (row_finding){memset(check->finding.readings, 0, check->source->count)};
    weft_error *error = probe_open(&check->first, has_one_size ? follow_both : open_second, check);
    check->has_branches |= check->first.branches.count > 0;
    probe_close(&check->second);
    probe_close(&check->first);
    return error;
}

weft_error *cut_check_quick(cut_check *check)
{
    return trace_and_follow(check, SECOND_ROWS);
}

/* A prime is no product of other axes' lengths, so reshapes simplify as in the first probe. */
static int64_t prime_from(int64_t least)
{
    int64_t number = least | 1;
    for (int64_t factor = 3; factor <= number / factor; factor += 2)
        if (number % factor == 0)
            number += 2, factor = 1;
    return number;
}

/* A model may treat many rows otherwise than few, as x[:100] does. So the choice is tried again at
 * the job's own size; or, where that cannot be traced, at the largest that can. */
static weft_error *confirm_at_full_size(cut_check *check)
{
    bool is_partial = check->finding.is_partial;
    for (int64_t rows = check->source->rows; rows > PROBE_ROWS; rows /= 8) {
        weft_error *error = trace_and_follow(check, prime_from(rows));
        if (!error && (is_partial || !check->finding.is_partial))
            return check->finding.fault;
        weft_error_free(error);
        weft_error_free(check->finding.fault);
    }
    return NULL;
}

/* Fails if a batch of this many rows takes a branch that the usual probe does not. The rows are not
 * followed here: with a single row so much simplifies that the graphs cannot be compared. */
static weft_error *compare_branches(const probe *usual, int64_t rows)
{
    probe batch = {usual->model, usual->options, usual->source, rows};
    weft_error *failure = probe_open(&batch, NULL, NULL);
    const weft_node *culprit = failure ? NULL : probe_other_branch(&batch, usual);
    weft_error_free(failure);
    probe_close(&batch);
    if (!culprit)
        return NULL;
    return model_node_context(
        error_new(WEFT_INVALID,
                  "it takes another branch where the number of rows is %" PRId64
                  ", so batches would change the outputs",
                  rows),
        culprit);
}

static weft_error *confirm_branches(const cut_check *check)
{
    const batch_source *source = check->source;
    int64_t rest = source->rows % source->batch_rows;
    probe usual = {check->model, check->options, source, PROBE_ROWS};
    weft_error *failure = probe_open(&usual, NULL, NULL);
    weft_error *error = failure ? NULL : compare_branches(&usual, source->batch_rows);
    if (!failure && !error && rest)
        error = compare_branches(&usual, rest);
    weft_error_free(failure);
    probe_close(&usual);
    return error;
}

weft_error *cut_check_confirm(cut_check *check)
{
    if (!check->second.rows || check->source->rows <= check->source->batch_rows)
        return NULL;
    TRY(confirm_at_full_size(check));
    return check->has_branches ? confirm_branches(check) : NULL;
}
