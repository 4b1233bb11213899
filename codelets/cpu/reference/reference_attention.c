/* The reference kernel of attention: one query and one head at a time, in double. */
#include <math.h>

#include "codelets/cpu/lists.h"

enum { QUERIES = 1, KEYS, VALUES, MASK };

typedef struct query {
    const kernel_call *call;
    int first; /* the axis of the queries, and of the keys */
    int64_t batch, row, head;
} query;

static double load(const query *query, int index, int64_t row, int64_t column)
{
    const operand *operand = &query->call->step->operands[index];
    const int64_t *strides = operand->strides + query->first;
    int64_t offset = row * strides[0] + query->head * strides[1] + column * strides[2];
    for (int64_t axis = query->first - 1, batch = query->batch; axis >= 0; axis--) {
        offset += batch % operand->shape.dims[axis] * operand->strides[axis];
        batch /= operand->shape.dims[axis];
    }
    const char *data = query->call->data[index];
    return element_real(operand->dtype, data + offset * (int64_t)weft_dtype_size(operand->dtype),
                        0);
}

static double score_of(const query *query, int64_t key)
{
    const step *step = query->call->step;
    double product = 0, mask = step->operand_count > MASK ? load(query, MASK, query->row, key) : 0;
    for (int64_t i = 0; i < step->operands[KEYS].shape.dims[query->first + 2]; i++)
        product += load(query, QUERIES, query->row, i) * load(query, KEYS, key, i);
    return step->hides && mask <= HIDDEN_SCORE ? mask : product * step->scale + mask;
}

static void find_weights(const query *query, double *weights, int64_t keys)
{
    double peak = -INFINITY, total = 0;
    for (int64_t key = 0; key < keys; key++)
        peak = fmax(peak, weights[key] = score_of(query, key));
    for (int64_t key = 0; key < keys; key++)
        total += weights[key] = exp(weights[key] - peak);
    for (int64_t key = 0; key < keys; key++)
        weights[key] = isnan(total) && query->call->step->clears_nan ? 0 : weights[key] / total;
}

static int64_t key_count(const step *step)
{
    const weft_shape *shape = &step->operands[KEYS].shape;
    return shape->dims[shape->rank - 3];
}

static weft_error *run_attention(const kernel_call *call)
{
    const operand *result = &call->step->operands[0];
    int first = result->shape.rank - 3;
    const int64_t *dims = result->shape.dims + first;
    int64_t keys = key_count(call->step);
    double *weights = call->scratch;
    for (int64_t i = 0; i < shape_span(&result->shape, 0, first + 2); i++) {
        query query = {call, first, i / dims[1] / dims[0], i / dims[1] % dims[0], i % dims[1]};
        find_weights(&query, weights, keys);
        for (int64_t column = 0; column < dims[2]; column++) {
            double sum = 0;
            for (int64_t key = 0; key < keys; key++)
                sum += weights[key] * load(&query, VALUES, key, column);
            element_set_real(result->dtype, call->data[0], i * dims[2] + column, sum);
        }
    }
    return NULL;
}

static weft_error *prepare_attention(const step *step, kernel_setup *setup)
{
    setup->scratch_bytes = (size_t)key_count(step) * sizeof(double);
    return NULL;
}

kernel_list attention_kernels = {
    {PRIMITIVE_ATTENTION, DTYPES_REAL, .prepare = prepare_attention, .run = run_attention},
    {0},
};
