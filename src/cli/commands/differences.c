#include "src/cli/commands/differences.h"

#include <float.h>
#include <math.h>

#include "src/cli/terminal/timing.h"

enum {
    EVERY_ELEMENT_UP_TO = 64,
    SAMPLED_ELEMENTS = 8,
    DIRECTIONS = 4,
    RUNGS = 16, /* steps, each a quarter of the one before */
    NOISE_SAMPLES = 9
};

static const double longest_step = 0.08;
/* An element is not held to a relative error when it is below this part of the typical one. */
static const double negligible = 0.01;

typedef struct precision {
    double epsilon;
    int first_rung; /* near the cube root of epsilon, where rounding and curvature balance */
} precision;

static const precision single_precision = {FLT_EPSILON, 2};
static const precision double_precision = {DBL_EPSILON, 7};

typedef struct experiment {
    const objective *objective;
    weft_tensor *x;
    weft_tensor original;
    const weft_tensor *gradient;
    precision precision;
    double tolerance;
    double typical_x, typical_slope;
    double noise;      /* in the objective's value */
    weft_error *error; /* the first error, after which nothing runs */
} experiment;

/* A line through x: along one element, or with every element going up or down at random. */
typedef struct probe_line {
    int64_t element; /* -1 for all */
    uint64_t seed;
    double unit; /* the distance that a step of 1 stands for */
} probe_line;

/* How much the objective changed, and how much the gradient says that it should have. */
typedef struct change {
    double measured, predicted;
} change;

typedef struct estimate {
    double step, analytic, numeric;
    double bend; /* how far the slope to the right is from that to the left */
} estimate;

/* Well-mixed bits, the same in every run so that a failure repeats. */
static uint64_t scramble(uint64_t seed, int64_t index)
{
    uint64_t bits = (seed << 40) + (uint64_t)index + 1;
    for (int round = 0; round < 3; round++)
        bits = (bits ^ bits >> 29) * UINT64_C(0x9e3779b97f4a7c15);
    return bits >> 11;
}

static double root_mean_square(const weft_tensor *tensor)
{
    double norm = 0;
    int64_t count = weft_tensor_count(tensor);
    for (int64_t i = 0; i < count; i++)
        if (isfinite(weft_tensor_get(tensor, i)))
            norm = hypot(norm, weft_tensor_get(tensor, i));
    return norm / sqrt((double)count);
}

/* Subtracts before it sums, so that elements that did not move add no rounding. */
static double change_of_sum(const objective *objective, const weft_tensor *moved)
{
    int64_t count = weft_tensor_count(objective->value);
    if (weft_tensor_count(moved) != count)
        return NAN;
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        double before = weft_tensor_get(objective->value, i);
        double after = weft_tensor_get(moved, i);
        if (after != before && !(isnan(after) && isnan(before)))
            sum += after - before;
    }
    return sum;
}

/* Runs at the moved x, and returns the objective's change; NaN outside the function's domain. */
static double run_moved(experiment *experiment)
{
    const objective *objective = experiment->objective;
    if (experiment->error)
        return NAN;
    weft_binding output = {objective->of};
    weft_error *error = weft_session_run(objective->session, objective->inputs->items,
                                         objective->inputs->count, &output, 1);
    double measured = error ? NAN : change_of_sum(objective, &output.tensor);
    weft_tensor_free(&output.tensor);
    if (weft_error_code(error) == WEFT_NUMERIC)
        weft_error_free(error);
    else
        experiment->error = error;
    return measured;
}

/* In a random direction each element moves in proportion to itself, and so keeps its sign. */
static double direction_at(const experiment *experiment, const probe_line *probe, int64_t index)
{
    if (probe->element >= 0)
        return 1;
    double value = weft_tensor_get(&experiment->original, index);
    double length = value == 0 ? 1 : value / experiment->typical_x;
    return scramble(probe->seed, index) >> 32 & 1 ? length : -length;
}

/* Moves x along the probe, measures, and moves it back. The prediction uses the rounded move. */
static change move(experiment *experiment, const probe_line *probe, double distance)
{
    weft_tensor *x = experiment->x;
    int64_t begin = probe->element < 0 ? 0 : probe->element;
    int64_t end = probe->element < 0 ? weft_tensor_count(x) : begin + 1;
    change change = {0};
    for (int64_t i = begin; i < end; i++) {
        double from = weft_tensor_get(&experiment->original, i);
        if (!isfinite(from))
            continue;
        weft_tensor_set(x, i, from + distance * direction_at(experiment, probe, i));
        change.predicted +=
            weft_tensor_get(experiment->gradient, i) * (weft_tensor_get(x, i) - from);
    }
    change.measured = run_moved(experiment);
    for (int64_t i = begin; i < end; i++)
        weft_tensor_set(x, i, weft_tensor_get(&experiment->original, i));
    return change;
}

/* Over points this close a smooth function is a line, so second differences show its rounding
 * alone, including any cancellation inside it. Their median ignores a jump. */
static double measure_noise(experiment *experiment)
{
    const objective *objective = experiment->objective;
    probe_line probe = {-1, DIRECTIONS, experiment->typical_x};
    double spacing = probe.unit * sqrt(experiment->precision.epsilon) / 4;
    double samples[NOISE_SAMPLES];
    for (int i = 0; i < NOISE_SAMPLES; i++) {
        change change = move(experiment, &probe, spacing * (i + 1));
        samples[i] = change.measured - change.predicted;
    }
    for (int i = 0; i + 2 < NOISE_SAMPLES; i++) {
        double second = fabs(samples[i] - 2 * samples[i + 1] + samples[i + 2]);
        samples[i] = isfinite(second) ? second : 0;
    }
    double noise = sort_for_median(samples, NOISE_SAMPLES - 2);
    for (int64_t i = 0, count = weft_tensor_count(objective->value); i < count; i++) {
        double term = fabs(weft_tensor_get(objective->value, i));
        if (isfinite(term))
            noise = fmax(noise, term * experiment->precision.epsilon);
    }
    return noise;
}

static estimate estimate_at(experiment *experiment, const probe_line *probe, int rung)
{
    double step = ldexp(probe->unit * longest_step, -2 * rung);
    double size = probe->element < 0 ? probe->unit
                                     : fabs(weft_tensor_get(&experiment->original, probe->element));
    double epsilon = experiment->x->dtype == WEFT_FLOAT32 ? FLT_EPSILON : DBL_EPSILON;
    if (step < 4 * epsilon * size)
        return (estimate){step, NAN, NAN, NAN};
    change up = move(experiment, probe, step);
    change down = move(experiment, probe, -step);
    return (estimate){step, (up.predicted - down.predicted) / (2 * step),
                      (up.measured - down.measured) / (2 * step),
                      fabs(up.measured + down.measured) / step};
}

static probe_finding judge(const experiment *experiment, const probe_line *probe, estimate estimate)
{
    double moved = probe->element < 0 ? (double)weft_tensor_count(experiment->x) : 1;
    double scale = fmax(fmax(fabs(estimate.analytic), fabs(estimate.numeric)),
                        negligible * experiment->typical_slope * sqrt(moved));
    double gap = fabs(estimate.analytic - estimate.numeric);
    double error = gap == 0 ? 0 : gap / scale;
    return (probe_finding){error <= experiment->tolerance ? VERDICT_AGREES : VERDICT_DIFFERS,
                           probe->element, estimate.analytic, estimate.numeric, error};
}

static double drift(const estimate ladder[RUNGS], int rung)
{
    return ladder[rung].numeric - ladder[rung - 1].numeric;
}

/* Whether the step crosses a jump, where the estimate grows exactly as fast as the step shrinks. */
static bool crosses_jump(const experiment *experiment, const estimate ladder[RUNGS], int rung)
{
    return fabs(drift(ladder, rung + 1) / drift(ladder, rung) - 4) < 0.1 &&
           fabs(drift(ladder, rung)) > 100 * experiment->noise / ladder[rung].step;
}

/* Judges at the rung that is closest to both its neighbours, rounding counted in. Among the many
 * kinks of a deep network the error shrinks only as the root of the step, and erratically, so it
 * can be a few times the drift between rungs. */
static probe_finding judge_ladder(const experiment *experiment, const probe_line *probe,
                                  const estimate ladder[RUNGS])
{
    int best = experiment->precision.first_rung;
    double doubt = INFINITY;
    for (int rung = 1; rung + 1 < RUNGS; rung++) {
        double here = 2 * (fabs(drift(ladder, rung)) + fabs(drift(ladder, rung + 1))) +
                      4 * experiment->noise / ladder[rung].step;
        if (here < doubt) {
            doubt = here;
            best = rung;
        }
    }
    probe_finding finding = judge(experiment, probe, ladder[best]);
    double gap = fabs(finding.analytic - finding.numeric);
    bool jump = crosses_jump(experiment, ladder, best);
    if (finding.verdict == VERDICT_AGREES)
        return finding;
    if (!isfinite(gap))
        finding.verdict = VERDICT_NOT_FINITE;
    else if (!jump && isfinite(doubt) && gap <= doubt)
        finding.verdict = VERDICT_IN_NOISE;
    else if (jump || ladder[best].bend >= gap)
        finding.verdict = VERDICT_NOT_SMOOTH;
    return finding;
}

static probe_finding run_probe(experiment *experiment, const probe_line *probe)
{
    estimate ladder[RUNGS] = {0};
    for (int tried = 0; tried < RUNGS; tried++) {
        int first = experiment->precision.first_rung;
        int rung = first + tried < RUNGS ? first + tried : RUNGS - 1 - tried;
        ladder[rung] = estimate_at(experiment, probe, rung);
        probe_finding finding = judge(experiment, probe, ladder[rung]);
        /* A step too short to move the output would confirm any zero. */
        if (finding.verdict == VERDICT_AGREES && (rung <= first || finding.numeric != 0))
            return finding;
    }
    return judge_ladder(experiment, probe, ladder);
}

/* NaN counts as the steepest. */
static int64_t steepest_element(const weft_tensor *gradient)
{
    int64_t steepest = 0;
    for (int64_t i = 0, count = weft_tensor_count(gradient); i < count; i++) {
        double slope = fabs(weft_tensor_get(gradient, i));
        if (isnan(slope) || slope > fabs(weft_tensor_get(gradient, steepest)))
            steepest = i;
    }
    return steepest;
}

/* A large tensor gets its steepest element, some random ones, and then random directions, in which
 * every element takes part. */
static probe_line choose_probe(const experiment *experiment, int index)
{
    int64_t count = weft_tensor_count(experiment->x);
    int64_t element = index;
    if (count > EVERY_ELEMENT_UP_TO) {
        if (index >= SAMPLED_ELEMENTS)
            return (probe_line){-1, (uint64_t)(index - SAMPLED_ELEMENTS), experiment->typical_x};
        element = index ? (int64_t)(scramble(UINT16_MAX, index) % (uint64_t)count)
                        : steepest_element(experiment->gradient);
    }
    double size = fabs(weft_tensor_get(&experiment->original, element));
    return (probe_line){element, 0, fmax(size, experiment->typical_x)};
}

static void run_probes(experiment *experiment, probe_finding *worst, int *probe_count)
{
    int64_t count = weft_tensor_count(experiment->x);
    int wanted = count > EVERY_ELEMENT_UP_TO ? SAMPLED_ELEMENTS + DIRECTIONS : (int)count;
    for (int index = 0; index < wanted && !experiment->error; index++) {
        probe_line probe = choose_probe(experiment, index);
        if (!isfinite(probe.unit))
            continue; /* an infinite element, as in a mask, has no neighbours */
        probe_finding finding = run_probe(experiment, &probe);
        if ((*probe_count)++ == 0 || finding.verdict > worst->verdict ||
            (finding.verdict == worst->verdict && finding.error > worst->error))
            *worst = finding;
    }
}

weft_error *differences_check(const objective *objective, weft_tensor *x,
                              const weft_tensor *gradient, probe_finding *worst, int *probe_count)
{
    *worst = (probe_finding){0};
    *probe_count = 0;
    if (weft_tensor_count(x) == 0)
        return NULL;
    bool single = x->dtype == WEFT_FLOAT32 || objective->value->dtype == WEFT_FLOAT32;
    double typical_x = root_mean_square(x);
    experiment experiment = {
        .objective = objective,
        .x = x,
        .gradient = gradient,
        .precision = single ? single_precision : double_precision,
        .tolerance = single || gradient->dtype == WEFT_FLOAT32 ? 1e-2 : 1e-6,
        .typical_x = typical_x > 0 ? typical_x : 1,
        .typical_slope = root_mean_square(gradient),
    };
    weft_error *error = weft_tensor_convert(x, x->dtype, &experiment.original);
    if (error)
        return error;
    experiment.noise = measure_noise(&experiment);
    run_probes(&experiment, worst, probe_count);
    weft_tensor_free(&experiment.original);
    return experiment.error;
}
