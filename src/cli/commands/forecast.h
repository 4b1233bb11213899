/* weft plan --ranks, or --gpus: predicts a run on a cluster. A forecast with no ranks prints
 * nothing. */
#pragma once

#include <jansson.h>

#include "src/cli/common/bindings.h"

typedef struct forecast {
    weft_cluster cluster;
    weft_gpus gpus; /* what the cluster points to, if it has any */
    weft_rank_forecast *ranks;
    double seconds;
} forecast;

/* Reads the cluster from the flags. The caller frees `ranks`, whatever the result. */
status forecast_read(forecast *forecast, const arguments *arguments);
status forecast_make(forecast *forecast, const weft_model *model, const weft_options *options,
                     const bindings *inputs, weft_plan_info *plan);
void forecast_add_json(const forecast *forecast, const weft_plan_info *plan, json_t *results);
void forecast_print(const forecast *forecast, const weft_plan_info *plan);

/* A count that is too large for an integer stays a real. */
static inline json_t *json_count(double count)
{
    return count < 0x1p62 ? json_integer((json_int_t)count) : json_real(count);
}
