#include "codelets/gpu/rows.h"

#include "base/memory.h"
#include "codelets/gpu/kernels.h"
#include "codelets/gpu/launch.h"
#include "codelets/gpu/move.h"

typedef teams team_maker(int64_t count, int64_t length, bool terms_adjoin);

/* The parameters for the rows of operand 1, which are made of its axes from `split` on. */
static row_parameters rows_of(const step *step, int split, team_maker *make_teams)
{
    const operand *x = &step->operands[1];
    row_parameters p = {
        .combine = step->combine,
        .last = step->last,
        .logarithm = step->logarithm,
        .rows = view_of(x, 0, split),
        .terms = view_of(x, split, x->shape.rank),
    };
    p.teams =
        make_teams(shape_span(&x->shape, 0, split), shape_span(&x->shape, split, x->shape.rank),
                   view_closeness(&p.terms) <= view_closeness(&p.rows));
    return p;
}

static row_parameters reduction_of(const step *step)
{
    return rows_of(step, step->operands[0].shape.rank, teams_split);
}

static size_t parts_bytes(const teams *teams, weft_dtype dtype)
{
    size_t parts = teams->parts.value;
    return parts > 1 ? memory_round_up(teams->count * parts * weft_dtype_size(dtype)) : 0;
}

/* The parameters for the rows that an earlier pass has made, with one value for each part. */
static row_parameters rows_of_parts(const teams *first, scalar_id combine, team_maker *make_teams)
{
    return (row_parameters){.combine = combine,
                            .teams = make_teams(first->count, first->parts.value, true),
                            .rows = view_linear(first->parts.value),
                            .terms = view_linear(1)};
}

static weft_error *launch_rows(const device_call *call, program_id program, row_parameters p,
                               device_pointer to, device_pointer from, device_pointer parts)
{
    return device_launch(call->device, program, step_dtype(call->step),
                         LAUNCH(teams_group_count(&p.teams), p, to, from, parts));
}

static const device_pointer none;

weft_error *prepare_reduction(const step *step, kernel_setup *setup)
{
    row_parameters p = reduction_of(step);
    setup->scratch_bytes = parts_bytes(&p.teams, weft_dtype_wide(step->operands[0].dtype));
    return NULL;
}

weft_error *launch_second_pass(const device_call *call, const teams *first, scalar_id combine,
                               device_pointer to, weft_dtype dtype)
{
    row_parameters p = rows_of_parts(first, combine, teams_whole);
    return device_launch(call->device, PROGRAM_REDUCE, weft_dtype_wide(dtype),
                         LAUNCH_INTO(dtype, teams_group_count(&p.teams), p, to, call->scratch));
}

static weft_error *launch_rows_into(const device_call *call, program_id program, row_parameters p,
                                    device_pointer to, weft_dtype dtype)
{
    return device_launch(call->device, program, step_dtype(call->step),
                         LAUNCH_INTO(dtype, teams_group_count(&p.teams), p, to, call->data[1]));
}

weft_error *launch_reduce(const device_call *call)
{
    row_parameters p = reduction_of(call->step);
    weft_dtype dtype = call->step->operands[0].dtype;
    if (p.teams.parts.value == 1)
        return launch_rows_into(call, PROGRAM_REDUCE, p, call->data[0], dtype);
    TRY(launch_rows_into(call, PROGRAM_REDUCE, p, call->scratch, weft_dtype_wide(dtype)));
    return launch_second_pass(call, &p.teams, call->step->combine, call->data[0], dtype);
}

weft_error *launch_argreduce(const device_call *call)
{
    row_parameters p = reduction_of(call->step);
    if (p.teams.parts.value == 1)
        return launch_rows(call, PROGRAM_ARGREDUCE, p, call->data[0], call->data[1], none);
    TRY(launch_rows(call, PROGRAM_ARGREDUCE, p, call->scratch, call->data[1], none));
    p.teams = teams_whole(p.teams.count, p.teams.parts.value, true);
    p.follows_pass = true;
    return launch_rows(call, PROGRAM_ARGREDUCE, p, call->data[0], call->data[1], call->scratch);
}

/* Teams whose lanes have one term each. */
static teams scanning_teams(int64_t count, int64_t length, bool terms_adjoin)
{
    (void)terms_adjoin; /* the terms of the result always adjoin */
    uint32_t bits = 0;
    while (bits < GROUP_BITS && 1 << bits < length)
        bits++;
    return (teams){(uint32_t)count,
                   (uint32_t)length,
                   bits,
                   true,
                   1U << bits,
                   divisor_of(divide_up(length, 1 << bits))};
}

static row_parameters scan_of(const step *step)
{
    row_parameters p = rows_of(step, step->operands[1].shape.rank - 1, scanning_teams);
    p.combine = SCALAR_ADD;
    return p;
}

weft_error *prepare_prefix(const step *step, kernel_setup *setup)
{
    setup->scratch_bytes = 0;
    for (teams level = scan_of(step).teams; level.parts.value > 1;
         level = scanning_teams(level.count, level.parts.value, true))
        setup->scratch_bytes += parts_bytes(&level, step_dtype(step));
    return NULL;
}

/* Rows longer than a work-group first have their parts summed, and those sums scanned. */
static weft_error *scan(const device_call *call, row_parameters p, device_pointer to,
                        device_pointer from, device_pointer scratch)
{
    size_t bytes = parts_bytes(&p.teams, step_dtype(call->step));
    if (!bytes)
        return launch_rows(call, PROGRAM_PREFIX, p, to, from, none);
    TRY(launch_rows(call, PROGRAM_REDUCE, p, scratch, from, none));
    TRY(scan(call, rows_of_parts(&p.teams, SCALAR_ADD, scanning_teams), scratch, scratch,
             device_advance(scratch, (int64_t)bytes)));
    return launch_rows(call, PROGRAM_PREFIX, p, to, from, scratch);
}

weft_error *launch_prefix(const device_call *call)
{
    return scan(call, scan_of(call->step), call->data[0], call->data[1], call->scratch);
}

static size_t sort_list_bytes(const step *step)
{
    return memory_round_up(shape_bytes(&step->operands[1].shape, WEFT_INT64));
}

static bool sort_keeps_all(const step *step)
{
    return last_dim(&step->operands[0]) == last_dim(&step->operands[1]);
}

weft_error *prepare_sort(const step *step, kernel_setup *setup)
{
    setup->scratch_bytes = (sort_keeps_all(step) ? 1 : 2) * sort_list_bytes(step);
    return NULL;
}

/* The passes write two lists in turn, and end with the first. That is the result, unless only the
 * start of each row is wanted. */
weft_error *launch_sort(const device_call *call)
{
    const operand *x = &call->step->operands[1];
    sort_parameters p = {(uint32_t)shape_count(&x->shape), call->step->combine == SCALAR_MAX, 1,
                         divisor_of(last_dim(x)), view_of(x, 0, x->shape.rank - 1)};
    device_pointer lists[] = {call->data[0], call->scratch};
    if (!sort_keeps_all(call->step))
        lists[0] = device_advance(call->scratch, (int64_t)sort_list_bytes(call->step));
    int left = 0;
    while (2 << left < last_dim(x))
        left++;
    for (; left >= 0; left--, p.run *= 2)
        TRY(device_launch(
            call->device, PROGRAM_SORT, x->dtype,
            LAUNCH(groups_for(p.count), p, lists[left % 2], call->data[1], lists[1 - left % 2])));
    if (sort_keeps_all(call->step))
        return NULL;
    operand kept = {WEFT_INT64, .shape = x->shape};
    operand_make_dense(&kept);
    kept.shape = call->step->operands[0].shape;
    return launch_densify(call->device, call->data[0], &kept, lists[0]);
}

static weft_error *launch_whole_rows(const device_call *call, program_id program)
{
    const step *step = call->step;
    row_parameters p = rows_of(step, step->operands[1].shape.rank - 1, teams_whole);
    element_set_real(weft_dtype_wide(step_dtype(step)), &p.epsilon, 0, step->epsilon);
    return launch_rows_into(call, program, p, call->data[0], step->operands[0].dtype);
}

weft_error *launch_softmax(const device_call *call)
{
    return launch_whole_rows(call, PROGRAM_SOFTMAX);
}

weft_error *launch_normalize(const device_call *call)
{
    return launch_whole_rows(call, PROGRAM_NORMALIZE);
}
