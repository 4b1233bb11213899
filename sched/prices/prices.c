#include "sched/prices/prices.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sparse.h"
#include "sched/prices/kernel_times.h"

enum { LINE_BYTES = 64 };

/* The bytes of the cache lines that hold an operand. */
static double line_bytes(const operand *operand)
{
    double size = (double)weft_dtype_size(operand->dtype), least = INFINITY;
    for (int axis = 0; axis < operand->shape.rank; axis++)
        if (operand->shape.dims[axis] > 1 && operand->strides[axis])
            least = fmin(least, (double)llabs(operand->strides[axis]));
    return operand_bytes(operand) * fmin(least, LINE_BYTES / size);
}

/* A gather's table, a merge's runs, the updates of a scatter with runs and a sparse matrix with no
 * outline are held whole, but only the part that lands in the result is read. */
static double touched_bytes(const step *step, int index)
{
    const operand *x = &step->operands[index], *result = &step->operands[0];
    double bytes = line_bytes(x), size = (double)weft_dtype_size(x->dtype);
    if (step->primitive == PRIMITIVE_GATHER && index == 1) {
        const operand *indices = &step->operands[2];
        double places = operand_bytes(indices) / (double)weft_dtype_size(indices->dtype);
        return fmin(bytes, fmax(operand_bytes(result), places * LINE_BYTES));
    }
    if (step_is_sparse_product(step) && index > SPARSE_BASE)
        return bytes * sparse_share(step);
    if (step->primitive == PRIMITIVE_SORT && step->run_length && index == 1)
        return fmin(bytes, (double)shape_count(&result->shape) * size);
    if (step->primitive == PRIMITIVE_SCATTER && index > (step->run_length ? 1 : 2))
        return bytes * (double)result->shape.dims[step->outer] / (double)step_index_length(step);
    return bytes;
}

/* The share of a concat's result that its parts were not written into already. */
static double unplaced_share(const plan *plan, const planned_group *group, const call *call,
                             double *touched)
{
    const step *step = &call->prepared_step->step;
    double placed = 0;
    for (int i = 1; i < step->operand_count && step->primitive == PRIMITIVE_CONCAT; i++) {
        ptrdiff_t base = call->addresses[i].base;
        if (base >= 0 && plan->tensors[group->ports[base].tensor].whole) {
            placed += operand_bytes(&step->operands[i]);
            touched[base] -= touched_bytes(step, i);
        }
    }
    if (call->addresses[0].base >= 0)
        touched[call->addresses[0].base] -= placed;
    return 1 - placed / fmax(operand_bytes(&step->operands[0]), 1);
}

/* A panel is copied in and out for LAPACK, and OpenBLAS packs the factors of a product of matrices.
 */
static bool copies_operands(const prepared_step *prepared)
{
    const step *step = &prepared->step;
    const weft_shape *result = &step->operands[0].shape;
    return primitive_is_panel(step->primitive) ||
           (step->primitive == PRIMITIVE_MATMUL && prepared->kernel->backend == BACKEND_BLAS &&
            result->dims[result->rank - 1] > 1 && result->dims[result->rank - 2] > 1);
}

const call_list *calls_on_cores(const planned_task *task)
{
    const call_list *list = task->lists;
    while (!list->count && list < task->lists + DEVICE_KIND_COUNT - 1)
        list++;
    return list;
}

task_price price_of_calls(const plan *plan, const planned_group *group, const planned_task *task,
                          const weft_options *options, rates core, double *touched)
{
    const call_list *list = calls_on_cores(task);
    task_price price = {.calls = (double)list->count};
    double copied_bytes = 0, product_bytes = 0, all_bytes = 1;
    memset(touched, 0, group->port_count * sizeof *touched);
    for (const call *call = list->calls; call < list->calls + list->count; call++) {
        const prepared_step *prepared = call->prepared_step;
        bool is_product = step_is_product(&prepared->step);
        bool copies = copies_operands(prepared);
        double unplaced = unplaced_share(plan, group, call, touched), weight_bytes = 0;
        *(is_product ? &price.product_time : &price.other_time) +=
            unplaced * kernel_time(prepared, options->limits, core);
        price.locked_time += kernel_locked_time(prepared);
        for (int i = 0; i < prepared->step.operand_count; i++) {
            ptrdiff_t base = call->addresses[i].base;
            double bytes = base == BASE_SCRATCH ? 0 : touched_bytes(&prepared->step, i);
            *(base >= 0 ? &touched[base] : &weight_bytes) += bytes;
            copied_bytes += copies ? bytes : 0;
            product_bytes += is_product && !copies ? bytes : 0;
            all_bytes += bytes;
        }
        price.weight_bytes += weight_bytes;
        price.most_weight_bytes = fmax(price.most_weight_bytes, weight_bytes);
    }
    price.copied_share = copied_bytes / all_bytes;
    price.product_share = product_bytes / all_bytes;
    return price;
}

/* A call's arithmetic hides part of its own traffic, unless it copies its operands first. It hides
 * none of another call's. */
double price_with_memory(task_price price, double bytes, rates core)
{
    double time = bytes / core.memory_bytes;
    return price.copied_share * time + hypot(price.product_time, price.product_share * time) +
           hypot(price.other_time, (1 - price.copied_share - price.product_share) * time);
}

double price_of_copy(double bytes, rates core)
{
    return 2 * bytes / core.memory_bytes;
}

double price_of_task(double tiles)
{
    return TASK_OVERHEAD + 200 * tiles;
}

double price_of_submission(double tiles, double new_handles)
{
    return SUBMISSION_OVERHEAD + 5000 * new_handles + (200 + 0.7 * tiles) * tiles;
}

double price_threads_speedup(int threads)
{
    const double serial_share = 0.5;
    return 1 / (serial_share + (1 - serial_share) / threads);
}

double price_of_planning(const plan *plan, double weight_bytes, rates core)
{
    double time = 150000 + 5000 * (double)plan->graph->node_count;
    for (const planned_group *group = plan->groups; group < plan->groups + plan->group_count;
         group++)
        for (size_t i = 0; i < group->task_count; i++)
            time += 300 + 300 * (double)calls_on_cores(&group->tasks[i])->count;
    return time + 2 * price_of_copy(weight_bytes, core);
}
