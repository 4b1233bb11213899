#include "sched/layout/index_map.h"

#include <string.h>

index_map index_map_identity(const weft_shape *shape)
{
    index_map map = {shape->rank};
    for (int axis = 0; axis < shape->rank; axis++) {
        map.patch[axis] = (extent){0, shape->dims[axis]};
        map.rules[axis] = shape->dims[axis] > 1 ? (index_rule){axis, 0, 1} : (index_rule){0};
    }
    return map;
}

int64_t index_map_volume(const index_map *map)
{
    int64_t volume = 1;
    for (int axis = 0; axis < map->rank; axis++)
        volume *= extent_length(map->patch[axis]);
    return volume;
}

bool patches_equal(const index_map *a, const index_map *b)
{
    return !memcmp(a->patch, b->patch, sizeof a->patch);
}

static int next_long_axis(const weft_shape *shape, int axis)
{
    while (axis < shape->rank && shape->dims[axis] == 1)
        axis++;
    return axis;
}

/* Whether a reshape only adds and removes axes of length 1. Both shapes have as many elements. */
static bool keeps_long_axes(const weft_shape *from, const weft_shape *to)
{
    for (int i = next_long_axis(from, 0), j = next_long_axis(to, 0); i < from->rank;
         i = next_long_axis(from, i + 1), j = next_long_axis(to, j + 1))
        if (from->dims[i] != to->dims[j])
            return false;
    return true;
}

bool node_maps_indices(const node *x)
{
    if (x->kind == NODE_RESHAPE)
        return keeps_long_axes(&x->inputs[0]->shape, &x->shape);
    for (int axis = 0; x->kind == NODE_EMBED && axis < x->shape.rank; axis++)
        if (x->parameters->step[axis] != 1)
            return false;
    return node_is_view(x) || x->kind == NODE_CONCAT || x->kind == NODE_EMBED;
}

static int64_t divide_down(int64_t a, int64_t b)
{
    return a / b - (a % b < 0);
}

/* Keeps the elements that read this range of one of the node's axes, and counts from its start. */
static bool keep_range(index_map *map, int axis, extent range)
{
    index_rule *rule = &map->rules[axis];
    int64_t start = rule->start -= range.begin, step = rule->step, last = extent_length(range) - 1;
    if (!step)
        return start >= 0 && start <= last;
    extent reading =
        step > 0 ? (extent){-divide_down(start, step), divide_down(last - start, step) + 1}
                 : (extent){-divide_down(last - start, -step), divide_down(start, -step) + 1};
    map->patch[rule->along] = extent_meet(map->patch[rule->along], reading);
    return extent_length(map->patch[rule->along]) > 0;
}

/* Where an input of a concat or an embed lies along an axis of the result. */
static extent range_of_input(const node *x, int input, int axis)
{
    int64_t begin = x->kind == NODE_EMBED ? x->parameters->start[axis] : 0;
    for (int i = 0; i < input && axis == node_axis(x); i++)
        begin += x->inputs[i]->shape.dims[axis];
    return (extent){begin, begin + x->inputs[input]->shape.dims[axis]};
}

static void follow_view(const index_map *map, const node *x, index_rule *rules)
{
    const node_parameters *parameters = x->parameters;
    memset(rules, 0, sizeof map->rules);
    for (int axis = 0, kept = -1; axis < x->shape.rank; axis++) {
        index_rule rule = map->rules[axis];
        if (x->kind == NODE_TRANSPOSE)
            rules[parameters->order[axis]] = rule;
        else if (x->kind == NODE_SLICE)
            rules[axis] = (index_rule){
                rule.along, parameters->start[axis] + parameters->step[axis] * rule.start,
                parameters->step[axis] * rule.step};
        else if (x->kind == NODE_BROADCAST)
            rules[axis] = rule;
        else if (x->shape.dims[axis] > 1)
            rules[kept = next_long_axis(&x->inputs[0]->shape, kept + 1)] = rule;
    }
}

bool index_map_follow(const index_map *map, const node *x, int input, index_map *followed)
{
    const weft_shape *shape = &x->inputs[input]->shape;
    *followed = *map;
    if (node_is_view(x))
        follow_view(map, x, followed->rules);
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!node_is_view(x) && !keep_range(followed, axis, range_of_input(x, input, axis)))
            return false;
        if (shape->dims[axis] == 1)
            followed->rules[axis] = (index_rule){0};
    }
    return true;
}

view index_map_view(const index_map *map, const view *source)
{
    const operand *from = &source->operand;
    view mapped = {source->buffer,
                   source->offset,
                   {from->dtype, .constant = from->constant, {(int)map->rank}}};
    for (int axis = 0; axis < map->rank; axis++)
        mapped.operand.shape.dims[axis] = extent_length(map->patch[axis]);
    for (int axis = 0; axis < from->shape.rank; axis++) {
        index_rule rule = map->rules[axis];
        mapped.offset +=
            (rule.start + rule.step * map->patch[rule.along].begin) * from->strides[axis];
        if (extent_length(map->patch[rule.along]) > 1)
            mapped.operand.strides[rule.along] += rule.step * from->strides[axis];
    }
    return mapped;
}
