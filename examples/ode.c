/* Fits the four rates of a predator-prey system to observed populations, by gradient descent
 * through an adaptive-step solver. How many steps the solver takes depends on the rates.
 *
 *   cc ode.c $(pkg-config --cflags --libs weft) -lm && ./a.out */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft.h>

enum { RATES = 4, SIGHTINGS = 12, ROUNDS = 600 };

static const double true_rates[RATES] = {1.5, -3.0, -1.0, 1.0};

/* NODE(graph, op, output, inputs...) */
#define NODE(graph, op, output, ...)                                                               \
    weft_graph_node(graph, op, WEFT_NAMES(__VA_ARGS__), WEFT_NAMES(output))

static void check(weft_error *error)
{
    if (error) {
        (void)fprintf(stderr, "%s\n", weft_error_text(error));
        exit(1);
    }
}

static void add_number(weft_graph *graph, const char *name, double value)
{
    weft_graph_constant(graph, name, &(weft_tensor){WEFT_FLOAT64, {0}, &value});
}

/* Each species grows at its own rate, plus another rate times the other species' number.
 * `names` are the slope's, and then three for the values on the way. */
static void add_slope(weft_graph *graph, const char *state, const char *const *names)
{
    NODE(graph, "Gather", names[1], state, "swap");
    NODE(graph, "Mul", names[2], names[1], "mutual");
    NODE(graph, "Add", names[3], names[2], "own");
    NODE(graph, "Mul", names[0], names[3], state);
}

/* One attempt at a step of Heun's method. Its distance from Euler's estimates the error. */
static void add_attempt(weft_graph *body)
{
    weft_graph_input(body, "attempt", WEFT_INT64, "");
    weft_graph_input(body, "going", WEFT_BOOL, "");
    weft_graph_input(body, "u", WEFT_FLOAT64, "2");
    weft_graph_input(body, "h", WEFT_FLOAT64, "");
    weft_graph_input(body, "left", WEFT_FLOAT64, "");
    NODE(body, "Min", "dt", "h", "left");
    add_slope(body, "u", WEFT_NAMES("k1", "other1", "met1", "rate1"));
    NODE(body, "Mul", "change1", "k1", "dt");
    NODE(body, "Add", "euler", "u", "change1");
    add_slope(body, "euler", WEFT_NAMES("k2", "other2", "met2", "rate2"));
    NODE(body, "Mul", "change2", "k2", "dt");
    NODE(body, "Mean", "change", "change1", "change2");
    NODE(body, "Add", "heun", "u", "change");
    NODE(body, "Sub", "gap", "heun", "euler");
    weft_node_set_int(NODE(body, "ReduceL2", "error", "gap"), "keepdims", 0);

    NODE(body, "Less", "accepted", "error", "tolerance");
    NODE(body, "Where", "next_u", "accepted", "heun", "u");
    NODE(body, "Where", "factor", "accepted", "grow", "shrink");
    NODE(body, "Mul", "next_h", "dt", "factor");
    NODE(body, "Where", "passed", "accepted", "dt", "zero");
    NODE(body, "Sub", "next_left", "left", "passed");
    NODE(body, "Greater", "go_on", "next_left", "zero");
    weft_graph_output(body, "go_on", WEFT_BOOL, "");
    weft_graph_output(body, "next_u", WEFT_FLOAT64, "2");
    weft_graph_output(body, "next_h", WEFT_FLOAT64, "");
    weft_graph_output(body, "next_left", WEFT_FLOAT64, "");
}

/* Solves from one sighting to the next. */
static void add_interval(weft_graph *body)
{
    weft_graph_input(body, "before", WEFT_FLOAT64, "2");
    weft_graph_input(body, "seen", WEFT_FLOAT64, "2");
    weft_node *solver =
        weft_graph_node(body, "Loop", WEFT_NAMES("", "true", "before", "interval", "interval"),
                        WEFT_NAMES("after", "last_h", "last_left"));
    add_attempt(weft_node_set_graph(solver, "body"));
    NODE(body, "Sub", "miss", "after", "seen");
    weft_graph_output(body, "after", WEFT_FLOAT64, "2");
    weft_graph_output(body, "miss", WEFT_FLOAT64, "2");
}

static weft_model *build(void)
{
    weft_model *model = NULL;
    check(weft_model_create(20, &model));
    weft_graph *graph = weft_model_graph(model);
    weft_graph_input(graph, "rates", WEFT_FLOAT64, "4");
    weft_graph_input(graph, "sightings", WEFT_FLOAT64, "n,2");
    weft_graph_constant(graph, "start", &(weft_tensor){WEFT_FLOAT64, {1, {2}}, (double[]){2, 1}});
    weft_graph_constant(graph, "swap", &(weft_tensor){WEFT_INT64, {1, {2}}, (int64_t[]){1, 0}});
    weft_graph_constant(graph, "true", &(weft_tensor){WEFT_BOOL, {0}, (bool[]){true}});
    add_number(graph, "interval", 0.25);
    add_number(graph, "tolerance", 1e-3);
    add_number(graph, "grow", 1.25);
    add_number(graph, "shrink", 0.5);
    add_number(graph, "zero", 0);

    weft_node *split =
        weft_graph_node(graph, "Split", WEFT_NAMES("rates"), WEFT_NAMES("own", "mutual"));
    weft_node_set_int(split, "num_outputs", 2);
    weft_node *scan = weft_graph_node(graph, "Scan", WEFT_NAMES("start", "sightings"),
                                      WEFT_NAMES("end", "misses"));
    weft_node_set_int(scan, "num_scan_inputs", 1);
    add_interval(weft_node_set_graph(scan, "body"));
    weft_node_set_int(NODE(graph, "ReduceSumSquare", "loss", "misses"), "keepdims", 0);
    weft_graph_output(graph, "misses", WEFT_FLOAT64, "n,2");
    return model;
}

static void run(weft_session *session, const double *rates, const double *sightings,
                weft_binding *outputs, size_t output_count)
{
    weft_binding inputs[] = {{"rates", {WEFT_FLOAT64, {1, {RATES}}, (void *)rates}},
                             {"sightings", {WEFT_FLOAT64, {2, {SIGHTINGS, 2}}, (void *)sightings}}};
    check(weft_session_run(session, inputs, 2, outputs, output_count));
}

/* Adam, with a falling step. */
static void fit(weft_session *session, const double *sightings, double *rates)
{
    double loss = 0, slope[RATES], mean[RATES] = {0}, square[RATES] = {0};
    weft_binding outputs[] = {{"loss", {WEFT_FLOAT64, {0}, &loss}},
                              {"rates_grad", {WEFT_FLOAT64, {1, {RATES}}, slope}}};
    for (int round = 0; round < ROUNDS; round++) {
        run(session, rates, sightings, outputs, 2);
        if (round % 100 == 0)
            printf("round %3d  loss %.6f\n", round, loss);
        for (int i = 0; i < RATES; i++) {
            mean[i] += 0.1 * (slope[i] - mean[i]);
            square[i] += 0.05 * (slope[i] * slope[i] - square[i]);
            rates[i] -= 0.05 * (ROUNDS - round) / ROUNDS * mean[i] / (sqrt(square[i]) + 1e-9);
        }
    }
}

int main(void)
{
    /* Against sightings of zero, the true system's misses are its populations: the data to fit. */
    double nothing[2 * SIGHTINGS] = {0}, sightings[2 * SIGHTINGS];
    weft_model *model = build();
    weft_session *session = NULL;
    check(weft_session_create(model, NULL, &session));
    run(session, true_rates, nothing,
        &(weft_binding){"misses", {WEFT_FLOAT64, {2, {SIGHTINGS, 2}}, sightings}}, 1);
    weft_session_free(session);

    double rates[RATES] = {1.0, -2.0, -0.5, 0.5};
    check(weft_grad(model, "loss", WEFT_NAMES("rates"), NULL));
    check(weft_session_create(model, NULL, &session));
    fit(session, sightings, rates);
    for (int i = 0; i < RATES; i++)
        printf("rate %d  fitted %6.3f  true %6.3f\n", i, rates[i], true_rates[i]);
    weft_session_free(session);
    weft_model_free(model);
    return 0;
}
