#include "sched/groups/groups.h"

#include <math.h>

#include "sched/groups/columns.h"
#include "sched/groups/order.h"
#include "sched/layout/rules.h"

enum {
    MOST_STEPS = 1024, /* in a group */
    SMALL_VALUE_RATIO = 16,
    SLIGHT_RATIO = 16,
    MANY_ROWS = 64,
    MANY_TERM_ROWS = 1024,       /* idle workers then cost less than storing the terms would */
    BLOCK_BYTES = 4 << 20,       /* of one buffer in a block, where weights ask for large blocks */
    DEVICE_ROW_BYTES = 64 << 20, /* of one buffer in a row, so that a device's tiles can be even */
    LEAN_BYTES = 256 << 10       /* replaces the bounds on a block in a lean plan */
};

/* The share of a product's time that reading its weights again may take. */
static const double weights_share = 0.08;
/* The share of its work that an overlapped block may repeat. */
static const double repeated_share = 0.15;

double ranks_to_read_on(demands demands, const weft_options *options)
{
    return options->is_reproducible
               ? 1
               : fmin(options->rank_count, demands.divided_bytes / LOCAL_BYTES);
}

/* Whether a product's input and result are tiny beside the group's largest value, as in a
 * squeeze-and-excitation gate. */
static bool is_on_small_values(demands demands, const scheduled_step *scheduled)
{
    size_t bytes = buffer_bytes(scheduled->buffers[0]) + buffer_bytes(scheduled->buffers[1]);
    return SMALL_VALUE_RATIO * (double)bytes < demands.largest_bytes;
}

static demands add_demands(demands demands, const scheduled_step *scheduled)
{
    demands.largest_bytes =
        fmax(demands.largest_bytes, (double)buffer_bytes(scheduled->buffers[0]));
    for (int i = 1; i < scheduled->step.operand_count; i++) {
        const operand *operand = &scheduled->step.operands[i];
        if (!operand->constant && operand->follows && operand->strides[0])
            demands.divided_bytes = fmax(demands.divided_bytes, operand_bytes(operand));
    }
    demands.least_part = fmax(demands.least_part, scheduled->least_part);
    if (step_is_product(&scheduled->step) && !scheduled->step.operands[2].follows) {
        double bytes = operand_bytes(&scheduled->step.operands[2]);
        double share = bytes / nominal_core.memory_bytes / (weights_share * scheduled->work);
        /* Such a product's weights matter only where they outweigh a block's values. */
        if (is_on_small_values(demands, scheduled))
            share = fmin(share, bytes / (2 * demands.largest_bytes));
        demands.weight_bytes += bytes;
        demands.least_share = fmax(demands.least_share, fmin(share, 1));
    }
    return demands;
}

double scheduled_work(const scheduled_step *scheduled)
{
    load load = step_load(&scheduled->step);
    /* A product of few rows reads its weights once, so they are never in cache. */
    if (scheduled_has_few_rows(scheduled))
        load.uncached_bytes = operand_bytes(&scheduled->step.operands[2]);
    return load_work(load);
}

static bool has_own_grid(const scheduled_step *scheduled)
{
    return scheduled->columns || scheduled->cyclic.tile_rows;
}

/* The parts that a step could be cut into, if it were a group on its own. */
static int64_t own_rows(const scheduled_step *scheduled, const weft_options *options)
{
    if (has_own_grid(scheduled) || options->grid_seed)
        return scheduled_rows(scheduled);
    if (options->tile)
        return scheduled->leading;
    return scheduled_has_few_rows(scheduled) ? 1 : scheduled_rows(scheduled);
}

/* Whether a long step had better have a task of its own: others that read the group's results
 * would wait for it. */
static bool would_delay(const fusion_group *group, const scheduled_step *scheduled)
{
    if (scheduled->work < GRAIN_TIME)
        return false;
    bool delays = false;
    for (size_t i = 0; i < group->step_count; i++)
        delays |= group->steps[i]->buffers[0]->last_step > scheduled->index;
    return delays;
}

static bool cyclic_layouts_equal(cyclic_layout a, cyclic_layout b)
{
    return a.tile_rows == b.tile_rows && a.tile_columns == b.tile_columns &&
           a.first_row == b.first_row && a.first_column == b.first_column && a.run == b.run &&
           a.ranks == b.ranks && a.is_lower == b.is_lower;
}

/* Whether each element of a step's result reads only the same element of an operand. */
static bool is_elementwise_in(const scheduled_step *scheduled, int index)
{
    const step *step = &scheduled->step;
    const operand *operand = &step->operands[index];
    bool is_of_result = step->primitive == PRIMITIVE_MAP || step->primitive == PRIMITIVE_COPY ||
                        index == step->epilogue.residual ||
                        (step->primitive == PRIMITIVE_SCATTER && index == 1);
    return is_of_result && !scheduled->offsets[index] && operand_is_dense(operand) &&
           shape_count(&operand->shape) == shape_count(&scheduled->buffers[index]->shape);
}

/* Whether a step joins a group with columns, and if so gives it those. It must read some of the
 * group's results, and each of them element by element. */
static bool takes_grid_of(const fusion_group *group, scheduled_step *scheduled)
{
    const scheduled_step *first = group->steps[0];
    bool is_connected = false;
    for (int i = 1; i < scheduled->step.operand_count; i++) {
        const scheduled_step *writer = scheduled->buffers[i]->writer;
        if (writer && writer->index >= first->index && !is_elementwise_in(scheduled, i))
            return false;
        is_connected |= writer && writer->index >= first->index;
    }
    if (!is_connected || !group->columns || group->step_count == MOST_STEPS)
        return false;
    if (has_own_grid(scheduled))
        return scheduled->columns == group->columns && scheduled->cyclic.tile_rows &&
               cyclic_layouts_equal(scheduled->cyclic, first->cyclic);
    const buffer *result = scheduled->buffers[0];
    return scheduled->step.primitive <= PRIMITIVE_COPY &&
           !buffer_needs_rows(result, group->columns) &&
           scheduled_take_columns(scheduled, group->columns);
}

/* Whether a step sums over its operand's tiles, as the last level of a long sum does. Each of its
 * tasks then waits for many others, perhaps on other ranks, and so would all that shared one. */
static bool is_barrier(const scheduled_step *scheduled, int workers)
{
    return scheduled->step.primitive == PRIMITIVE_REDUCE && scheduled->buffers[1]->writer &&
           operand_alignment(scheduled, 1) < min_int(workers, scheduled_rows(scheduled));
}

/* Whether a step gathers a few computed elements. It may wait for any tile of its table, and it has
 * so few rows that it would make a large step's tiles coarse. */
static bool is_probe(const scheduled_step *scheduled)
{
    return scheduled->step.primitive == PRIMITIVE_GATHER && scheduled->buffers[1]->writer &&
           scheduled->work < TINY_TIME;
}

/* Whether a group of so many rows could not be cut finely enough. `loses_rows` says that it has
 * fewer than one of its steps. Only the CPU has blocks. */
static bool is_too_coarse(demands demands, int64_t rows, bool loses_rows, bool is_for_devices,
                          const weft_options *options)
{
    bool is_lean = options_allow_lean_steps(options);
    double row_bytes = demands.largest_bytes / (double)rows;
    if (is_for_devices)
        return loses_rows && row_bytes > DEVICE_ROW_BYTES;
    return (loses_rows && row_bytes > (is_lean ? LEAN_BYTES : 2 * BLOCK_BYTES)) ||
           demands.least_share * demands.largest_bytes >
               fmax(is_lean ? LEAN_BYTES : BLOCK_BYTES, row_bytes);
}

/* The terms of sums must all be in one group, or some would be stored whole. So the group has
 * nothing else that could end it early: only their sums, and what follows from those row by row. */
static bool suits_terms(const fusion_group *group, const scheduled_step *scheduled, int64_t rows)
{
    int64_t computation = group->steps[0]->computation;
    if (scheduled->computation || !computation)
        return scheduled->computation == computation;
    bool suits = false;
    for (int i = 1; i < scheduled->step.operand_count; i++) {
        ptrdiff_t writer = run_writer(group_steps(group), scheduled->buffers[i]);
        suits |= writer >= 0 && (group->steps[writer]->computation || rows == group->rows);
    }
    return suits;
}

/* Decides whether a step joins the group before it. Returns the rows of both together, or 0. */
static int64_t rows_with(const fusion_group *group, scheduled_step *scheduled,
                         const weft_options *options, const division *division)
{
    bool is_for_devices = division_rules(division, group->kinds_anywhere);
    int workers = is_for_devices ? division->place_count : options->workers;
    int64_t places = division->ranks ? division->place_count : options->rank_count;
    if (has_own_grid(group->steps[0]) || has_own_grid(scheduled))
        return takes_grid_of(group, scheduled)
                   ? common_divisor(group->rows, scheduled_rows(scheduled))
                   : 0;
    int64_t own = own_rows(scheduled, options);
    int64_t rows = common_divisor(group->rows, own);
    bool is_connected = false;
    for (int i = 1; i < scheduled->step.operand_count; i++) {
        const scheduled_step *writer = scheduled->buffers[i]->writer;
        if (writer && writer->index >= group->steps[0]->index) {
            is_connected = true;
            rows = common_divisor(rows, operand_alignment(scheduled, i));
        }
    }
    bool loses_nothing = rows == group->rows && rows == own;
    if (group->step_count == MOST_STEPS || !suits_terms(group, scheduled, rows))
        return 0;
    if (group->steps[0]->computation && scheduled->fields == group->fields &&
        rows >= min_int(workers, MANY_TERM_ROWS))
        return rows;
    /* A step that only reads the group's fields can follow them to their ranks. */
    if (scheduled->fields != group->fields && (scheduled->fields || !is_connected))
        return 0;
    if (group->fields && (rows % group->fields || rows < group->fields * places))
        return 0;
    if (options->grid_seed)
        return rows > 1 || loses_nothing ? rows : 0;
    if (options->tile)
        return loses_nothing && (rows > 1 || !would_delay(group, scheduled)) ? rows : 0;

    double work = group->work + scheduled->work;
    bool all_tiny =
        scheduled->work < TINY_TIME && group->work < TINY_TIME * (double)group->step_count;
    demands demands = add_demands(group->demands, scheduled);
    bool must_spread = (is_for_devices ? fmin(workers, demands.divided_bytes / LOCAL_BYTES)
                                       : ranks_to_read_on(demands, options)) > (double)rows;
    if (!must_spread && (work < INLINE_TIME || (all_tiny && (is_connected || work < GRAIN_TIME))))
        return rows;
    if (!is_connected && (is_barrier(group->steps[0], workers) || is_barrier(scheduled, workers)))
        return 0;
    if ((is_probe(scheduled) && rows < group->rows) || (is_probe(group->steps[0]) && rows < own))
        return 0;
    bool keeps_workers_busy = rows % workers == 0 || rows >= 4 * (int64_t)workers;
    /* A slight step gains little from parts of its own, and alone it might have to fetch much, as a
     * gather does. */
    bool is_slight = is_connected && rows == group->rows && rows >= MANY_ROWS &&
                     SLIGHT_RATIO * scheduled->work < group->work;
    if (!keeps_workers_busy && !is_slight &&
        (!loses_nothing || !is_connected || would_delay(group, scheduled)))
        return 0;
    return is_too_coarse(demands, rows, !loses_nothing, is_for_devices, options) ? 0 : rows;
}

static bool may_be_overlapped(const scheduled_step *scheduled)
{
    primitive primitive = scheduled->step.primitive;
    return (primitive <= PRIMITIVE_EMBED || primitive == PRIMITIVE_SCATTER) &&
           !has_own_grid(scheduled) && !scheduled->fields && !scheduled->nan_check &&
           !scheduled->computation && scheduled->kinds_anywhere == KIND_BIT(DEVICE_CPU);
}

/* Whether a step could join a group by having it compute halos. */
static bool could_overlap(const fusion_group *group, const scheduled_step *scheduled,
                          const weft_options *options)
{
    bool could = may_be_overlapped(scheduled) && !options->tile, is_connected = false;
    for (size_t j = 0; j < group->step_count && j < MOST_OVERLAPPED_STEPS && could; j++)
        could = may_be_overlapped(group->steps[j]);
    for (int i = 1; i < scheduled->step.operand_count; i++)
        is_connected |= run_writer(group_steps(group), scheduled->buffers[i]) >= 0;
    return could && is_connected && !options_allow_lean_steps(options);
}

/* Adds the next step to a group of so many rows whose blocks overlap, if every worker can then have
 * a block that fits the cache and repeats little. */
static bool joins_with_overlap(fusion_group *group, int64_t rows, const weft_options *options)
{
    if (2 * group->step_count >= MOST_OVERLAPPED_STEPS) /* each may need a copy */
        return false;
    step_run run = {group->steps, group->step_count + 1, rows};
    demands demands = add_demands(group->demands, run.steps[group->step_count]);
    double least = overlap_share(run) / repeated_share;
    double part = fmax(least, 1 / (double)rows);
    if (!options->grid_seed &&
        (part * options->workers > 1 || part * demands.largest_bytes > BLOCK_BYTES))
        return false;
    group->overlaps = true;
    group->demands.least_part = fmax(group->demands.least_part, fmin(least, 1));
    return true;
}

static int64_t rows_with_overlap(fusion_group *group, scheduled_step *scheduled,
                                 const weft_options *options, const division *division)
{
    int64_t rows = rows_with(group, scheduled, options, division);
    if (rows && (!group->overlaps || joins_with_overlap(group, rows, options)))
        return rows;
    rows = common_divisor(group->rows, scheduled_rows(scheduled));
    return could_overlap(group, scheduled, options) && joins_with_overlap(group, rows, options)
               ? rows
               : 0;
}

/* The bytes that an accelerator would hold for one task with all of a group's rows. */
typedef struct task_memory {
    double shared;     /* of operands that a smaller tile would need whole too */
    double held, peak; /* of the other operands and the results: after the last step, and at most */
    double largest;
} task_memory;

static bool is_first_use(const scheduled_step *scheduled, int index)
{
    for (int i = 1; i < index; i++)
        if (scheduled->buffers[i] == scheduled->buffers[index])
            return false;
    return true;
}

/* `first` is the index of the group's first step. */
static task_memory memory_with(task_memory memory, const scheduled_step *scheduled, size_t first,
                               const division *division)
{
    double result = (double)buffer_bytes(scheduled->buffers[0]), shared = 0, freed = 0;
    memory.held += result;
    memory.largest = fmax(memory.largest, result);
    for (int i = 1; i < scheduled->step.operand_count; i++) {
        const operand *operand = &scheduled->step.operands[i];
        const buffer *source = scheduled->buffers[i];
        double whole = (double)buffer_bytes(source);
        if (!is_first_use(scheduled, i))
            continue;
        if (source->writer && source->writer->index >= first)
            freed += source->last_step == scheduled->index && !source->is_output ? whole : 0;
        else if (source->constant && whole < division->cut_bytes)
            shared += whole;
        else
            *(operand->follows && operand->strides[0] ? &memory.held : &shared) +=
                operand_bytes(operand);
    }
    /* A step that fills the bound by itself leaves room for slight ones after it. */
    memory.shared += fmin(shared, 0.875 * division->shared_bytes);
    memory.peak = fmax(memory.peak, memory.held);
    memory.held -= freed;
    return memory;
}

/* Whether a tile of one row would leave an accelerator enough room. */
static bool fits_devices(task_memory memory, int64_t rows, const division *division)
{
    return memory.shared <= division->shared_bytes &&
           memory.peak / (double)rows <= division->aim.total / 2 &&
           memory.largest / (double)rows <= division->aim.largest / 2;
}

static void add_step(fusion_group *group, const scheduled_step *scheduled)
{
    group->step_count++;
    group->work += scheduled->work;
    group->load = load_add(group->load, step_load(&scheduled->step));
    group->demands = add_demands(group->demands, scheduled);
}

/* A task writes only its own rows of a tensor. So an overlapped step whose result leaves the group
 * writes to scratch memory, where the group's other steps read it, and a copy follows. */
static void copy_out(graph *graph, fusion_group *group, scheduled_step **steps)
{
    step_run run = group_steps(group);
    bool is_overlapped[MOST_OVERLAPPED_STEPS] = {0};
    if (group->overlaps)
        overlap_mark(run, is_overlapped);
    group->steps = steps;
    for (size_t j = 0; j < run.count; j++) {
        scheduled_step *scheduled = *steps++ = run.steps[j];
        const buffer *result = scheduled->buffers[0];
        if (!group->overlaps || !is_overlapped[j] ||
            !(result->is_output || result->last_step > run.steps[run.count - 1]->index))
            continue;
        scheduled_step *copy = *steps++ = scheduled_copy_result(graph, scheduled);
        copy->work = scheduled_work(copy);
        copy->kinds = copy->kinds_anywhere = KIND_BIT(DEVICE_CPU);
        add_step(group, copy);
        for (scheduled_step *const *reader = run.steps + j; reader < run.steps + run.count;
             reader++)
            for (int i = 1; i < (*reader)->step.operand_count; i++)
                if ((*reader)->buffers[i] == result)
                    (*reader)->buffers[i] = scheduled->buffers[0];
    }
}

static void copy_overlapped_results(graph *graph, step_list *list, fusion_group *groups,
                                    size_t count)
{
    list->steps = graph_alloc(graph, 2 * list->count, sizeof(scheduled_step *));
    list->count = 0;
    for (fusion_group *group = groups; group < groups + count; group++) {
        copy_out(graph, group, list->steps + list->count);
        list->count += group->step_count;
    }
    steps_number(list);
}

fusion_group *groups_choose(graph *graph, step_list *list, const weft_options *options,
                            const division *division, size_t *count)
{
    fusion_group *groups = graph_alloc(graph, list->count, sizeof *groups);
    fusion_group *current = NULL;
    task_memory memory = {0};
    bool has_overlaps = false;
    *count = 0;
    for (size_t i = 0; i < list->count; i++) {
        scheduled_step *scheduled = list->steps[i];
        scheduled_check_columns(scheduled);
        bool may_join = current && scheduled->kinds_anywhere == current->kinds_anywhere &&
                        i != list->calibration_count;
        int64_t rows = may_join ? rows_with_overlap(current, scheduled, options, division) : 0;
        if (rows && !current->columns && scheduled->kinds_anywhere != KIND_BIT(DEVICE_CPU)) {
            memory = memory_with(memory, scheduled, current->steps[0]->index, division);
            rows = fits_devices(memory, rows, division) ? rows : 0;
        }
        if (!rows) {
            memory = memory_with((task_memory){0}, scheduled, i, division);
            current = &groups[(*count)++];
            *current = (fusion_group){&list->steps[i], .columns = scheduled->columns,
                                      .kinds = ALL_KINDS, scheduled->kinds_anywhere};
        }
        current->kinds &= scheduled->kinds;
        current->fields = max_int(current->fields, scheduled->fields);
        current->rows = rows ? rows : own_rows(scheduled, options);
        add_step(current, scheduled);
        has_overlaps |= current->overlaps;
    }
    if (has_overlaps)
        copy_overlapped_results(graph, list, groups, *count);
    return groups;
}
