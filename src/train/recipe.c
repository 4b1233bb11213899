#include "src/train/recipe.h"

#include <errno.h>
#include <fnmatch.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sched/machine/machine.h"
#include "sched/mpi/ranks.h"

/* The optimisers' defaults are PyTorch's. */
static const weft_recipe defaults = {.loss = "cross-entropy",
                                     .ignored_label = NO_LABEL,
                                     .optimizer = OPTIMIZER_ADAMW,
                                     .rate = 1e-3,
                                     .beta1 = 0.9,
                                     .beta2 = 0.999,
                                     .epsilon = 1e-8,
                                     .weight_decay = NAN,
                                     .accumulate = 1,
                                     .seed = NO_SEED,
                                     .shuffle = true};

static const char *const optimizers[] = {"sgd", "adamw", NULL};
static const char *const schedules[] = {"constant", "cosine", "linear", NULL};
static const char *const switches[] = {"off", "on", NULL};

typedef struct setting setting;

/* What sets a field from text, or fails with `refusal`. */
typedef weft_error *setter(const setting *setting, arena *arena, void *field, const char *text);

struct setting {
    const char *name;
    size_t offset;
    setter *set;
    const char *expected;
    double least, below;
    const char *const *choices;
};

static weft_error *refusal(const setting *setting, const char *text)
{
    return error_new(WEFT_INVALID, "%s: expected %s, got '%s'", setting->name, setting->expected,
                     text);
}

static weft_error *set_real(const setting *setting, arena *arena, void *field, const char *text)
{
    (void)arena;
    /* The host program's locale may have another decimal point. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return error_no_memory();
    char *end = NULL;
    double value = strtod_l(text, &end, plain);
    freelocale(plain);
    if (*end || !(value >= setting->least && value < setting->below))
        return refusal(setting, text);
    *(double *)field = value;
    return NULL;
}

static weft_error *set_whole(const setting *setting, arena *arena, void *field, const char *text)
{
    (void)arena;
    char *end = NULL;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (*end || errno || (double)value < setting->least || (double)value >= setting->below)
        return refusal(setting, text);
    *(int64_t *)field = value;
    return NULL;
}

static weft_error *set_choice(const setting *setting, arena *arena, void *field, const char *text)
{
    (void)arena;
    for (int i = 0; setting->choices[i]; i++)
        if (!strcmp(setting->choices[i], text)) {
            *(int *)field = i;
            return NULL;
        }
    return refusal(setting, text);
}

static weft_error *set_text(const setting *setting, arena *arena, void *field, const char *text)
{
    (void)setting;
    const char *copy = arena_string(arena, text);
    if (!copy)
        return error_no_memory();
    *(const char **)field = copy;
    return NULL;
}

static weft_error *add_pattern(const setting *setting, arena *arena, void *field, const char *text)
{
    const pattern **first = field;
    pattern *added = arena_copy(arena, &(pattern){*first}, sizeof *added);
    if (!added)
        return error_no_memory();
    TRY(set_text(setting, arena, (void *)&added->text, text));
    *first = added;
    return NULL;
}

#define FIELD(name) offsetof(weft_recipe, name)
#define AMOUNT set_real, "a number of 0 or more", 0, INFINITY
#define FRACTION set_real, "a number of 0 or more, below 1", 0, 1
#define COUNT_FROM(least) set_whole, "a whole number from " #least ", below 2^31", least, 0x1p31

static const setting settings[] = {
    {"loss", FIELD(loss), set_text, "cross-entropy, mse or an output's name"},
    {"prediction", FIELD(prediction), set_text, "an output's name"},
    {"ignore-label", FIELD(ignored_label), set_whole, "a whole number", -0x1p62, 0x1p62},
    {"optimizer", FIELD(optimizer), set_choice, "sgd or adamw", .choices = optimizers},
    {"lr", FIELD(rate), AMOUNT},
    {"momentum", FIELD(momentum), FRACTION},
    {"beta1", FIELD(beta1), FRACTION},
    {"beta2", FIELD(beta2), FRACTION},
    {"epsilon", FIELD(epsilon), set_real, "a number above 0", 1e-30, INFINITY},
    {"weight-decay", FIELD(weight_decay), AMOUNT},
    {"clip", FIELD(clip), AMOUNT},
    {"schedule", FIELD(schedule), set_choice, "constant, cosine or linear", .choices = schedules},
    {"warmup", FIELD(warmup), COUNT_FROM(0)},
    {"batch", FIELD(batch), COUNT_FROM(1)},
    {"accumulate", FIELD(accumulate), COUNT_FROM(1)},
    {"epochs", FIELD(epochs), COUNT_FROM(1)},
    {"steps", FIELD(steps), COUNT_FROM(1)},
    {"seed", FIELD(seed), set_whole, "a whole number from 0", 0, INFINITY},
    {"shuffle", FIELD(shuffle), set_choice, "on or off", .choices = switches},
    {"as-is", FIELD(as_is), set_choice, "on or off", .choices = switches},
    {"resume-anyway", FIELD(resumes_anyway), set_choice, "on or off", .choices = switches},
    {"train", FIELD(train), add_pattern, "a pattern"},
    {"freeze", FIELD(freeze), add_pattern, "a pattern"},
};

weft_error *weft_recipe_create(weft_recipe **recipe)
{
    *recipe = memory_zeroed(1, sizeof **recipe);
    if (!*recipe)
        return error_no_memory();
    **recipe = defaults;
    return NULL;
}

weft_error *weft_recipe_set(weft_recipe *recipe, const char *name, const char *value)
{
    if (!recipe || !name || !value)
        return error_new(WEFT_INVALID, "a setting needs a recipe, a name and a value");
    for (const setting *row = settings; row < settings + COUNT_OF(settings); row++)
        if (!strcmp(row->name, name))
            return *value ? row->set(row, &recipe->arena, (char *)recipe + row->offset, value)
                          : refusal(row, value);
    return error_new(WEFT_INVALID, "a recipe has no setting '%s'", name);
}

void weft_recipe_free(weft_recipe *recipe)
{
    if (recipe)
        arena_free(&recipe->arena);
    memory_free(recipe);
}

static weft_error *copy_patterns(arena *arena, const pattern **list)
{
    const pattern *next = *list;
    for (*list = NULL; next; next = next->next)
        TRY(add_pattern(NULL, arena, (void *)list, next->text));
    return NULL;
}

weft_error *recipe_copy(const weft_recipe *recipe, weft_recipe *copy)
{
    *copy = recipe ? *recipe : defaults;
    copy->arena = (arena){0};
    TRY(set_text(NULL, &copy->arena, (void *)&copy->loss, copy->loss));
    if (copy->prediction)
        TRY(set_text(NULL, &copy->arena, (void *)&copy->prediction, copy->prediction));
    TRY(copy_patterns(&copy->arena, &copy->train));
    return copy_patterns(&copy->arena, &copy->freeze);
}

loss_kind recipe_loss(const weft_recipe *recipe)
{
    return !strcmp(recipe->loss, "cross-entropy") ? LOSS_CROSS_ENTROPY
           : !strcmp(recipe->loss, "mse")         ? LOSS_MSE
                                                  : LOSS_OWN;
}

const char *recipe_optimizer_name(const weft_recipe *recipe)
{
    return optimizers[recipe->optimizer];
}

double recipe_weight_decay(const weft_recipe *recipe)
{
    if (!isnan(recipe->weight_decay))
        return recipe->weight_decay;
    return recipe->optimizer == OPTIMIZER_ADAMW ? 0.01 : 0;
}

int recipe_moment_count(const weft_recipe *recipe)
{
    return recipe->optimizer == OPTIMIZER_ADAMW ? 2 : recipe->momentum > 0;
}

double recipe_rate(const weft_recipe *recipe, int64_t step, int64_t steps)
{
    if (step < recipe->warmup)
        return recipe->rate * (double)(step + 1) / (double)recipe->warmup;
    double done = (double)(step - recipe->warmup) / (double)(steps - recipe->warmup);
    return recipe->rate * (recipe->schedule == SCHEDULE_COSINE   ? (1 + cos(M_PI * done)) / 2
                           : recipe->schedule == SCHEDULE_LINEAR ? 1 - done
                                                                 : 1);
}

/* A name may hold what a pattern reads specially, so it always matches itself. */
bool pattern_matches(const pattern *pattern, const char *name)
{
    return !strcmp(pattern->text, name) || !fnmatch(pattern->text, name, 0);
}

static bool any_matches(const pattern *list, const char *name, const char *alias)
{
    for (; list; list = list->next)
        if (pattern_matches(list, name) || pattern_matches(list, alias))
            return true;
    return false;
}

bool recipe_selects(const weft_recipe *recipe, const char *name, const char *alias)
{
    return (!recipe->train || any_matches(recipe->train, name, alias)) &&
           !any_matches(recipe->freeze, name, alias);
}

static digest digest_of_setting(const weft_recipe *recipe, const setting *setting)
{
    const void *field = (const char *)recipe + setting->offset;
    if (setting->set == set_text) {
        const char *text = *(const char *const *)field;
        return digest_of_text(text ? text : "");
    }
    if (setting->set != add_pattern)
        return digest_of(field, setting->set == set_choice ? sizeof(int) : sizeof(int64_t));
    digest all = {0};
    for (const pattern *list = *(const pattern *const *)field; list; list = list->next)
        all = digest_join(all, digest_of_text(list->text));
    return all;
}

weft_error *recipe_compare(const weft_recipe *recipe, weft_ranks *ranks)
{
    for (const setting *row = settings; ranks && row < settings + COUNT_OF(settings); row++) {
        short_text subject;
        (void)snprintf(subject.text, sizeof subject.text, "--%s", row->name);
        TRY(ranks_expect_same(ranks, digest_of_setting(recipe, row), subject.text));
    }
    return NULL;
}
