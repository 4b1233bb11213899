/* weft plan: prints the summary of a dry plan. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "src/cli/commands/commands.h"
#include "src/cli/commands/forecast.h"
#include "src/cli/common/overwrite.h"
#include "src/cli/common/shapes.h"
#include "src/cli/terminal/table.h"

static void print_json(const weft_plan_info *plan, const forecast *forecast)
{
    /* clang-format off */
    json_t *results = must_have(json_pack(
        "{sI sI sI so sf sf sI sf so so so sb sb sb}",
        "stages", (json_int_t)plan->stages,
        "tasks", (json_int_t)plan->tasks,
        "steps", (json_int_t)plan->steps,
        "flops", json_count(plan->flops),
        "work_s", plan->work_seconds,
        "planning_s", plan->planning_seconds,
        "critical_path_tasks", (json_int_t)plan->critical_path_tasks,
        "critical_path_s", plan->critical_path_seconds,
        "peak_bytes", json_count(plan->peak_bytes),
        "weight_bytes", json_count(plan->weight_bytes),
        "traffic_bytes", json_count(plan->traffic_bytes),
        "cut_short", plan->is_cut_short,
        "counts_loops_once", plan->counts_loops_once,
        "omits_backward_pass", plan->omits_backward_pass));
    /* clang-format on */
    forecast_add_json(forecast, plan, results);
    char *text = must_have(json_dumps(results, JSON_REAL_PRECISION(6) | JSON_ENSURE_ASCII));
    say("%s", text);
    free(text);
    json_decref(results);
}

static void add_figure(text_table *table, const char *label, char *figure, const char *remark)
{
    table_fact(table, label, figure);
    table_cell(table, "%s", remark);
}

static void print_plain(const weft_plan_info *plan, const forecast *forecast)
{
    text_table table = {3};
    char *path = text_of_seconds(plan->critical_path_seconds);
    text_append(&path, " in %" PRId64 " task%s", plan->critical_path_tasks,
                plan->critical_path_tasks == 1 ? "" : "s");
    add_figure(&table, "stages", text_format("%" PRId64, plan->stages), "");
    add_figure(&table, "tasks", text_format("%" PRId64, plan->tasks), "");
    add_figure(&table, "steps", text_format("%" PRId64, plan->steps), "");
    add_figure(&table, "flops", text_format("%.4g", plan->flops), "");
    add_figure(&table, "work", text_of_seconds(plan->work_seconds),
               forecast->gpus.count ? "estimated, of GPUs and cores" : "estimated, on one core");
    add_figure(&table, "critical path", path,
               forecast->gpus.count ? "estimated, without copies"
                                    : "estimated, on any number of cores");
    add_figure(&table, "planning", text_of_seconds(plan->planning_seconds), "estimated, once");
    add_figure(&table, "peak memory", text_of_bytes(plan->peak_bytes), "weights included");
    add_figure(&table, "weights", text_of_bytes(plan->weight_bytes), "");
    add_figure(&table, "traffic", text_of_bytes(plan->traffic_bytes), "read and written by tasks");
    table_print(&table, "");
    forecast_print(forecast, plan);
    if (plan->is_cut_short)
        say("The plan stops at a computed value: what follows it is not counted.");
    if (plan->counts_loops_once)
        say("A loop of unknown length is counted once, or one has shapes that change.");
}

status command_plan(const arguments *arguments)
{
    weft_model *model = NULL;
    bindings inputs = {0};
    weft_plan_info plan;
    forecast forecast;
    status status = forecast_read(&forecast, arguments);
    if (!status)
        status = overwrite_load_model(arguments, &model);
    if (!status)
        status = bindings_map_inputs(&inputs, arguments, model);
    if (!status)
        status = shapes_add_inputs(&inputs, arguments, model);
    if (!status && forecast.cluster.ranks)
        status = forecast_make(&forecast, model, arguments->options, &inputs, &plan);
    else if (!status)
        status =
            report(weft_model_plan(model, arguments->options, inputs.items, inputs.count, &plan));
    if (!status)
        (flag_value(arguments, FLAG_JSON) ? print_json : print_plain)(&plan, &forecast);
    free(forecast.ranks);
    bindings_free(&inputs);
    weft_model_free(model);
    return status;
}
