#include "codelets/cuda/attention.h"

enum { Q_ID = 1, K_ID, V_ID, MASK_ID, RESULT_ID };
enum { RANK = 4, VIRTUAL_ALIGNMENT = 16 };

/* A value between two operations, with a row for each query. */
static descriptor describe_rows(operation_list *list, const attention_layout *layout,
                                int64_t columns, int64_t dtype)
{
    const int64_t *dims = layout->q.dims;
    tensor_layout rows = {{dims[0], dims[1], dims[2], columns},
                          {dims[1] * dims[2] * columns, dims[2] * columns, columns, 1},
                          VIRTUAL_ALIGNMENT,
                          dtype};
    return describe_tensor(list, &rows, RANK, VIRTUAL_TENSOR);
}

static descriptor describe_scores(operation_list *list, const attention_layout *layout)
{
    return describe_rows(list, layout, layout->k.dims[RANK - 1], WEFT_FLOAT32);
}

static descriptor describe_product(operation_list *list, descriptor a, descriptor b,
                                   descriptor result)
{
    const cudnnDataType_t type = CUDNN_DATA_FLOAT;
    descriptor product =
        descriptor_add(list->set, CUDNN_BACKEND_MATMUL_DESCRIPTOR,
                       ATTRIBUTES({CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type}));
    describe_operation(list, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                       ATTRIBUTES(PART(CUDNN_ATTR_OPERATION_MATMUL_ADESC, &a),
                                  PART(CUDNN_ATTR_OPERATION_MATMUL_BDESC, &b),
                                  PART(CUDNN_ATTR_OPERATION_MATMUL_CDESC, &result),
                                  PART(CUDNN_ATTR_OPERATION_MATMUL_DESC, &product)));
    return result;
}

/* Reduces each query's scores to one value. */
static descriptor describe_reduction(operation_list *list, const attention_layout *layout,
                                     cudnnReduceTensorOp_t how, descriptor scores)
{
    const cudnnDataType_t type = CUDNN_DATA_FLOAT;
    descriptor result = describe_rows(list, layout, 1, WEFT_FLOAT32);
    descriptor reduction = descriptor_add(
        list->set, CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
        ATTRIBUTES({CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1, &how},
                   {CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type}));
    describe_operation(list, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
                       ATTRIBUTES(PART(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, &scores),
                                  PART(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, &result),
                                  PART(CUDNN_ATTR_OPERATION_REDUCTION_DESC, &reduction)));
    return result;
}

static descriptor describe_softmax(operation_list *list, const attention_layout *layout,
                                   descriptor scores)
{
    descriptor peaks = describe_reduction(list, layout, CUDNN_REDUCE_TENSOR_MAX, scores);
    descriptor shifted =
        describe_pointwise(list, CUDNN_POINTWISE_SUB, scores, peaks, describe_scores(list, layout));
    descriptor powers =
        describe_pointwise(list, CUDNN_POINTWISE_EXP, shifted, NULL, describe_scores(list, layout));
    descriptor totals = describe_reduction(list, layout, CUDNN_REDUCE_TENSOR_ADD, powers);
    return describe_pointwise(
        list, CUDNN_POINTWISE_DIV, powers, totals,
        describe_rows(list, layout, layout->k.dims[RANK - 1], layout->v.dtype));
}

void describe_attention(operation_list *list, const void *given)
{
    static const tensor_layout scalar = {{1, 1, 1, 1}, {1, 1, 1, 1}, sizeof(float), WEFT_FLOAT32};
    const attention_layout *layout = given;
    descriptor q = describe_tensor(list, &layout->q, RANK, Q_ID);
    descriptor k = describe_tensor(list, &layout->k, RANK, K_ID);
    descriptor v = describe_tensor(list, &layout->v, RANK, V_ID);
    descriptor scale = describe_tensor(list, &scalar, RANK, HOST_SCALAR);
    descriptor scores = describe_product(list, q, k, describe_scores(list, layout));
    scores =
        describe_pointwise(list, CUDNN_POINTWISE_MUL, scores, scale, describe_scores(list, layout));
    if (layout->mask.alignment) {
        descriptor mask = describe_tensor(list, &layout->mask, RANK, MASK_ID);
        scores = describe_pointwise(list, CUDNN_POINTWISE_ADD, scores, mask,
                                    describe_scores(list, layout));
    }
    descriptor weights = describe_softmax(list, layout, scores);
    describe_product(list, weights, v, describe_tensor(list, &layout->result, RANK, RESULT_ID));
}

/* NVIDIA's own front end refuses attention in 9.10.0 and 9.10.1, for their known bugs. */
static bool version_is_sound(void)
{
    return cudnn_load() && cudnn.GetVersion() != 91000 && cudnn.GetVersion() != 91001;
}

weft_error *cuda_attend(engine_cache *cache, const device_attention *attention, bool *done)
{
    attention_layout layout;
    if (!attention_layout_of(attention, &layout) || !version_is_sound())
        return NULL;
    float scale = (float)attention->scale;
    cudnn_problem problem = {&layout,
                             sizeof layout,
                             describe_attention,
                             NOTE(NONDETERMINISTIC),
                             .addresses = {[Q_ID] = cuda_address(attention->q.data),
                                           [K_ID] = cuda_address(attention->k.data),
                                           [V_ID] = cuda_address(attention->v.data),
                                           [MASK_ID] = cuda_address(attention->mask.data),
                                           [RESULT_ID] = cuda_address(attention->result.data),
                                           [HOST_SCALAR] = &scale},
                             cuda_workspace_of(attention->workspace)};
    return engine_cache_run(cache, &problem, done);
}
