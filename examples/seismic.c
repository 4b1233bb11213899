/* Seismic inversion: finds the speed of sound across a square from the waves that are heard at its
 * edges, by gradient descent through the wave equation. Under mpirun the ranks share the grid.
 *
 *   cc seismic.c $(pkg-config --cflags --libs weft) -lm && [mpirun -n 4] ./a.out [SIDE [ROUNDS]] */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft.h>

enum { SHOTS = 4, PROBES = 32, LEAST_SIDE = 32, MOST_SIDE = 4096 };

/* Speeds are in cells for each step of time. */
static const double background = 0.5;

/* NODE(graph, op, output, inputs...) */
#define NODE(graph, op, output, ...)                                                               \
    weft_graph_node(graph, op, WEFT_NAMES(__VA_ARGS__), WEFT_NAMES(output))

typedef struct survey {
    int64_t side, steps;
    int64_t sources[SHOTS][2], probes[PROBES][2];
    double *pulse;           /* [steps, 1] */
    double *recorded[SHOTS]; /* [steps, PROBES] */
} survey;

static void check(weft_error *error)
{
    if (error) {
        (void)fprintf(stderr, "%s\n", weft_error_text(error));
        exit(1);
    }
}

static double *zeros(int64_t count)
{
    double *values = calloc((size_t)count, sizeof *values);
    if (!values) {
        perror("seismic");
        exit(1);
    }
    return values;
}

/* One step of leapfrog, on five points. The pressure is 0 beyond the edges. */
static void add_step(weft_graph *body)
{
    const weft_range before = {0, -2}, middle = {1, -1}, after = {2, INT64_MAX};
    weft_graph_input(body, "u", WEFT_FLOAT64, NULL);
    weft_graph_input(body, "earlier", WEFT_FLOAT64, NULL);
    weft_graph_input(body, "push", WEFT_FLOAT64, "1");
    NODE(body, "Pad", "padded", "u", "border");
    weft_slice(body, "padded", (weft_range[]){before, middle}, 2, "north");
    weft_slice(body, "padded", (weft_range[]){after, middle}, 2, "south");
    weft_slice(body, "padded", (weft_range[]){middle, before}, 2, "west");
    weft_slice(body, "padded", (weft_range[]){middle, after}, 2, "east");
    NODE(body, "Sum", "around", "north", "south", "west", "east");
    NODE(body, "Mul", "centre", "u", "four");
    NODE(body, "Sub", "laplacian", "around", "centre");
    NODE(body, "Mul", "pull", "squared", "laplacian");
    NODE(body, "Sub", "drift", "u", "earlier");
    NODE(body, "Sum", "free", "u", "drift", "pull");
    weft_node_set_string(NODE(body, "ScatterND", "next", "free", "source", "push"), "reduction",
                         "add");
    NODE(body, "GatherND", "heard", "next", "probes");
    weft_graph_output(body, "next", WEFT_FLOAT64, NULL);
    weft_graph_output(body, "u", WEFT_FLOAT64, NULL);
    weft_graph_output(body, "heard", WEFT_FLOAT64, NULL);
}

static weft_model *build(const survey *survey)
{
    weft_model *model = NULL;
    check(weft_model_create(20, &model));
    weft_graph *graph = weft_model_graph(model);
    weft_graph_input(graph, "speed", WEFT_FLOAT64, "side,side");
    weft_graph_input(graph, "source", WEFT_INT64, "1,2");
    weft_graph_input(graph, "recorded", WEFT_FLOAT64, "steps,probes");
    weft_graph_constant(graph, "pulse",
                        &(weft_tensor){WEFT_FLOAT64, {2, {survey->steps, 1}}, survey->pulse});
    weft_graph_constant(graph, "probes",
                        &(weft_tensor){WEFT_INT64, {2, {PROBES, 2}}, (void *)survey->probes});
    weft_graph_constant(graph, "border",
                        &(weft_tensor){WEFT_INT64, {1, {4}}, (int64_t[]){1, 1, 1, 1}});
    weft_graph_constant(graph, "four", &(weft_tensor){WEFT_FLOAT64, {0}, (double[]){4}});

    NODE(graph, "Mul", "squared", "speed", "speed");
    NODE(graph, "Shape", "shape", "speed");
    weft_node_set_tensor(NODE(graph, "ConstantOfShape", "rest", "shape"), "value",
                         &(weft_tensor){WEFT_FLOAT64, {1, {1}}, (double[]){0}});
    weft_node *scan = weft_graph_node(graph, "Scan", WEFT_NAMES("rest", "rest", "pulse"),
                                      WEFT_NAMES("last", "last_but_one", "traces"));
    weft_node_set_int(scan, "num_scan_inputs", 1);
    add_step(weft_node_set_graph(scan, "body"));
    NODE(graph, "Sub", "misses", "traces", "recorded");
    weft_node_set_int(NODE(graph, "ReduceSumSquare", "misfit", "misses"), "keepdims", 0);
    weft_graph_output(graph, "misses", WEFT_FLOAT64, "steps,probes");
    return model;
}

static void place_on_ring(int64_t side, double turn, int64_t *place)
{
    place[0] = lround((double)side * (0.5 + 0.42 * sin(2 * M_PI * turn)));
    place[1] = lround((double)side * (0.5 + 0.42 * cos(2 * M_PI * turn)));
}

/* The pulse is Ricker's wavelet, a quarter of the side long. */
static survey plan_survey(int64_t side)
{
    survey survey = {side, 3 * side, .pulse = zeros(3 * side)};
    for (int i = 0; i < SHOTS; i++) {
        place_on_ring(side, (i + 0.4) / SHOTS, survey.sources[i]);
        survey.recorded[i] = zeros(survey.steps * PROBES);
    }
    for (int i = 0; i < PROBES; i++)
        place_on_ring(side, (double)i / PROBES, survey.probes[i]);
    for (int64_t i = 0; i < survey.steps; i++) {
        double phase = M_PI * (4 * background * (double)i / (double)side - 1);
        survey.pulse[i] = (1 - 2 * phase * phase) * exp(-phase * phase);
    }
    return survey;
}

/* A quick lens and a slow one. */
static double true_speed(int64_t side, int64_t cell)
{
    double y = (double)(cell - cell % side) / (double)(side * side);
    double x = (double)(cell % side) / (double)side;
    return background + 0.04 * exp(-pow(hypot(y - 0.375, x - 0.375) / 0.1, 2)) -
           0.03 * exp(-pow(hypot(y - 0.625, x - 0.625) / 0.1, 2));
}

static void shoot(weft_session *session, const survey *survey, int shot, const double *speed,
                  weft_binding *outputs, size_t output_count)
{
    weft_binding inputs[] = {
        {"speed", {WEFT_FLOAT64, {2, {survey->side, survey->side}}, (void *)speed}},
        {"source", {WEFT_INT64, {2, {1, 2}}, (void *)survey->sources[shot]}},
        {"recorded", {WEFT_FLOAT64, {2, {survey->steps, PROBES}}, survey->recorded[shot]}}};
    check(weft_session_run(session, inputs, 3, outputs, output_count));
}

/* Against recordings of zero, the true field's misses are what its probes hear: the data to fit. */
static void record(weft_session *session, survey *survey)
{
    double *speed = zeros(survey->side * survey->side);
    for (int64_t i = 0; i < survey->side * survey->side; i++)
        speed[i] = true_speed(survey->side, i);
    for (int shot = 0; shot < SHOTS; shot++) {
        double *heard = zeros(survey->steps * PROBES);
        shoot(session, survey, shot, speed,
              &(weft_binding){"misses", {WEFT_FLOAT64, {2, {survey->steps, PROBES}}, heard}}, 1);
        free(survey->recorded[shot]);
        survey->recorded[shot] = heard;
    }
    free(speed);
}

/* Adam, with a falling step and one shot in each round. Every rank gets the whole gradient, and so
 * makes the same change. */
static void invert(weft_session *session, const survey *survey, int rounds, double *speed,
                   bool speaks)
{
    int64_t count = survey->side * survey->side;
    double misfit = 0, *slope = zeros(3 * count), *mean = slope + count, *square = mean + count;
    weft_binding outputs[] = {
        {"misfit", {WEFT_FLOAT64, {0}, &misfit}},
        {"speed_grad", {WEFT_FLOAT64, {2, {survey->side, survey->side}}, slope}}};
    for (int round = 0; round < rounds; round++) {
        shoot(session, survey, round % SHOTS, speed, outputs, 2);
        if (speaks && round % (10 * SHOTS) == 0)
            printf("round %3d  misfit %.6g\n", round, misfit);
        for (int64_t i = 0; i < count; i++) {
            mean[i] += 0.1 * (slope[i] - mean[i]);
            square[i] += 0.02 * (slope[i] * slope[i] - square[i]);
            speed[i] -= 0.002 * (rounds - round) / rounds * mean[i] / (sqrt(square[i]) + 1e-12);
        }
    }
    free(slope);
}

static void report(int64_t side, const double *speed)
{
    double missed = 0, hidden = 0;
    for (int64_t i = 0; i < side * side; i++) {
        missed += pow(speed[i] - true_speed(side, i), 2);
        hidden += pow(background - true_speed(side, i), 2);
    }
    printf("the field's error has fallen to %.0f%% of the first guess's\n",
           100 * sqrt(missed / hidden));
    for (int eighths = 2; eighths <= 6; eighths++) {
        int64_t cell = side * eighths / 8 * (side + 1);
        printf("speed at %d/8 of the diagonal  fitted %6.3f  true %6.3f\n", eighths, speed[cell],
               true_speed(side, cell));
    }
}

int main(int argc, char **argv)
{
    long side = argc > 1 ? strtol(argv[1], NULL, 10) : 48;
    long rounds = argc > 2 ? strtol(argv[2], NULL, 10) : 200;
    if (side < LEAST_SIDE || side > MOST_SIDE || rounds < 1 || rounds > INT32_MAX) {
        (void)fprintf(stderr, "usage: seismic [SIDE [ROUNDS]], with a side from %d to %d\n",
                      LEAST_SIDE, MOST_SIDE);
        return 2;
    }
    weft_ranks *ranks = NULL;
    weft_options *options = NULL;
    weft_session *session = NULL;
    check(weft_ranks_start(&ranks));
    check(weft_options_create(&options));
    weft_options_spread(options, ranks);
    survey survey = plan_survey(side);
    weft_model *model = build(&survey);
    check(weft_session_create(model, options, &session));
    record(session, &survey);
    weft_session_free(session);

    double *speed = zeros(side * side);
    for (long i = 0; i < side * side; i++)
        speed[i] = background;
    check(weft_grad(model, "misfit", WEFT_NAMES("speed"), NULL));
    check(weft_session_create(model, options, &session));
    invert(session, &survey, (int)rounds, speed, weft_ranks_own(ranks) == 0);
    if (weft_ranks_own(ranks) == 0)
        report(side, speed);

    free(speed);
    free(survey.pulse);
    for (int shot = 0; shot < SHOTS; shot++)
        free(survey.recorded[shot]);
    weft_session_free(session);
    weft_model_free(model);
    weft_options_free(options);
    weft_ranks_free(ranks);
    return 0;
}
