/* Choosing cuDNN's engine for a graph, and running it, on one stream of the calling thread's
 * device. */
#pragma once

#include "codelets/cuda/graph.h"
#include "codelets/cuda/runtime.h"

/* Owns a cuDNN handle, and a plan for each problem that it has met. */
typedef struct engine_cache engine_cache;

#define NOTE(name) (1U << CUDNN_NUMERICAL_NOTE_##name)

typedef struct cudnn_problem {
    const void *layout; /* all that the plan depends on, with no padding bytes */
    size_t layout_bytes;
    void (*describe)(operation_list *list, const void *layout);
    uint32_t refused_notes; /* an engine with any of these NOTEs is not used */
    bool takes_any_speed;   /* if the heuristics propose no engine, their fallback's will do */
    void *addresses[MOST_TENSORS + 1]; /* by id; NULL for those that the graph lacks */
    cuda_workspace workspace;
    /* If the graph has a ReLU: the ids of a bias before it and of the result, and their type. */
    int relu_bias, relu_result;
    weft_dtype relu_dtype;
    size_t relu_bias_bytes;
} cudnn_problem;

/* A GPU's compute capability, as in 86, and the loaded libraries' versions, as in 92301. */
typedef struct engine_platform {
    int architecture, cudnn_version, cublas_version;
} engine_platform;

/* Whether the engine with this global index is known to go wrong there. */
bool engine_is_faulty(engine_platform platform, int64_t index);

/* On a machine without cuDNN this succeeds, and the cache takes no work. */
weft_error *engine_cache_create(cudaStream_t stream, int architecture, engine_cache **result);
/* The stream is idle. NULL is allowed. */
void engine_cache_free(engine_cache *cache);
/* Leaves `*done` false if no engine takes the problem. */
weft_error *engine_cache_run(engine_cache *cache, const cudnn_problem *problem, bool *done);
