#include "src/batch/cuts.h"

#include <inttypes.h>
#include <string.h>

#include "src/batch/follow.h"

/* Few, so that constants are cheap to compute, and unlike the usual lengths of other axes. */
enum { PROBE_ROWS = 11, TWIN_ROWS = 5 };
/* For a probe at the job's own number of rows. */
enum { MOST_CONSTANT_BYTES = 4 << 20 };

/* A later one is nearer to success, and so has the better explanation. */
typedef enum outcome { UNTRIED, FAILS_TO_TRACE, LACKS_ROWS, MIXES_ROWS, HOLDS } outcome;

typedef struct search {
    batch_source *source;
    const weft_model *model;
    const weft_options *options;
    const weft_batch_job *job;
    bool tries_one_size; /* the model takes no number of rows but the batch's */
    bool has_branches;   /* that constants decide, in any trial */

    probe first, twin;
    finding finding; /* of the last trial */
    outcome best;
    weft_error *refusal; /* the best trial's */
} search;

#define EACH_INPUT(input, search)                                                                  \
    for (batch_input *input = (search)->source->inputs;                                            \
         input < (search)->source->inputs + (search)->source->count; input++)

/* Its file is longer or shorter than the model allows, so the model can only take it in parts. */
static bool must_be_cut(const batch_input *input)
{
    return input_fixed_rows(input) >= 0 && input_given_rows(input) >= 0 &&
           input_given_rows(input) != input_fixed_rows(input);
}

static bool may_be_cut(const search *search, const batch_input *input, int64_t rows)
{
    return input_given_rows(input) == rows &&
           (input_fixed_rows(input) != rows || rows == search->source->batch_rows);
}

/* Whether the model gives their first axes one name. */
static bool share_an_axis(const batch_input *a, const batch_input *b)
{
    const char *first = a->port->symbols[0], *second = b->port->symbols[0];
    return a == b || (first && second && !strcmp(first, second));
}

/* One trial */

static void study_both(void *context)
{
    search *search = context;
    follow_rows(&search->first, search->twin.rows ? &search->twin : NULL, search->job->outputs,
                search->job->output_count, &search->finding);
}

static void open_twin(void *context)
{
    search *search = context;
    graph_check(search->first.exporter.graph, probe_open(&search->twin, study_both, search));
}

static weft_error *trace_and_follow(search *search, int64_t twin_rows)
{
    bool has_one_size = search->tries_one_size;
    EACH_INPUT (input, search)
        has_one_size |= input->is_cut && input_fixed_rows(input) >= 0;
    search->first = search->twin = (probe){search->model, search->options, search->source};
    search->first.rows = has_one_size ? search->source->batch_rows : PROBE_ROWS;
    search->twin.rows = has_one_size ? 0 : twin_rows;
    search->twin.most_bytes = twin_rows > TWIN_ROWS ? MOST_CONSTANT_BYTES : 0;
    search->finding = (finding){memset(search->finding.readings, 0, search->source->count)};
    weft_error *error = probe_open(&search->first, has_one_size ? study_both : open_twin, search);
    search->has_branches |= search->first.branches.count > 0;
    probe_close(&search->twin);
    probe_close(&search->first);
    return error;
}

/* Tries the inputs that are marked. Fails only for what no other choice could mend. */
static weft_error *try_marked(search *search, outcome *outcome)
{
    weft_error *error = trace_and_follow(search, TWIN_ROWS), *fault = search->finding.fault;
    *outcome = error                        ? FAILS_TO_TRACE
               : !fault                     ? HOLDS
               : search->finding.lacks_rows ? LACKS_ROWS
                                            : MIXES_ROWS;
    if (error)
        weft_error_free(fault);
    else
        error = fault;
    if (weft_error_code(error) == WEFT_MEMORY)
        return error;
    if (*outcome > search->best) {
        weft_error *earlier = search->refusal;
        search->refusal = error;
        search->best = *outcome;
        error = earlier;
    }
    weft_error_free(error);
    return NULL;
}

/* The search */

static uint8_t reading_of(const search *search, const batch_input *input)
{
    return search->finding.readings[input - search->source->inputs];
}

/* Unmarks the inputs that every row reads whole. Returns whether that makes a new choice. */
static bool unmark_those_read_whole(search *search)
{
    bool has_changed = false, has_some = false;
    EACH_INPUT (input, search) {
        bool is_whole = reading_of(search, input) == READ_WHOLE && !must_be_cut(input);
        has_changed |= is_whole;
        input->is_cut &= !is_whole;
        has_some |= input->is_cut;
    }
    return has_changed && has_some;
}

/* Tries the inputs with this many rows: all for a NULL `axis`; or else those that share its first
 * axis, or those that do not. */
static weft_error *try_choice(search *search, int64_t rows, const batch_input *axis, bool shares)
{
    size_t marked = 0, left = 0;
    EACH_INPUT (input, search) {
        bool is_chosen = !axis || share_an_axis(input, axis) == shares || must_be_cut(input);
        input->is_cut = may_be_cut(search, input, rows) && is_chosen;
        marked += input->is_cut;
        left += may_be_cut(search, input, rows) && !is_chosen;
    }
    if (!marked || (axis && !left))
        return NULL;
    outcome outcome = UNTRIED;
    do
        TRY(try_marked(search, &outcome));
    while (outcome != HOLDS && unmark_those_read_whole(search));
    return NULL;
}

static bool is_first_on_its_axis(const search *search, const batch_input *input)
{
    const batch_input *first = search->source->inputs;
    while (!share_an_axis(first, input))
        first++;
    return first == input;
}

static weft_error *try_length(search *search, int64_t rows)
{
    TRY(try_choice(search, rows, NULL, true));
    EACH_INPUT (input, search) {
        bool is_new = may_be_cut(search, input, rows) && is_first_on_its_axis(search, input);
        for (int shares = 1; shares >= 0 && is_new && search->best != HOLDS; shares--)
            TRY(try_choice(search, rows, input, shares));
    }
    return NULL;
}

static bool is_first_of_its_length(const search *search, const batch_input *input)
{
    int64_t rows = input_given_rows(input);
    for (const batch_input *earlier = search->source->inputs; earlier < input; earlier++)
        if (may_be_cut(search, earlier, rows))
            return false;
    return rows >= 0 && may_be_cut(search, input, rows);
}

/* An input that fits its fixed shape as it is comes last, since it makes just one batch. */
static weft_error *try_lengths(search *search)
{
    EACH_INPUT (input, search)
        if (must_be_cut(input))
            return try_length(search, input_given_rows(input));
    for (int is_fixed = 0; is_fixed <= 1; is_fixed++)
        EACH_INPUT (input, search)
            if (search->best != HOLDS && (input_fixed_rows(input) >= 0) == is_fixed &&
                is_first_of_its_length(search, input))
                TRY(try_length(search, input_given_rows(input)));
    return NULL;
}

static bool has_named_axis(const batch_input *input)
{
    return input->port->symbols[0] || input_fixed_rows(input) == input_given_rows(input);
}

/* A scalar output may read any input in any way, so it cannot show which lie on the rows' axis; nor
 * can a batch of one row. An input then stays whole if the model has another name for its first
 * axis, and works with all of it. Where an axis has no name, the user must choose. */
static weft_error *spare_other_axes(search *search)
{
    const batch_input *leader = NULL;
    EACH_INPUT (input, search)
        if (!leader && (reading_of(search, input) || must_be_cut(input)))
            leader = input;
    EACH_INPUT (axis, search) {
        leader = leader || !axis->is_cut ? leader : axis;
        if (!axis->is_cut || share_an_axis(axis, leader) || must_be_cut(axis))
            continue;
        int64_t rows = input_given_rows(axis);
        EACH_INPUT (input, search)
            input->is_cut &= !share_an_axis(input, axis) || must_be_cut(input);
        outcome outcome = UNTRIED;
        TRY(try_marked(search, &outcome));
        bool works_whole = outcome == HOLDS && !search->finding.is_partial;
        if (works_whole && search->finding.has_scalars &&
            !(has_named_axis(axis) && has_named_axis(leader)))
            return error_new(
                WEFT_INVALID,
                "nothing shows whether input '%s' has the rows of '%s', since the model "
                "also runs with all of it: name the inputs to cut, with --cut",
                axis->port->name, leader->port->name);
        if (works_whole)
            continue;
        EACH_INPUT (input, search)
            input->is_cut |= share_an_axis(input, axis) && may_be_cut(search, input, rows);
    }
    return NULL;
}

static weft_error *find_cuts(search *search)
{
    TRY(try_lengths(search));
    if (search->best == FAILS_TO_TRACE) {
        weft_error_free(search->refusal);
        search->refusal = NULL;
        search->best = UNTRIED;
        search->tries_one_size = true;
        TRY(try_lengths(search));
    }
    if (search->best == UNTRIED)
        return error_new(WEFT_INVALID, "no input has a first axis that can be cut into batches");
    bool is_unsure = search->finding.has_scalars || search->first.rows == 1;
    return search->best == HOLDS && is_unsure ? spare_other_axes(search) : NULL;
}

/* A prime is no product of other axes' lengths, so reshapes simplify as they do in the first probe.
 */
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
static weft_error *confirm_at_full_size(search *search)
{
    bool is_partial = search->finding.is_partial;
    for (int64_t rows = search->source->rows; rows > PROBE_ROWS; rows /= 8) {
        weft_error *error = trace_and_follow(search, prime_from(rows));
        if (!error && (is_partial || !search->finding.is_partial))
            return search->finding.fault;
        weft_error_free(error);
        weft_error_free(search->finding.fault);
    }
    return NULL;
}

static void study_nothing(void *context)
{
    (void)context;
}

/* A batch of one row cannot serve as a twin, since so much simplifies. But it may take a branch of
 * its own, as may a batch of any other size. */
static weft_error *compare_branches(const probe *usual, int64_t rows)
{
    probe batch = {usual->model, usual->options, usual->source, rows};
    weft_error *failure = probe_open(&batch, study_nothing, NULL);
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

static weft_error *confirm_branches(const search *search)
{
    const batch_source *source = search->source;
    int64_t rest = source->rows % source->batch_rows;
    probe usual = {search->model, search->options, source, PROBE_ROWS};
    weft_error *failure = probe_open(&usual, study_nothing, NULL);
    weft_error *error = failure ? NULL : compare_branches(&usual, source->batch_rows);
    if (!failure && !error && rest)
        error = compare_branches(&usual, rest);
    weft_error_free(failure);
    probe_close(&usual);
    return error;
}

static weft_error *confirm(search *search)
{
    if (!search->twin.rows || search->source->rows <= search->source->batch_rows)
        return NULL;
    TRY(confirm_at_full_size(search));
    return search->has_branches ? confirm_branches(search) : NULL;
}

/* Faults that the shapes show by themselves. */
static weft_error *check_rows(const search *search, const batch_input *input)
{
    int64_t rows = input_given_rows(input), fixed = input_fixed_rows(input);
    int64_t batch = search->source->batch_rows;
    if (must_be_cut(input) && fixed != batch)
        return error_new(WEFT_INVALID,
                         "the model takes batches of exactly %" PRId64 " rows, not %" PRId64, fixed,
                         batch);
    if (must_be_cut(input) && !rows)
        return error_new(WEFT_INVALID, "it has no rows, and the model takes no empty batch");
    for (const batch_input *other = search->source->inputs; other < input && rows >= 0; other++) {
        int64_t expected = input_given_rows(other);
        bool are_tied = share_an_axis(input, other) || (must_be_cut(input) && must_be_cut(other));
        if (are_tied && expected >= 0 && expected != rows)
            return error_new(WEFT_INVALID, "expected %" PRId64 " rows, as '%s' has, got %" PRId64,
                             expected, other->port->name, rows);
    }
    return NULL;
}

/* The user's own choice, which is taken on trust. */
static weft_error *mark_named(search *search, const char *names)
{
    const batch_input *leader = NULL;
    EACH_INPUT (input, search)
        input->is_cut = false;
    for (const char *name = names, *last = strchr(names, '\0'); name <= last;
         name += strcspn(name, ",") + 1) {
        int length = (int)strcspn(name, ",");
        batch_input *found = NULL;
        EACH_INPUT (input, search)
            if (!strncmp(input->port->name, name, (size_t)length) && !input->port->name[length])
                found = input;
        if (!found || input_given_rows(found) < 0)
            return error_new(WEFT_INVALID, "cut: no input that has rows is named '%.*s'", length,
                             name);
        leader = leader ? leader : found;
        if (input_given_rows(found) != input_given_rows(leader))
            return error_new(WEFT_INVALID, "cut: '%s' and '%s' have different numbers of rows",
                             leader->port->name, found->port->name);
        found->is_cut = true;
    }
    source_count_rows(search->source);
    return NULL;
}

weft_error *cuts_choose(batch_source *source, const weft_model *model, const weft_options *options,
                        const weft_batch_job *job)
{
    weft_options alone = *options;
    weft_options_spread(&alone, NULL);
    alone.recorder = NULL;
    search search = {source, model, &alone, job};
    EACH_INPUT (input, &search)
        TRY(error_context(check_rows(&search, input), "input '%s'", input->port->name));
    if (*options->cut)
        return mark_named(&search, options->cut);
    search.finding.readings = memory_zeroed(source->count, 1);
    weft_error *error = search.finding.readings ? find_cuts(&search) : error_no_memory();
    source_count_rows(source);
    if (!error && !search.refusal)
        error = confirm(&search);
    memory_free(search.finding.readings);
    if (!error)
        return search.refusal;
    weft_error_free(search.refusal);
    return error;
}
