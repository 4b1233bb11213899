#include "sched/predict/rank_weights.h"

#include "sched/prices/prices.h"

static weft_error *count_weight(simulator *simulator, int rank, digest key, double bytes)
{
    key = digest_add(key, &rank, sizeof rank);
    if (table_get(&simulator->weights_seen, key))
        return NULL;
    simulator->ranks[rank].weight_bytes += bytes;
    return table_put(&simulator->weights_seen, key, simulator) ? NULL : error_no_memory();
}

/* A task that stands for a rank's tasks, which have so many times its rows and its columns. */
typedef struct stand_in {
    const planned_task *task;
    int rank;
    double rows, columns;
} stand_in;

/* Counts the packed weights that a task reads, and the parts that it reads of plain ones. */
static weft_error *count_weights(simulator *simulator, const plan *plan, stand_in reader)
{
    const call_list *list = calls_on_cores(reader.task);
    for (const call *call = list->calls; call < list->calls + list->count; call++) {
        const prepared_step *prepared = call->prepared_step;
        for (size_t i = 0; i < prepared->held_count; i++) {
            const weight *packed = plan->held.items[prepared->first_held + i];
            TRY(count_weight(simulator, reader.rank, packed->key,
                             (double)packed->bytes * reader.columns));
        }
        /* The table of a gather stays in its file, and is not counted. */
        for (int i = 0; i < prepared->step.operand_count; i++) {
            const address *address = &call->addresses[i];
            const operand *operand = &prepared->step.operands[i];
            if (address->base > BASE_WEIGHT || prepared->step.primitive == PRIMITIVE_GATHER)
                continue;
            digest key = digest_add(reader.task->weights[BASE_WEIGHT - address->base]->key,
                                    &address->offset, sizeof address->offset);
            double rows = operand->follows && operand->strides[0] ? reader.rows : 1;
            TRY(count_weight(simulator, reader.rank, key,
                             operand_bytes(operand) * rows * reader.columns));
        }
    }
    return NULL;
}

static double owned_length(const cutting *cutting, int owner)
{
    int64_t length = 0;
    for (const stripe *stripe = cutting->stripes; stripe->tile; stripe++)
        length += stripe->owner == owner ? extent_length(stripe_range(stripe)) : 0;
    return (double)length;
}

weft_error *rank_weights_count(simulator *simulator, const plan *plan, const planned_group *group,
                               int rank, cell cell, bool runs_all)
{
    bool is_listed = false;
    for (const planned_task *task = group->tasks;
         task < group->tasks + group->task_count && (runs_all || !rank); task++)
        if (runs_all || task->rank == rank) {
            is_listed = true;
            TRY(count_weights(simulator, plan, (stand_in){task, rank, 1, 1}));
        }
    if (is_listed || runs_all)
        return NULL;
    struct cell sample = group->tasks->cell;
    double rows = owned_length(&group->grid.rows, cell.row.stripe->owner);
    double columns = owned_length(&group->grid.columns, cell.column.stripe->owner);
    return count_weights(simulator, plan,
                         (stand_in){group->tasks, rank,
                                    rows / (double)extent_length(sample.row.range),
                                    columns / (double)extent_length(sample.column.range)});
}
