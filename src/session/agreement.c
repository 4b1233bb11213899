#include "src/session/agreement.h"

#include <stdio.h>

#include "sched/mpi/ranks.h"
#include "src/io/tensor.h"
#include "src/session/session.h"

static weft_error *agree_on_options(weft_ranks *ranks, const weft_options *options)
{
    const struct {
        const char *subject;
        int64_t value;
    } settings[] = {{"the option batch", options->batch},
                    {"the option seed", options->seed},
                    {"the option fast-math", options->fast_math},
                    {"the option rewrites", options->rewrites},
                    {"the option reproducible", options->is_reproducible},
                    {"the option stop-on-nan", options->stop_on_nan},
                    {"the option tf32", options->tf32},
                    {"the option tile", options->tile},
                    {"the option random-grids", options->grid_seed},
                    {"the option backend", options->limits.backend}};
    digest all = {0};
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        all = digest_add(all, &settings[i].value, sizeof(int64_t));
    bool is_same = false;
    TRY(ranks_match(ranks, all, &is_same));
    for (size_t i = 0; i < COUNT_OF(settings) && !is_same; i++)
        TRY(ranks_expect_same(ranks, (digest){(uint64_t)settings[i].value}, settings[i].subject));
    return NULL;
}

weft_error *agree_on_model(weft_ranks *ranks, const weft_model *model, const weft_options *options)
{
    if (!ranks)
        return NULL;
    bool is_same = false;
    TRY(ranks_match(ranks, stamp_of_model(model), &is_same));
    if (!is_same)
        TRY(ranks_expect_same(ranks, fingerprint_of_model(model), "the model"));
    return agree_on_options(ranks, options);
}

static digest digest_of_names(const weft_binding *bindings, size_t count)
{
    digest names = {0};
    for (size_t i = 0; i < count; i++)
        names = digest_join(names, digest_of_text(bindings[i].name ? bindings[i].name : ""));
    return names;
}

/* A malformed input counts as zero here, since the run itself will refuse it. */
static digest digest_of_input(const weft_binding *input, digest (*of)(const weft_tensor *value))
{
    weft_error *error = value_check(&input->tensor);
    digest value = error ? (digest){0} : of(&input->tensor);
    weft_error_free(error);
    return digest_join(digest_of_names(input, 1), value);
}

static weft_error *agree_on_input(weft_ranks *ranks, const weft_binding *input)
{
    bool is_same = false;
    TRY(ranks_match(ranks, digest_of_input(input, stamp_of_value), &is_same));
    if (is_same)
        return NULL;
    char subject[256];
    (void)snprintf(subject, sizeof subject, "input '%.200s'", input->name ? input->name : "");
    return ranks_expect_same(ranks, digest_of_input(input, fingerprint_of_value), subject);
}

static digest stamp_of_inputs(const weft_binding *inputs, size_t count)
{
    digest all = {0};
    for (size_t i = 0; i < count; i++)
        all = digest_join(all, digest_of_input(&inputs[i], stamp_of_value));
    return all;
}

static weft_error *agree_on_each_input(weft_ranks *ranks, const weft_binding *inputs, size_t count)
{
    TRY(ranks_expect_same(ranks, digest_of_names(inputs, count), "the list of inputs"));
    for (size_t i = 0; i < count; i++)
        TRY(agree_on_input(ranks, &inputs[i]));
    return NULL;
}

weft_error *agree_on_inputs(weft_ranks *ranks, const weft_binding *inputs, size_t count)
{
    if (!ranks)
        return NULL;
    bool is_same = false;
    TRY(ranks_match(ranks, stamp_of_inputs(inputs, count), &is_same));
    return is_same ? NULL : agree_on_each_input(ranks, inputs, count);
}

/* OpenBLAS and oneDNN choose their kernels by the processor's maker and its vectors, and round
 * accordingly. Ranks repeat small steps, and must get the same bits for them. */
static weft_error *agree_on_processor(weft_ranks *ranks, const weft_options *options)
{
    digest kind = {vector_level_detect()};
#ifdef __x86_64__
    kind.low = 2 * kind.low + (__builtin_cpu_is("amd") != 0);
#endif
    bool is_same = false;
    TRY(ranks_match(ranks, kind, &is_same));
    return is_same || options->limits.backend <= BACKEND_SIMD
               ? NULL
               : error_new(WEFT_UNSUPPORTED,
                           "the ranks have different kinds of processor, on which libraries round "
                           "differently: use one kind, or weft's own kernels with --backend simd");
}

weft_error *agree_on_run(weft_session *session, const weft_request *request)
{
    const weft_options *options = &session->pool.options;
    weft_ranks *ranks = options->ranks;
    if (!ranks)
        return NULL;
    if (!session->is_agreed) {
        TRY(agree_on_model(ranks, session->program->model, options));
        TRY(agree_on_processor(ranks, options));
    }
    session->is_agreed = true;
    if (options->has_compared_inputs)
        return NULL;
    digest outputs = digest_of_names(request->outputs, request->output_count);
    digest inputs = stamp_of_inputs(request->inputs, request->input_count);
    /* Ranks that hold several sessions might be running different ones, which this tells apart. */
    digest seed = {(uint64_t)options->seed, session->program->slot_count};
    bool is_same = false;
    TRY(ranks_match(ranks, digest_join(digest_join(inputs, outputs), seed), &is_same));
    if (is_same)
        return NULL;
    TRY(ranks_expect_same(ranks, seed, "the session"));
    TRY(ranks_expect_same(ranks, outputs, "the list of outputs"));
    return agree_on_each_input(ranks, request->inputs, request->input_count);
}
