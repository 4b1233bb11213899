#include "src/batch/cuts.h"

#include <inttypes.h>
#include <string.h>

#include "src/batch/cut_check.h"

/* What came of a choice. A later outcome is nearer to success, so its error explains more. */
typedef enum outcome { UNTRIED, FAILS_TO_TRACE, LACKS_ROWS, MIXES_ROWS, HOLDS } outcome;

typedef struct cut_search {
    cut_check check;
    outcome best;
    weft_error *refusal; /* the error of the choice with the best outcome */
} cut_search;

/* An input with more or fewer rows than the model's fixed number can only go in as batches. */
static bool must_be_cut(const batch_input *input)
{
    return input_fixed_rows(input) >= 0 && input_given_rows(input) >= 0 &&
           input_given_rows(input) != input_fixed_rows(input);
}

static bool may_be_cut(const cut_search *search, const batch_input *input, int64_t rows)
{
    return input_given_rows(input) == rows &&
           (input_fixed_rows(input) != rows || rows == search->check.source->batch_rows);
}

/* Whether the model gives the two inputs' first axes one name. */
static bool share_an_axis(const batch_input *a, const batch_input *b)
{
    const char *first = a->port->symbols[0], *second = b->port->symbols[0];
    return a == b || (first && second && !strcmp(first, second));
}

/* Checks the current choice, and keeps its error if it is the best so far. Fails only for lack of
 * memory, which no other choice could mend. */
static weft_error *try_current(cut_search *search, outcome *outcome)
{
    weft_error *error = cut_check_quick(&search->check), *fault = search->check.finding.fault;
    *outcome = error                              ? FAILS_TO_TRACE
               : !fault                           ? HOLDS
               : search->check.finding.lacks_rows ? LACKS_ROWS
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

static uint8_t reading_of(const cut_search *search, const batch_input *input)
{
    return search->check.finding.readings[input - search->check.source->inputs];
}

/* Leaves uncut the inputs that every row reads whole. Returns whether that makes a new choice. */
static bool uncut_those_read_whole(cut_search *search)
{
    bool has_changed = false, has_some = false;
    EACH_INPUT (input, search->check.source) {
        bool is_whole = reading_of(search, input) == READ_WHOLE && !must_be_cut(input);
        has_changed |= is_whole;
        input->is_cut &= !is_whole;
        has_some |= input->is_cut;
    }
    return has_changed && has_some;
}

/* Tries cutting inputs that have this many rows. With a NULL `axis` it cuts them all. Otherwise it
 * cuts those that share that input's first axis, or if `shares` is false those that do not. */
static weft_error *try_choice(cut_search *search, int64_t rows, const batch_input *axis,
                              bool shares)
{
    size_t chosen = 0, left = 0;
    EACH_INPUT (input, search->check.source) {
        bool is_chosen = !axis || share_an_axis(input, axis) == shares || must_be_cut(input);
        input->is_cut = may_be_cut(search, input, rows) && is_chosen;
        chosen += input->is_cut;
        left += may_be_cut(search, input, rows) && !is_chosen;
    }
    if (!chosen || (axis && !left))
        return NULL;
    outcome outcome = UNTRIED;
    do
        TRY(try_current(search, &outcome));
    while (outcome != HOLDS && uncut_those_read_whole(search));
    return NULL;
}

static bool is_first_on_its_axis(const cut_search *search, const batch_input *input)
{
    const batch_input *first = search->check.source->inputs;
    while (!share_an_axis(first, input))
        first++;
    return first == input;
}

static weft_error *try_length(cut_search *search, int64_t rows)
{
    TRY(try_choice(search, rows, NULL, true));
    EACH_INPUT (input, search->check.source) {
        bool is_new = may_be_cut(search, input, rows) && is_first_on_its_axis(search, input);
        for (int shares = 1; shares >= 0 && is_new && search->best != HOLDS; shares--)
            TRY(try_choice(search, rows, input, shares));
    }
    return NULL;
}

static bool is_first_of_its_length(const cut_search *search, const batch_input *input)
{
    int64_t rows = input_given_rows(input);
    for (const batch_input *earlier = search->check.source->inputs; earlier < input; earlier++)
        if (may_be_cut(search, earlier, rows))
            return false;
    return rows >= 0 && may_be_cut(search, input, rows);
}

/* An input that fits its fixed shape as it is comes last, since it makes just one batch. */
static weft_error *try_lengths(cut_search *search)
{
    EACH_INPUT (input, search->check.source)
        if (must_be_cut(input))
            return try_length(search, input_given_rows(input));
    for (int is_fixed = 0; is_fixed <= 1; is_fixed++)
        EACH_INPUT (input, search->check.source)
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
static weft_error *keep_other_axes_whole(cut_search *search)
{
    const batch_input *leader = NULL;
    EACH_INPUT (input, search->check.source)
        if (!leader && (reading_of(search, input) || must_be_cut(input)))
            leader = input;
    EACH_INPUT (axis, search->check.source) {
        leader = leader || !axis->is_cut ? leader : axis;
        if (!axis->is_cut || share_an_axis(axis, leader) || must_be_cut(axis))
            continue;
        int64_t rows = input_given_rows(axis);
        EACH_INPUT (input, search->check.source)
            input->is_cut &= !share_an_axis(input, axis) || must_be_cut(input);
        outcome outcome = UNTRIED;
        TRY(try_current(search, &outcome));
        bool works_whole = outcome == HOLDS && !search->check.finding.is_partial;
        if (works_whole && search->check.finding.has_scalars &&
            !(has_named_axis(axis) && has_named_axis(leader)))
            return error_new(
                WEFT_INVALID,
                "nothing shows whether input '%s' has the rows of '%s', since the model "
                "also runs with all of it: name the inputs to cut, with --cut",
                axis->port->name, leader->port->name);
        if (works_whole)
            continue;
        EACH_INPUT (input, search->check.source)
            input->is_cut |= share_an_axis(input, axis) && may_be_cut(search, input, rows);
    }
    return NULL;
}

static weft_error *find_cuts(cut_search *search)
{
    TRY(try_lengths(search));
    if (search->best == FAILS_TO_TRACE) {
        weft_error_free(search->refusal);
        search->refusal = NULL;
        search->best = UNTRIED;
        search->check.tries_one_size = true;
        TRY(try_lengths(search));
    }
    if (search->best == UNTRIED)
        return error_new(WEFT_INVALID, "no input has a first axis that can be cut into batches");
    bool is_unsure = search->check.finding.has_scalars || search->check.first.rows == 1;
    return search->best == HOLDS && is_unsure ? keep_other_axes_whole(search) : NULL;
}

/* Fails on the faults that the shapes alone show, before anything is traced. */
static weft_error *check_rows(const cut_search *search, const batch_input *input)
{
    int64_t rows = input_given_rows(input), fixed = input_fixed_rows(input);
    int64_t batch = search->check.source->batch_rows;
    if (must_be_cut(input) && fixed != batch)
        return error_new(WEFT_INVALID,
                         "the model takes batches of exactly %" PRId64 " rows, not %" PRId64, fixed,
                         batch);
    if (must_be_cut(input) && !rows)
        return error_new(WEFT_INVALID, "it has no rows, and the model takes no empty batch");
    for (const batch_input *other = search->check.source->inputs; other < input && rows >= 0;
         other++) {
        int64_t expected = input_given_rows(other);
        bool are_tied = share_an_axis(input, other) || (must_be_cut(input) && must_be_cut(other));
        if (are_tied && expected >= 0 && expected != rows)
            return error_new(WEFT_INVALID, "expected %" PRId64 " rows, as '%s' has, got %" PRId64,
                             expected, other->port->name, rows);
    }
    return NULL;
}

/* Cuts the inputs that the option "cut" names, without following the rows. */
static weft_error *cut_named(cut_search *search, const char *names)
{
    const batch_input *leader = NULL;
    EACH_INPUT (input, search->check.source)
        input->is_cut = false;
    for (const char *name = names, *last = strchr(names, '\0'); name <= last;
         name += strcspn(name, ",") + 1) {
        int length = (int)strcspn(name, ",");
        batch_input *found = NULL;
        EACH_INPUT (input, search->check.source)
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
    source_count_rows(search->check.source);
    return NULL;
}

weft_error *cuts_choose(batch_source *source, const weft_model *model, const weft_options *options,
                        const weft_batch_job *job)
{
    weft_options alone = *options;
    weft_options_spread(&alone, NULL);
    alone.recorder = NULL;
    cut_search search = {{source, model, &alone, job}};
    EACH_INPUT (input, source)
        TRY(error_context(check_rows(&search, input), "input '%s'", input->port->name));
    if (*options->cut)
        return cut_named(&search, options->cut);
    search.check.finding.readings = memory_zeroed(source->count, 1);
    weft_error *error = search.check.finding.readings ? find_cuts(&search) : error_no_memory();
    source_count_rows(source);
    if (!error && !search.refusal)
        error = cut_check_confirm(&search.check);
    memory_free(search.check.finding.readings);
    if (!error)
        return search.refusal;
    weft_error_free(search.refusal);
    return error;
}
