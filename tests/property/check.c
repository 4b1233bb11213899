#include "tests/property/check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/property/instance.h"
#include "tests/property/model.h"
#include "tests/support/harness.h"

enum { QUICK_SHARE = 6, VARIANT_ATTEMPTS = 12 };

static const char *const option_names[] = {"workers",  "tile",    "backend", "isa",
                                           "rewrites", "devices", "prefer",  "random-grids"};

typedef struct choices {
    const char *values[COUNT_OF(option_names)]; /* NULL leaves an option unset */
} choices;

/* Setting the tile size forces tasks on any tensor. Larger tensors get larger tiles, to bound the
 * number of tasks. */
static choices draw_options(const trial *t, const char *devices)
{
    static const char *const tiles[] = {"1", "2", "3", "7", "16", "50"};
    static const char *const backends[] = {"reference", "simd", "blas", "onednn", NULL, NULL};
    static const char *const levels[] = {"baseline", "avx2", "avx512", NULL};
    static const int64_t largest_counts[] = {60, 250, 800, 8000, 40000};
    uint64_t seed = ~t->script.seed, tile = mix(seed, 0) % 4;
    while (tile < COUNT_OF(largest_counts) && t->largest_count > largest_counts[tile])
        tile++;
    bool tiled = mix(seed, 1) % 4 < (t->large ? 1 : 3);
    devices = devices ? devices : test_devices();
    /* Beside the CPU, a device would seldom get tasks as small as these. So half of the trials
     * prefer it, and most of the others draw each tile's place. */
    static const char *const grid_seeds[] = {"1", "2", "3", "4", "5", "6", NULL};
    const char *beside =
        strncmp(devices, "cpu,", strlen("cpu,")) == 0 ? devices + strlen("cpu,") : NULL;
    bool prefers = beside && !strchr(beside, ',') && mix(seed, 5) % 2;
    return (choices){{"4", tiled ? tiles[tile] : NULL, backends[mix(seed, 2) % COUNT_OF(backends)],
                      levels[mix(seed, 3) % COUNT_OF(levels)], mix(seed, 4) % 3 ? "on" : "off",
                      devices, prefers ? beside : NULL,
                      beside && !prefers ? grid_seeds[mix(seed, 6) % COUNT_OF(grid_seeds)] : NULL}};
}

static weft_error *open_session(const weft_model *model, const choices *chosen,
                                weft_session **session)
{
    weft_options *options = NULL;
    weft_error *error = weft_options_create(&options);
    for (size_t i = 0; !error && i < COUNT_OF(option_names); i++)
        if (chosen->values[i])
            error = weft_options_set(options, option_names[i], chosen->values[i]);
    if (!error)
        error = weft_session_create(model, options, session);
    weft_options_free(options);
    return error;
}

/* The model, and the derivative that is asked of it. */
static const char *question_of(instance *made)
{
    text out = {&made->trial};
    print_model(&out, &made->trial);
    if (made->of)
        say(&out, "    gradient of %s, cotangent %s\n", made->of->name,
            made->cotangent ? made->cotangent->name : "ones");
    if (made->inner)
        say(&out, "    then of %s_grad, cotangent %s\n", made->inner->name,
            made->inner_cotangent->name);
    return out.letters;
}

static const char *feeds_of(instance *made)
{
    text out = {&made->trial};
    print_feeds(&out, &made->trial);
    return out.letters ? out.letters : "";
}

/* Finds, by changing one draw, an instance with the same model as `made` but other shapes, axes,
 * bounds or counts fed to it, which a cached plan must not serve. NULL when none turns up. */
static instance *find_variant(instance *made)
{
    script changed = made->trial.script;
    for (uint64_t attempt = 0; !made->trial.large && attempt < VARIANT_ATTEMPTS; attempt++) {
        changed.changed_draw = 1 + mix(~changed.seed, 100 + attempt) % made->trial.position.draws;
        instance *other = instance_make(made->property, changed);
        if (other->trial.largest_count <= 4 * made->trial.largest_count + 60 &&
            strcmp(question_of(made), question_of(other)) == 0 &&
            strcmp(feeds_of(made), feeds_of(other)) != 0)
            return other;
        instance_free(other);
    }
    return NULL;
}

static verdict verdict_of(weft_error *error)
{
    verdict v = {DIFFERS};
    (void)snprintf(v.why, sizeof v.why, "%s", weft_error_text(error));
    weft_error_free(error);
    return v;
}

/* What an output must look like: the trial's own, or `of` followed by the gradients. */
static const array *form_of(const instance *made, size_t index)
{
    if (!made->of)
        return made->trial.top.outputs.items[index];
    if (index == 0)
        return made->inner ? made->inner : made->of;
    return made->variables.items[index - 1];
}

static bool is_intact(trial *t, const array *x, const weft_tensor *fed)
{
    return memcmp(fed->data, tensor_of(t, x).data, shape_bytes(&x->shape, x->dtype)) == 0;
}

/* With `own_buffers` weft writes into memory that holds rubbish; otherwise it allocates. */
static verdict run(instance *made, const weft_model *model, weft_session *session, bool own_buffers)
{
    trial *t = &made->trial;
    group fed = {0};
    size_t output_count = weft_model_output_count(model);
    weft_binding *inputs = trial_alloc(t, (size_t)t->top.inputs.count + 1, sizeof *inputs);
    weft_binding *outputs = trial_alloc(t, output_count + 1, sizeof *outputs);
    for (int i = 0; i < t->top.inputs.count; i++) {
        array *x = t->top.inputs.items[i];
        if (x->fed) {
            inputs[fed.count] = (weft_binding){x->name, tensor_of(t, x)};
            add(&fed, x);
        }
    }
    for (size_t i = 0; i < output_count; i++) {
        const array *form = form_of(made, i);
        size_t bytes = shape_bytes(&form->shape, form->dtype);
        outputs[i].name = weft_model_output(model, i)->name;
        if (own_buffers)
            outputs[i].tensor = (weft_tensor){form->dtype, form->shape,
                                              memset(trial_alloc(t, bytes + 8, 1), 0x7b, bytes)};
    }
    weft_error *error = weft_session_run(session, inputs, (size_t)fed.count, outputs, output_count);
    if (error)
        return verdict_of(error);
    verdict v = instance_judge(made, outputs);
    for (size_t i = 0; !own_buffers && i < output_count; i++)
        weft_tensor_free(&outputs[i].tensor);
    for (int i = 0; i < fed.count; i++)
        if (!is_intact(t, fed.items[i], &inputs[i].tensor))
            v = (verdict){DIFFERS, "the run wrote to an input"};
    return v;
}

static void print_trial(instance *made, const choices *chosen, uint64_t seed)
{
    static const char *const suites[] = {"values", "gradients", "hessians"};
    printf("\n  WEFT_TEST_SEED=%" PRIu64 " weft-tests %s.%s\n   ", seed,
           made->property->devices ? "devices" : suites[made->trial.script.order], test_name());
    for (size_t i = 0; i < COUNT_OF(option_names); i++)
        if (chosen->values[i])
            printf(" --%s %s", option_names[i], chosen->values[i]);
    printf("\n%s%s", question_of(made), feeds_of(made));
}

static uint64_t seed_for_test(uint64_t seed)
{
    for (const char *letter = test_name(); *letter; letter++)
        seed = mix(seed, (unsigned char)*letter);
    return seed;
}

/* One session runs the trial, then the same with new data, then a variant if there is one. */
static verdict check_trial(const property *property, uint64_t seed)
{
    script base = {mix(seed_for_test(seed), (uint64_t)property->order), property->order};
    instance *made = instance_make(property, base);
    choices chosen = draw_options(&made->trial, property->devices);
    if (getenv("WEFT_TEST_VERBOSE"))
        print_trial(made, &chosen, seed);
    weft_model *model = NULL;
    weft_session *session = NULL;
    weft_error *error = model_of(&made->trial, &model);
    if (!error && property->order > 0)
        error = instance_differentiate(made, model);
    if (!error)
        error = open_session(model, &chosen, &session);
    verdict v = error ? verdict_of(error) : run(made, model, session, false);
    bool resolved = v.outcome == AGREES;
    int runs = 1;
    for (base.data = 1; runs < 3 && v.outcome != DIFFERS; runs++) {
        instance *next = runs == 1 ? instance_make(property, base) : find_variant(made);
        if (!next)
            break;
        instance_free(made);
        made = next;
        v = run(made, model, session, runs == 1);
        resolved |= v.outcome == AGREES;
    }
    if (v.outcome == DIFFERS) {
        print_trial(made, &chosen, seed);
        FAIL("seed %" PRIu64 ", run %d: %s", seed, runs, v.why);
    } else {
        v.outcome = resolved ? AGREES : UNRESOLVED;
    }
    weft_session_free(session);
    weft_model_free(model);
    instance_free(made);
    return v;
}

void check_property(const property *property, int trial_count)
{
    const char *soak = getenv("WEFT_TEST_SOAK");
    int64_t count = test_quick() ? divide_up(trial_count, QUICK_SHARE) : trial_count;
    int64_t unresolved = 0;
    count *= soak ? max_int(strtol(soak, NULL, 10), 1) : 1;
    for (int64_t i = 0; i < count; i++) {
        verdict v = check_trial(property, test_seed() + (uint64_t)i);
        if (v.outcome == DIFFERS)
            return;
        unresolved += v.outcome == UNRESOLVED;
    }
    CU_ASSERT(unresolved <= 1 + count / 8);
}
