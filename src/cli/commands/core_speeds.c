#include "src/cli/commands/core_speeds.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "src/cli/terminal/text.h"
#include "src/cli/terminal/timing.h"

enum { PRODUCT_LENGTH = 512, PRODUCT_RUNS = 100, PASS_LENGTH = 4096, PASS_RUNS = 7 };

/* Gives the median time, which other processes on a login node seldom disturb. */
static weft_error *time_runs(weft_session *session, weft_tensor matrix, size_t runs,
                             double *seconds)
{
    weft_binding x = {"x", matrix}, y = {"y"};
    weft_error *error = NULL;
    double *times = allocate(runs, sizeof *times);
    for (size_t i = 0; i < runs && !error; i++) {
        double start = seconds_now();
        error = weft_session_run(session, &x, 1, &y, 1);
        times[i] = seconds_now() - start;
    }
    *seconds = sort_for_median(times, runs);
    free(times);
    weft_tensor_free(&y.tensor);
    return error;
}

/* Times one worker on a square matrix x: its product with constant weights, or else its negation.
 */
static weft_error *time_op(bool is_product, int64_t length, size_t runs, double *seconds)
{
    size_t count = (size_t)(length * length);
    weft_tensor matrix = {WEFT_FLOAT32, {2, {length, length}}, allocate(count, sizeof(float))};
    memset(matrix.data, 0x3f, count * sizeof(float)); /* each element is about 3/4 */
    weft_model *model = NULL;
    weft_options *options = NULL;
    weft_session *session = NULL;
    weft_error *error = weft_model_create(20, &model);
    if (!error) {
        weft_graph *graph = weft_model_graph(model);
        weft_graph_input(graph, "x", WEFT_FLOAT32, NULL);
        if (is_product) {
            weft_graph_constant(graph, "w", &matrix);
            weft_graph_node(graph, "MatMul", WEFT_NAMES("x", "w"), WEFT_NAMES("y"));
        } else {
            weft_graph_node(graph, "Neg", WEFT_NAMES("x"), WEFT_NAMES("y"));
        }
        weft_graph_output(graph, "y", WEFT_FLOAT32, NULL);
        error = weft_options_create(&options);
    }
    error = error ? error : weft_options_set(options, "workers", "1");
    error = error ? error : weft_options_set(options, "devices", "cpu");
    error = error ? error : weft_session_create(model, options, &session);
    *seconds = INFINITY;
    error = error ? error : time_runs(session, matrix, runs, seconds);
    weft_session_free(session);
    weft_options_free(options);
    weft_model_free(model);
    free(matrix.data);
    return error;
}

weft_error *core_measure_flops(double *flops_per_second)
{
    double seconds = 0;
    weft_error *error = time_op(true, PRODUCT_LENGTH, PRODUCT_RUNS, &seconds);
    *flops_per_second = 2 * pow(PRODUCT_LENGTH, 3) / seconds;
    return error;
}

weft_error *core_measure_bytes(double *bytes_per_second)
{
    double seconds = 0;
    weft_error *error = time_op(false, PASS_LENGTH, PASS_RUNS, &seconds);
    *bytes_per_second = 2 * sizeof(float) * pow(PASS_LENGTH, 2) / seconds;
    return error;
}
