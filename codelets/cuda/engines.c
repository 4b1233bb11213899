#include "codelets/cuda/engines.h"

#include <cublas_v2.h>

#include "base/memory.h"

enum { MAX_PLANS = 1024 };

typedef struct graph_plan {
    descriptor_set problem;    /* the graph, and the engines that were proposed for it */
    descriptor_set choice;     /* the engine that took it */
    descriptor execution_plan; /* NULL if none did */
} graph_plan;

struct engine_cache {
    cudnnHandle_t handle; /* NULL without cuDNN */
    cudaStream_t stream;
    engine_platform platform;
    table plans; /* by the digest of a layout */
};

static int cublas_version(void)
{
    int major = 0, minor = 0, patch = 0;
    (void)cublasGetProperty(MAJOR_VERSION, &major);
    (void)cublasGetProperty(MINOR_VERSION, &minor);
    (void)cublasGetProperty(PATCH_LEVEL, &patch);
    return major * 10000 + minor * 100 + patch;
}

weft_error *engine_cache_create(cudaStream_t stream, int architecture, engine_cache **result)
{
    engine_cache *cache = memory_zeroed(1, sizeof *cache);
    if (!cache)
        return error_no_memory();
    cache->stream = stream;
    cudnnHandle_t handle = NULL;
    /* A cuDNN that was built for another CUDA, or for newer devices alone, is as good as none. */
    if (cudnn_load() && cudnn.Create(&handle) == CUDNN_STATUS_SUCCESS) {
        cache->handle = handle;
        cache->platform =
            (engine_platform){architecture, (int)cudnn.GetVersion(), cublas_version()};
    }
    weft_error *error = cache->handle ? cudnn_error(cudnn.SetStream(handle, stream)) : NULL;
    if (error)
        engine_cache_free(cache);
    else
        *result = cache;
    return error;
}

static void plan_free(graph_plan *plan)
{
    descriptor_set_free(&plan->choice);
    descriptor_set_free(&plan->problem);
    memory_free(plan);
}

static void forget_plans(engine_cache *cache)
{
    for (size_t i = 0; i < cache->plans.capacity; i++)
        if (cache->plans.entries[i].value)
            plan_free(cache->plans.entries[i].value);
    table_free(&cache->plans);
    cache->plans = (table){0};
}

void engine_cache_free(engine_cache *cache)
{
    if (!cache)
        return;
    forget_plans(cache);
    if (cache->handle)
        cudnn.Destroy(cache->handle);
    memory_free(cache);
}

/* These are the faults that PyTorch avoids. In a version of cuDNN that numbers its engines in
 * another way a sound one may be refused, which costs only speed. */
bool engine_is_faulty(engine_platform platform, int64_t index)
{
    /* Two engines call a kernel of cuBLASLt that makes illegal accesses to memory. */
    if (platform.architecture == 120 && platform.cublas_version < 130601)
        return index == 58 || index == 63;
    /* One gives results that vary from run to run, and has no note that says so. */
    return platform.architecture == 86 && platform.cudnn_version >= 92301 &&
           platform.cudnn_version < 92400 && index == 5;
}

static bool is_allowed(const engine_cache *cache, descriptor_set *set, descriptor configuration,
                       uint32_t refused_notes)
{
    descriptor engine = descriptor_add(set, CUDNN_BACKEND_ENGINE_DESCRIPTOR, NULL);
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    int64_t room = COUNT_OF(notes);
    int64_t count = 0;
    if (!engine ||
        cudnn.BackendGetAttribute(configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
                                  CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine) ||
        cudnn.BackendGetAttribute(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                  CUDNN_TYPE_NUMERICAL_NOTE, room, &count, notes))
        return false;
    for (int64_t i = 0; i < min_int(count, room); i++)
        if (refused_notes >> notes[i] & 1)
            return false;
    int64_t index = -1;
    (void)cudnn.BackendGetAttribute(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1,
                                    &count, &index);
    return !engine_is_faulty(cache->platform, index);
}

/* A proposed engine may still refuse the problem, when it is made into a plan. */
static descriptor try_engine(engine_cache *cache, descriptor_set *set, descriptor configuration,
                             int64_t most_bytes)
{
    descriptor plan = descriptor_add(
        set, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
        ATTRIBUTES({CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &cache->handle},
                   {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                    &configuration}));
    int64_t bytes = 0;
    int64_t count = 0;
    if (!plan || cudnn.BackendGetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                           CUDNN_TYPE_INT64, 1, &count, &bytes))
        return NULL;
    return bytes <= most_bytes ? plan : NULL;
}

/* Adds the engines that the heuristic proposes to the end of the set, best first, and says where
 * they start and how many there are. */
static int64_t propose(descriptor_set *set, descriptor graph, cudnnBackendHeurMode_t mode,
                       size_t *first)
{
    descriptor heuristic =
        descriptor_add(set, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                       ATTRIBUTES({CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
                                   CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &graph},
                                  {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode}));
    int64_t room = 0;
    if (!heuristic || cudnn.BackendGetAttribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                                CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &room, NULL))
        return 0;
    *first = set->count;
    for (int64_t i = 0; i < room; i++)
        descriptor_add(set, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, NULL);
    int64_t count = 0;
    if (set->status || room == 0 ||
        cudnn.BackendGetAttribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                  CUDNN_TYPE_BACKEND_DESCRIPTOR, room, &count, &set->items[*first]))
        return 0;
    return min_int(count, room);
}

/* Takes the first proposal that will do. Timing them would make results differ between runs. */
static void choose_engine(engine_cache *cache, const cudnn_problem *problem,
                          cudnnBackendHeurMode_t mode, graph_plan *plan)
{
    descriptor_set_free(&plan->problem);
    operation_list list = {&plan->problem};
    problem->describe(&list, problem->layout);
    descriptor graph = descriptor_add(
        &plan->problem, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
        ATTRIBUTES({CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, list.count,
                    list.operations},
                   {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &cache->handle}));
    size_t first = 0;
    int64_t count = propose(&plan->problem, graph, mode, &first);
    for (int64_t i = 0; i < count && !plan->execution_plan; i++) {
        descriptor configuration = plan->problem.items[first + i];
        if (is_allowed(cache, &plan->choice, configuration, problem->refused_notes))
            plan->execution_plan =
                try_engine(cache, &plan->choice, configuration, (int64_t)problem->workspace.bytes);
        if (!plan->execution_plan)
            descriptor_set_free(&plan->choice);
    }
}

static cudnnStatus_t execute(const engine_cache *cache, descriptor plan,
                             const cudnn_problem *problem)
{
    int64_t ids[MOST_TENSORS], count = 0;
    void *addresses[MOST_TENSORS];
    for (int id = 1; id <= MOST_TENSORS; id++)
        if (problem->addresses[id]) {
            ids[count] = id;
            addresses[count++] = problem->addresses[id];
        }
    descriptor_set set = {0};
    descriptor call = descriptor_add(
        &set, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
        ATTRIBUTES(
            {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, addresses},
            {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids},
            {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &problem->workspace.data}));
    cudnnStatus_t status = call ? cudnn.BackendExecute(cache->handle, plan, call) : set.status;
    descriptor_set_free(&set);
    return status;
}

/* Some engines refuse a problem only when they are run. */
static weft_error *run_plan(const engine_cache *cache, graph_plan *plan,
                            const cudnn_problem *problem)
{
    cudnnStatus_t status = execute(cache, plan->execution_plan, problem);
    if (CUDNN_STATUS_CATEGORY(status) != CUDNN_STATUS_NOT_SUPPORTED)
        return cudnn_error(status);
    plan->execution_plan = NULL;
    return NULL;
}

/* cuDNN does not promise that ReLU keeps a NaN. So a new plan is run once on a bias of NaN, and is
 * dropped unless that comes through. */
static weft_error *probe_relu(const engine_cache *cache, graph_plan *plan, cudnn_problem problem,
                              void *room)
{
    TRY(cuda_error(cudaMemsetAsync(room, UINT8_MAX, problem.relu_bias_bytes, cache->stream),
                   "fill memory"));
    problem.addresses[problem.relu_bias] = room;
    TRY(run_plan(cache, plan, &problem));
    bool is_nan = false;
    TRY(cuda_element_is_nan(problem.addresses[problem.relu_result], problem.relu_dtype,
                            cache->stream, &is_nan));
    plan->execution_plan = is_nan ? plan->execution_plan : NULL;
    return NULL;
}

static weft_error *make_plan(engine_cache *cache, cudnn_problem problem, graph_plan *plan)
{
    size_t room = (problem.relu_bias_bytes + CUDA_ALIGNMENT - 1) / CUDA_ALIGNMENT * CUDA_ALIGNMENT;
    if (room > problem.workspace.bytes)
        return NULL;
    char *start = problem.workspace.data;
    if (room)
        problem.workspace = (cuda_workspace){start + room, problem.workspace.bytes - room};
    choose_engine(cache, &problem, CUDNN_HEUR_MODE_A, plan);
    if (!plan->execution_plan && problem.takes_any_speed)
        choose_engine(cache, &problem, CUDNN_HEUR_MODE_FALLBACK, plan);
    return plan->execution_plan && room ? probe_relu(cache, plan, problem, start) : NULL;
}

static weft_error *find_plan(engine_cache *cache, const cudnn_problem *problem, graph_plan **result)
{
    digest key = digest_of(problem->layout, problem->layout_bytes);
    *result = table_get(&cache->plans, key);
    if (*result)
        return NULL;
    if (cache->plans.count == MAX_PLANS) {
        TRY(cuda_error(cudaStreamSynchronize(cache->stream), "finish its work"));
        forget_plans(cache);
    }
    graph_plan *plan = memory_zeroed(1, sizeof *plan);
    weft_error *error = plan ? make_plan(cache, *problem, plan) : error_no_memory();
    if (!error && !table_put(&cache->plans, key, plan))
        error = error_no_memory();
    if (!error)
        *result = plan;
    else if (plan)
        plan_free(plan);
    return error;
}

weft_error *engine_cache_run(engine_cache *cache, const cudnn_problem *problem, bool *done)
{
    graph_plan *plan = NULL;
    if (cache->handle)
        TRY(find_plan(cache, problem, &plan));
    if (plan && plan->execution_plan)
        TRY(run_plan(cache, plan, problem));
    *done = plan && plan->execution_plan;
    return NULL;
}
