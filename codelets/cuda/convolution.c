#include "codelets/cuda/convolution.h"

#include "base/memory.h"
#include "codelets/cuda/graph.h"

enum { MAX_PLANS = 1024 };

typedef struct convolution_plan {
    descriptor_set problem;    /* the graph, and the engines that were proposed for it */
    descriptor_set choice;     /* the engine that took it */
    descriptor execution_plan; /* NULL if none did */
} convolution_plan;

struct convolver {
    cudnnHandle_t handle; /* NULL without cuDNN */
    cudaStream_t stream;
    table plans; /* by the digest of a layout */
};

weft_error *convolver_create(cudaStream_t stream, convolver **result)
{
    convolver *convolver = memory_zeroed(1, sizeof *convolver);
    if (!convolver)
        return error_no_memory();
    convolver->stream = stream;
    cudnnHandle_t handle = NULL;
    /* A cuDNN that was built for another CUDA, or for newer devices alone, is as good as none. */
    if (cudnn_load() && cudnn.Create(&handle) == CUDNN_STATUS_SUCCESS)
        convolver->handle = handle;
    weft_error *error = convolver->handle ? cudnn_error(cudnn.SetStream(handle, stream)) : NULL;
    if (error)
        convolver_free(convolver);
    else
        *result = convolver;
    return error;
}

static void plan_free(convolution_plan *plan)
{
    descriptor_set_free(&plan->choice);
    descriptor_set_free(&plan->problem);
    memory_free(plan);
}

static void forget_plans(convolver *convolver)
{
    for (size_t i = 0; i < convolver->plans.capacity; i++)
        if (convolver->plans.entries[i].value)
            plan_free(convolver->plans.entries[i].value);
    table_free(&convolver->plans);
    convolver->plans = (table){0};
}

void convolver_free(convolver *convolver)
{
    if (!convolver)
        return;
    forget_plans(convolver);
    if (convolver->handle)
        cudnn.Destroy(convolver->handle);
    memory_free(convolver);
}

static bool note_is_acceptable(cudnnBackendNumericalNote_t note, const convolution_layout *layout)
{
    switch (note) {
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE: /* on float32 they round the factors to TF32 */
        return layout->allow_tf32 || layout->dtype == WEFT_FLOAT64;
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
    /* These mix pixels of different windows, so one large pixel would spoil its neighbours. */
    case CUDNN_NUMERICAL_NOTE_FFT:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13:
        return false;
    default:
        return true;
    }
}

static bool is_precise(descriptor_set *set, descriptor configuration,
                       const convolution_layout *layout)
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
        if (!note_is_acceptable(notes[i], layout))
            return false;
    return true;
}

/* A proposed engine may still refuse the problem, when it is made into a plan. */
static descriptor try_engine(convolver *convolver, descriptor_set *set, descriptor configuration,
                             int64_t most_bytes)
{
    descriptor plan = descriptor_add(
        set, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
        ATTRIBUTES({CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &convolver->handle},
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
static void choose_engine(convolver *convolver, const convolution_layout *layout,
                          cudnnBackendHeurMode_t mode, convolution_plan *plan)
{
    descriptor_set_free(&plan->problem);
    descriptor operation = describe_convolution(&plan->problem, layout);
    descriptor graph = descriptor_add(
        &plan->problem, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
        ATTRIBUTES({CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &operation},
                   {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &convolver->handle}));
    size_t first = 0;
    int64_t count = propose(&plan->problem, graph, mode, &first);
    for (int64_t i = 0; i < count && !plan->execution_plan; i++) {
        descriptor configuration = plan->problem.items[first + i];
        if (is_precise(&plan->choice, configuration, layout))
            plan->execution_plan =
                try_engine(convolver, &plan->choice, configuration, layout->workspace_bytes);
        if (!plan->execution_plan)
            descriptor_set_free(&plan->choice);
    }
}

static weft_error *find_plan(convolver *convolver, const convolution_layout *layout,
                             convolution_plan **result)
{
    digest key = digest_of(layout, sizeof *layout);
    *result = table_get(&convolver->plans, key);
    if (*result)
        return NULL;
    if (convolver->plans.count == MAX_PLANS) {
        TRY(cuda_error(cudaStreamSynchronize(convolver->stream), "finish its work"));
        forget_plans(convolver);
    }
    convolution_plan *plan = memory_zeroed(1, sizeof *plan);
    if (!plan || !table_put(&convolver->plans, key, plan)) {
        memory_free(plan);
        return error_no_memory();
    }
    choose_engine(convolver, layout, CUDNN_HEUR_MODE_A, plan);
    if (!plan->execution_plan)
        choose_engine(convolver, layout, CUDNN_HEUR_MODE_FALLBACK, plan);
    *result = plan;
    return NULL;
}

weft_error *convolver_run(convolver *convolver, const device_convolution *convolution, bool *done)
{
    convolution_layout layout;
    if (!convolver->handle || !convolution_layout_of(convolution, &layout))
        return NULL;
    convolution_plan *plan = NULL;
    TRY(find_plan(convolver, &layout, &plan));
    if (!plan->execution_plan)
        return NULL;
    descriptor_set set = {0};
    descriptor call =
        describe_call(&set, convolution, cuda_workspace_of(convolution->workspace).data);
    cudnnStatus_t status =
        call ? cudnn.BackendExecute(convolver->handle, plan->execution_plan, call) : set.status;
    descriptor_set_free(&set);
    /* Some engines refuse a problem only when they are run. */
    if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) {
        plan->execution_plan = NULL;
        return NULL;
    }
    *done = true;
    return cudnn_error(status);
}
