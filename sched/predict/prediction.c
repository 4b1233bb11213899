#include "sched/predict/prediction.h"

#include <math.h>

#include "sched/memory/in_flight.h"
#include "sched/predict/delivery.h"
#include "sched/predict/lifetimes.h"
#include "sched/predict/simulated_group.h"
#include "sched/prices/prices.h"

enum { MOST_RANKS = 1 << 16 };

/* The most that a rank's memory delivers by default, in bytes a nanosecond. */
static const double usual_memory_rate = 200;

/* A tensor of the dry run, of which the prediction holds a reference, and what stands for it. */
typedef struct known_tensor {
    tensor *tensor;
    simulated_tensor *simulated;
    struct known_tensor *next;
} known_tensor;

struct prediction {
    simulator simulator;
    store *store;
    table by_tensor;
    known_tensor *known;
    bool is_cut_short, counts_loops_once, loads_blas;
    double stages, planning_time;
    double critical_time, critical_tasks; /* with each part counted as often as it is repeated */
};

/* One call of a plan. */
typedef struct plan_walk {
    simulator *simulator;
    const plan *plan;
    simulated_tensor **tensors;
} plan_walk;

static digest key_of(const tensor *tensor)
{
    uintptr_t address = (uintptr_t)tensor;
    return digest_of(&address, sizeof address);
}

static simulated_tensor *find(const prediction *prediction, const tensor *tensor)
{
    const known_tensor *known = table_get(&prediction->by_tensor, key_of(tensor));
    return known ? known->simulated : NULL;
}

static weft_error *remember(prediction *prediction, tensor *tensor, simulated_tensor *simulated)
{
    known_tensor *known = memory_zeroed(1, sizeof *known);
    if (!known || !table_put(&prediction->by_tensor, key_of(tensor), known)) {
        memory_free(known);
        return error_no_memory();
    }
    *known = (known_tensor){tensor, simulated, prediction->known};
    prediction->known = known;
    tensor->references++;
    simulated->references++;
    return NULL;
}

/* Forgets the tensors that the dry run has released, or all. */
static void forget(prediction *prediction, bool all)
{
    for (known_tensor **link = &prediction->known; *link;) {
        known_tensor *known = *link;
        if (known->tensor->references > 1 && !all) {
            link = &known->next;
            continue;
        }
        *link = known->next;
        table_remove(&prediction->by_tensor, key_of(known->tensor));
        simulated_tensor_release(&prediction->simulator, known->simulated);
        tensor_release(prediction->store, known->tensor);
        memory_free(known);
    }
}

/* The vector level of a cluster's cores, or -1 if none has the name that it gives. */
static int level_of(const weft_cluster *cluster)
{
    return cluster->isa ? vector_level_named(cluster->isa) : VECTOR_AVX512;
}

weft_error *prediction_set_options(const weft_cluster *cluster, weft_options *options,
                                   described_gpus *gpus)
{
    if (cluster->ranks < 1 || cluster->ranks > MOST_RANKS || !(cluster->flops_per_second > 0) ||
        !(cluster->bytes_per_second > 0) || !(cluster->latency_seconds >= 0) ||
        !(cluster->core_bytes_per_second >= 0) || !(cluster->memory_bytes_per_second >= 0))
        return error_new(WEFT_INVALID, "a cluster needs from 1 to %d ranks, and speeds above 0",
                         MOST_RANKS);
    if (level_of(cluster) < 0)
        return error_new(WEFT_INVALID,
                         "a core's vector level is baseline, avx2 or avx512, not '%s'",
                         cluster->isa);
    options->workers = options->asked_workers ? options->asked_workers : options->workers;
    options->rank_count = cluster->ranks;
    options->rank = 0;
    if (!cluster->gpus) {
        options->devices = KIND_BIT(DEVICE_CPU);
        options->prefer = 0;
        return NULL;
    }
    if (kind_in(DEVICE_OPENCL, devices_named(options)))
        return error_new(WEFT_INVALID, "described GPUs are cuda devices, not opencl ones");
    options->described = &gpus->set;
    return described_gpus_make(cluster->gpus, gpus);
}

/* The options may leave the described GPUs out. */
static weft_error *describe_gpus(simulator *simulator, const weft_gpus *gpus)
{
    device_set devices;
    TRY(device_set_choose(simulator->options, &devices));
    if (!devices.count)
        return NULL;
    simulator->gpu = (gpu_model){*gpus, devices.members[0]->unit_count,
                                 (double)accelerator_room(devices.members[0])};
    simulator->timeline.gpus = gpus->count;
    return NULL;
}

static void describe_machines(simulator *simulator, const weft_cluster *cluster)
{
    timeline *timeline = &simulator->timeline;
    rates *core = &simulator->core;
    *core = core_rates(cluster->flops_per_second / 1e9, (vector_level)level_of(cluster));
    if (cluster->core_bytes_per_second > 0)
        core->memory_bytes = cluster->core_bytes_per_second / 1e9;
    double demand = core->memory_bytes * simulator->workers +
                    2 * timeline->gpus * simulator->gpu.peaks.host_bytes_per_second / 1e9;
    timeline->memory_rate = cluster->memory_bytes_per_second > 0
                                ? cluster->memory_bytes_per_second / 1e9
                                : fmin(demand, usual_memory_rate);
    core->memory_bytes = fmin(core->memory_bytes, timeline->memory_rate);
    simulator->link_rate = cluster->bytes_per_second / 1e9;
    timeline->latency = 1e9 * cluster->latency_seconds;
    timeline->rank_count = simulator->rank_count = cluster->ranks;
    timeline->workers = simulator->workers;
}

weft_error *prediction_create(const weft_cluster *cluster, const weft_options *options,
                              store *store, prediction **created)
{
    *created = memory_zeroed(1, sizeof **created);
    if (!*created)
        return error_no_memory();
    (*created)->store = store;
    simulator *simulator = &(*created)->simulator;
    *simulator = (struct simulator){options, .workers = options->workers, .repeats = 1};
    TRY(cluster && cluster->gpus ? describe_gpus(simulator, cluster->gpus) : NULL);
    describe_machines(simulator,
                      cluster ? cluster : &(weft_cluster){1, 1e9 * nominal_core.product_flops});
    TRY(simulator->timeline.gpus ? residency_start(simulator) : NULL);
    simulator->ranks = memory_zeroed((size_t)simulator->rank_count, sizeof(simulated_rank));
    simulator->node = losses_of_node(&simulator->losses, NULL);
    return simulator->ranks && simulator->node ? timeline_start(&simulator->timeline)
                                               : error_no_memory();
}

void prediction_free(prediction *prediction)
{
    if (!prediction)
        return;
    simulator *simulator = &prediction->simulator;
    forget(prediction, true);
    residency_free(simulator);
    table_free(&prediction->by_tensor);
    table_free(&simulator->weights_seen);
    timeline_free(&simulator->timeline);
    losses_free(&simulator->losses);
    memory_free(simulator->ranks);
    memory_free(prediction);
}

void prediction_observe(prediction *prediction, const residency_observer *observer)
{
    prediction->simulator.observer = observer;
}

void prediction_add_input(prediction *prediction, const tensor *input)
{
    simulator *simulator = &prediction->simulator;
    simulator->peak_bytes = simulator->live_bytes += (double)input->bytes;
}

void prediction_add_planning(prediction *prediction, const plan *plan, double weight_bytes)
{
    prediction->planning_time +=
        price_of_planning(plan, fmax(weight_bytes, 0), prediction->simulator.core);
    for (const prepared_step *each = plan->prepared_steps; each; each = each->next)
        /* weft's own triangular solve ranks in OpenBLAS's family. */
        prediction->loads_blas |=
            each->kernel->backend == BACKEND_BLAS && each->step.primitive != PRIMITIVE_SUBSTITUTE;
}

/* Every rank holds all of what its caller writes, and of a concat that its parts are written into.
 * Any other tensor takes its memory tile by tile. */
static weft_error *simulate_event(void *context, lifetime_event event)
{
    const plan_walk *walk = context;
    const planned_group *group = event.group;
    simulated_tensor **tensor = &walk->tensors[event.tensor];
    if (event.kind == LIFETIME_BORN)
        simulated_tensor_allocate(
            walk->simulator, *tensor,
            event.tensor != group->ports[event.port].tensor ||
                group_runs_on_callers(walk->simulator, walk->plan, group, walk->tensors));
    if (event.kind == LIFETIME_FREED) {
        simulated_tensor_release(walk->simulator, *tensor);
        *tensor = NULL;
    }
    if (event.kind != LIFETIME_GROUP_RUNS)
        return NULL;
    walk->simulator->traffic_bytes += group->constant_traffic * walk->simulator->repeats;
    return group_simulate(walk->simulator, walk->plan, group, walk->tensors);
}

static weft_error *walk_plan(prediction *prediction, plan_walk *walk, size_t input_count,
                             tensor *const *tensors)
{
    const plan *plan = walk->plan;
    for (size_t i = 0; i < plan->tensor_count; i++) {
        simulated_tensor **simulated = &walk->tensors[i];
        *simulated = tensors[i] ? find(prediction, tensors[i]) : NULL;
        if (*simulated) {
            (*simulated)->references++;
            continue;
        }
        TRY(simulated_tensor_create(walk->simulator, (double)plan_tensor_bytes(plan, i),
                                    simulated));
        (*simulated)->is_placed = plan->tensors[i].whole || i < input_count;
        if (i >= input_count && tensors[i])
            TRY(remember(prediction, tensors[i], *simulated));
    }
    return lifetimes_walk(plan, simulate_event, walk);
}

weft_error *prediction_add_call(prediction *prediction, const plan *plan, size_t input_count,
                                tensor *const *tensors)
{
    simulator *simulator = &prediction->simulator;
    plan_walk walk = {simulator, plan,
                      memory_zeroed(plan->tensor_count, sizeof(simulated_tensor *))};
    if (!walk.tensors)
        return error_no_memory();
    forget(prediction, false);
    if (simulator->residency)
        residency_expect_weights(simulator, plan);
    task_chain before = simulator->critical;
    simulator_add_to_callers(simulator, PLAN_CALL_TIME, false);
    weft_error *error = walk_plan(prediction, &walk, input_count, tensors);
    for (size_t i = 0; i < plan->tensor_count; i++)
        simulated_tensor_release(simulator, walk.tensors[i]);
    memory_free(walk.tensors);
    prediction->stages += simulator->repeats;
    prediction->critical_time += (simulator->critical.time - before.time) * simulator->repeats;
    prediction->critical_tasks +=
        (double)(simulator->critical.tasks - before.tasks) * simulator->repeats;
    return error || !simulator->timeline.has_failed ? error : error_no_memory();
}

void prediction_set_body_bytes(prediction *prediction, double bytes)
{
    simulator *simulator = &prediction->simulator;
    simulator->body_bytes = bytes;
    timeline_set_peak(&simulator->timeline, 0, in_flight_peak(simulator->ranks->peak_bytes, bytes));
}

weft_error *prediction_fetch(prediction *prediction, const tensor *tensor)
{
    simulated_tensor *simulated = find(prediction, tensor);
    return simulated ? delivery_to_callers(&prediction->simulator, simulated) : NULL;
}

static weft_error *introduce(prediction *prediction, tensor *tensor, simulated_tensor **created)
{
    TRY(simulated_tensor_create(&prediction->simulator, (double)tensor->bytes, created));
    weft_error *error = remember(prediction, tensor, *created);
    simulated_tensor_release(&prediction->simulator, *created);
    return error;
}

weft_error *prediction_add_target(prediction *prediction, tensor *tensor)
{
    simulated_tensor *simulated = NULL;
    TRY(introduce(prediction, tensor, &simulated));
    simulated->is_result = true;
    simulated->is_target = prediction->simulator.rank_count == 1;
    return NULL;
}

weft_error *prediction_deliver(prediction *prediction, const tensor *output)
{
    simulator *simulator = &prediction->simulator;
    const simulated_tensor *simulated = find(prediction, output);
    for (int64_t i = 0;
         simulated && simulated->handles && i < grid_tile_count(&simulated->tiling.grid); i++)
        handle_bring_to_host(simulator, simulated->handles[i]);
    if (simulator->rank_count > 1)
        return NULL;
    bool is_fetched_there = simulated && simulated->tiles && !simulated->is_placed;
    TRY(prediction_fetch(prediction, output));
    if (!is_fetched_there && (!simulated || !simulated->is_target))
        prediction_add_caller_time(prediction,
                                   price_of_copy((double)output->bytes, simulator->core));
    return NULL;
}

weft_error *prediction_add_stack(prediction *prediction, tensor *stack)
{
    simulated_tensor *simulated = NULL;
    TRY(introduce(prediction, stack, &simulated));
    simulated_tensor_allocate(&prediction->simulator, simulated, true);
    simulator_add_to_callers(&prediction->simulator, 0, true);
    return NULL;
}

/* One process copies a row some iterations later, when it has long been computed. Ranks must send
 * it to each other first. */
weft_error *prediction_stack_row(prediction *prediction, const tensor *row)
{
    simulator *simulator = &prediction->simulator;
    const simulated_tensor *simulated = find(prediction, row);
    double copies = simulated && simulated->tiles && !simulated->is_together ? 2 : 1;
    if (simulator->rank_count > 1) {
        TRY(prediction_fetch(prediction, row));
        copies = 1;
    }
    simulator_add_to_callers(simulator, price_of_copy(copies * (double)row->bytes, simulator->core),
                             false);
    return NULL;
}

void prediction_add_caller_time(prediction *prediction, double time)
{
    simulator_add_to_callers(&prediction->simulator, time, false);
}

void prediction_note_gaps(prediction *prediction, bool is_cut_short, bool counts_loops_once)
{
    prediction->is_cut_short = is_cut_short;
    prediction->counts_loops_once = counts_loops_once;
}

void prediction_save(prediction *prediction, const tensor *tensor)
{
    simulated_tensor *simulated = find(prediction, tensor);
    if (simulated)
        simulated_tensor_keep_repeats(&prediction->simulator, simulated);
}

double prediction_repeats(const prediction *prediction)
{
    return prediction->simulator.repeats;
}

void prediction_set_repeats(prediction *prediction, double repeats)
{
    /* Nested loops can multiply to more than the timeline's floats hold. */
    prediction->simulator.repeats = fmin(repeats, 0x1p100);
}

int64_t prediction_effort(const prediction *prediction)
{
    return prediction->simulator.timeline.next;
}

static int64_t rounded(double count)
{
    return llround(fmin(count, 0x1p62));
}

/* With several ranks, the memory of a run is that of its fullest rank. */
static void add_ranks(const simulator *simulator, weft_plan_info *info,
                      weft_rank_forecast *forecasts)
{
    double tasks = 0;
    if (simulator->rank_count > 1)
        info->peak_bytes = info->weight_bytes = 0;
    for (int i = 0; i < simulator->rank_count; i++) {
        const simulated_rank *rank = &simulator->ranks[i];
        weft_rank_forecast forecast = {rounded(rank->tasks),
                                       timeline_busy_time(&simulator->timeline, i) / 1e9,
                                       rank->peak_bytes + rank->weight_bytes,
                                       rank->weight_bytes,
                                       rank->sent_bytes,
                                       rank->received_bytes,
                                       rounded(rank->launches),
                                       timeline_gpu_time(&simulator->timeline, i) / 1e9,
                                       rank->gpu_peak_bytes,
                                       rank->to_gpus_bytes,
                                       rank->from_gpus_bytes,
                                       rank->between_gpus_bytes};
        tasks += (double)forecast.tasks;
        if (simulator->rank_count > 1) {
            info->peak_bytes = fmax(info->peak_bytes, forecast.peak_bytes);
            info->weight_bytes = fmax(info->weight_bytes, forecast.weight_bytes);
        }
        if (forecasts)
            forecasts[i] = forecast;
    }
    info->tasks = rounded(tasks);
}

weft_error *prediction_finish(prediction *prediction, double weight_bytes, weft_plan_info *info,
                              weft_rank_forecast *forecasts, double *seconds)
{
    simulator *simulator = &prediction->simulator;
    timeline_advance(&simulator->timeline, true);
    if (simulator->timeline.has_failed)
        return error_no_memory();
    info->is_cut_short = prediction->is_cut_short;
    info->counts_loops_once = prediction->counts_loops_once;
    info->stages = rounded(prediction->stages);
    info->steps = rounded(simulator->steps);
    info->flops = simulator->flops;
    info->work_seconds = simulator->work / 1e9;
    info->critical_path_tasks = rounded(prediction->critical_tasks);
    info->critical_path_seconds = prediction->critical_time / 1e9;
    info->peak_bytes = simulator->peak_bytes + weight_bytes;
    info->weight_bytes = weight_bytes;
    info->traffic_bytes = simulator->traffic_bytes;
    prediction->planning_time += prediction->loads_blas ? BLAS_LOADING_TIME : 0;
    double upload_time = 0;
    for (int i = 0; i < simulator->timeline.gpus; i++)
        upload_time = fmax(upload_time, simulator->upload_times[i]);
    prediction->planning_time += upload_time;
    info->planning_seconds = prediction->planning_time / 1e9;
    add_ranks(simulator, info, forecasts);
    if (!seconds)
        return NULL;
    /* The caller has no core of its own: what it runs takes the workers' time. */
    double time = fmax(simulator->timeline.elapsed, prediction->critical_time);
    for (int rank = 0; rank < simulator->rank_count; rank++)
        time = fmax(time, timeline_busy_time(&simulator->timeline, rank) / simulator->workers);
    int workers = simulator->timeline.gpus ? simulator->timeline.gpus : simulator->workers;
    losses_find_limit(&simulator->losses, (double)simulator->rank_count * workers, time, info);
    *seconds = (time + prediction->planning_time) / 1e9;
    return NULL;
}
