/* Ops on boxes in an image. */
#include <math.h>
#include <stdlib.h>

#include "graph/ops/sampling.h"
#include "graph/ops/support.h"

/* The samples of all regions have the axes [1, box, row, column, down, across]: two for the bins,
 * and two for the samples within a bin. */
enum { BINS = 2, SAMPLES = 4, REGION_RANK = 6 };

/* Lays a vector along one of the REGION_RANK axes. */
static node *lined_up(node *vector, int axis)
{
    weft_shape shape = {REGION_RANK, {1, 1, 1, 1, 1, 1}};
    shape.dims[axis] = node_count(vector);
    return emit_reshape(vector, &shape);
}

static node *counting(lowering *op, int64_t count, int axis)
{
    return lined_up(emit_iota(op->graph, count), axis);
}

static node *box_column(node *boxes, int64_t column)
{
    return lined_up(emit_slice_axis(boxes, 1, column, 1, 1), 1);
}

/* Boxes differ in how many samples they need. All get the greatest number, so that lowering waits
 * for that one value alone. */
static int64_t most_samples(lowering *op, node *counts)
{
    node *most = emit_reduce(SCALAR_MAX, emit_cast(counts, WEFT_INT64), axes_from(0, REGION_RANK));
    int64_t count = max_int(op_single_value(op, most, "the number of samples"), 1);
    expect_range(op, "the number of samples in a bin", count, 1, INT32_MAX);
    return count;
}

static node *sample_regions(lowering *op, node *image, const taps *axes, scalar_id combine)
{
    node *x = op->inputs[0];
    const int64_t *dims = x->shape.dims;
    node *pixels = emit_reshape(channels_last(x), SHAPE(1, dims[0] * dims[2] * dims[3], dims[1]));
    image = FORMULA("min(a, b)", unsigned_index(image, dims[0]),
                    emit_integer(op->graph, WEFT_INT64, dims[0]));
    return sample_images(pixels, image, axes, 2, combine);
}

static node *combine_samples(scalar_id combine, node *samples)
{
    axis_set within = 3U << SAMPLES;
    return channels_second(emit_remove_axes(emit_reduce(combine, samples, within), within | 1U));
}

/* `counts` gets how many samples each box has along this axis of a bin. */
static taps aligned_taps(lowering *op, int axis, node **counts)
{
    static const char *const transforms[] = {"half_pixel", "output_half_pixel", NULL};
    node *x = op->inputs[0], *boxes = op->inputs[1];
    bool shifts = op->opset >= 16 && !op_choice(op, "coordinate_transformation_mode", transforms);
    const char *name = axis ? "output_width" : "output_height";
    int64_t bins = op_bounded(op, name, 1, 1, INT32_MAX);
    int64_t ratio = op_bounded(op, "sampling_ratio", 0, 0, INT32_MAX);
    node *scale = scalar_like(x, op_real(op, "spatial_scale", 1));
    const char *placed = shifts ? "a * b - 0.5" : "a * b";
    node *start = FORMULA(placed, box_column(boxes, 1 - axis), scale);
    node *end = FORMULA(placed, box_column(boxes, 3 - axis), scale);
    node *bin = FORMULA(shifts ? "(b - a) / c" : "max(b - a, 1) / c", start, end,
                        scalar_like(x, (double)bins));
    *counts = ratio ? scalar_like(x, (double)ratio) : FORMULA("max(ceil(a), 0)", bin);
    /* Past its own count a box repeats its last sample, which leaves a maximum as it is. */
    node *samples = counting(op, ratio ? ratio : most_samples(op, *counts), SAMPLES + axis);
    node *coordinates = FORMULA("a + b * c + min(d + 0.5, max(e, 1) - 0.5) * c / max(e, 1)", start,
                                emit_cast(counting(op, bins, BINS + axis), x->dtype), bin,
                                emit_cast(samples, x->dtype), *counts);
    node *length = scalar_like(x, (double)x->shape.dims[2 + axis]);
    node *inside = FORMULA("and(and(less_equal(-1, a), less_equal(a, b)), less(0, c))", coordinates,
                           length, *counts);
    taps result = taps_around(FORMULA("clip(a, 0, b - 1)", coordinates, length),
                              x->shape.dims[2 + axis], SAMPLE_LINEAR, BORDER_EDGE);
    for (int tap = 0; tap < result.count; tap++)
        result.weights[tap] = FORMULA("where(b, a, 0)", result.weights[tap], inside);
    return result;
}

static void lower_roi_align(lowering *op)
{
    static const char *const modes[] = {"avg", "max", NULL};
    node *x = op->inputs[0], *boxes = op->inputs[1];
    expect_rank(op, "X", x, 4);
    expect_rank(op, "rois", boxes, 2);
    op_operand(op, 1, "rois", SHAPE(boxes->shape.dims[0], 4));
    node *image = lined_up(op_indices(op, 2, "batch_indices", SHAPE(boxes->shape.dims[0])), 1);
    scalar_id combine = op_choice(op, "mode", modes) ? SCALAR_MAX : SCALAR_ADD;
    taps axes[2];
    for (int axis = 0; axis < 2; axis++) {
        node *counts = NULL;
        axes[axis] = aligned_taps(op, axis, &counts);
        for (int tap = 0; tap < axes[axis].count && combine == SCALAR_ADD; tap++) {
            node *weights = axes[axis].weights[tap];
            node *samples = emit_cast(places_along(weights, SAMPLES + axis), x->dtype);
            axes[axis].weights[tap] =
                FORMULA("where(less(c, b), a / b, 0)", weights, counts, samples);
        }
    }
    op->outputs[0] = combine_samples(combine, sample_regions(op, image, axes, combine));
}

/* One tap for each pixel of a bin. A short bin repeats its last, and an empty one has weight 0. */
static taps pooled_taps(lowering *op, int axis, int64_t bin_count)
{
    static const char rounded[] = "clip(round_away(a * b), -1000000000, 1000000000)";
    node *x = op->inputs[0], *boxes = op->inputs[1];
    expect_range(op, "pooled_shape", bin_count, 1, INT32_MAX);
    node *scale = scalar_like(x, op_real(op, "spatial_scale", 1));
    node *first = emit_cast(FORMULA(rounded, box_column(boxes, 2 - axis), scale), WEFT_INT64);
    node *last = emit_cast(FORMULA(rounded, box_column(boxes, 4 - axis), scale), WEFT_INT64);
    node *size = FORMULA("max(b - a + 1, 1)", first, last),
         *bins = counting(op, bin_count, BINS + axis);
    node *count = emit_integer(op->graph, WEFT_INT64, bin_count);
    node *length = emit_integer(op->graph, WEFT_INT64, x->shape.dims[2 + axis]);
    node *start = FORMULA("clip(a + b * c / d, 0, e)", first, bins, size, count, length);
    node *end =
        FORMULA("clip(a + ((b + 1) * c + d - 1) / d, 0, e)", first, bins, size, count, length);
    node *steps = counting(op, most_samples(op, FORMULA("b - a", start, end)), SAMPLES + axis);
    return (taps){x->shape.dims[2 + axis],
                  1,
                  {FORMULA("max(min(a + c, b - 1), 0)", start, end, steps)},
                  {emit_cast(emit_binary(SCALAR_LESS, start, end), x->dtype)}};
}

static void lower_max_roi_pool(lowering *op)
{
    node *boxes = op->inputs[1];
    expect_rank(op, "X", op->inputs[0], 4);
    expect_rank(op, "rois", boxes, 2);
    op_operand(op, 1, "rois", SHAPE(boxes->shape.dims[0], 5));
    int_list bins = op_ints(op, "pooled_shape");
    expect_length(op, "pooled_shape", bins.count, 2);
    taps axes[2];
    for (int axis = 0; axis < 2; axis++)
        axes[axis] = pooled_taps(op, axis, bins.items[axis]);
    op->outputs[0] =
        combine_samples(SCALAR_MAX, sample_regions(op, box_column(boxes, 0), axes, SCALAR_MAX));
}

/* Non-maximum suppression. Each choice depends on those before it, so it runs while lowering. */

typedef struct candidate {
    int64_t box;
    float score, low[2], high[2];
} candidate;

typedef struct suppression {
    const float *boxes, *scores;
    int64_t box_count, most;
    float overlap, least_score;
    bool centred, has_least_score;
} suppression;

static int by_score(const void *first, const void *second)
{
    const candidate *a = first, *b = second;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score)
                                : (a->box > b->box) - (a->box < b->box);
}

static candidate read_candidate(const suppression *settings, int64_t box)
{
    candidate result = {box, settings->scores[box]};
    for (int axis = 0; axis < 2; axis++) {
        float a = settings->boxes[4 * box + axis], b = settings->boxes[4 * box + axis + 2];
        result.low[axis] = settings->centred ? a - b / 2 : fminf(a, b);
        result.high[axis] = settings->centred ? a + b / 2 : fmaxf(a, b);
    }
    return result;
}

static bool overlaps(const candidate *a, const candidate *b, float threshold)
{
    float common = 1, a_area = 1, b_area = 1;
    for (int axis = 0; axis < 2; axis++) {
        common *= fmaxf(fminf(a->high[axis], b->high[axis]) - fmaxf(a->low[axis], b->low[axis]), 0);
        a_area *= a->high[axis] - a->low[axis];
        b_area *= b->high[axis] - b->low[axis];
    }
    return common / (a_area + b_area - common) > threshold;
}

/* Chooses the boxes for one class of one image. It moves them to the front of `list`, and returns
 * their count. */
static int64_t suppress(const suppression *settings, candidate *list)
{
    int64_t count = 0, kept = 0;
    for (int64_t box = 0; box < settings->box_count; box++)
        if (settings->has_least_score ? settings->scores[box] > settings->least_score
                                      : !isnan(settings->scores[box]))
            list[count++] = read_candidate(settings, box);
    qsort(list, (size_t)count, sizeof *list, by_score);
    for (int64_t next = 0; next < count && kept < settings->most; next++) {
        int64_t rival = 0;
        while (rival < kept && !overlaps(&list[rival], &list[next], settings->overlap))
            rival++;
        if (rival == kept)
            list[kept++] = list[next];
    }
    return kept;
}

static float read_threshold(lowering *op, size_t index, const char *what)
{
    node *threshold = op_scalar(op, index, what);
    return threshold ? *(const float *)lower_value(op, threshold) : 0;
}

static void lower_non_max_suppression(lowering *op)
{
    node *boxes = op->inputs[0], *scores = op->inputs[1], *most = op_optional(op, 2);
    expect_rank(op, "scores", scores, 3);
    expect_dtype(op, "scores", scores, WEFT_FLOAT32);
    int64_t classes = scores->shape.dims[1], count = scores->shape.dims[2];
    expect_shape(op, "boxes", boxes, SHAPE(scores->shape.dims[0], count, 4));
    suppression settings = {.box_count = count,
                            .centred = op_flag(op, "center_point_box", false),
                            .has_least_score = op_optional(op, 4)};
    settings.most =
        most ? clamp_int(op_single_value(op, most, "max_output_boxes_per_class"), 0, count) : 0;
    settings.overlap = read_threshold(op, 3, "iou_threshold");
    settings.least_score = read_threshold(op, 4, "score_threshold");
    const float *all_boxes = lower_value(op, boxes), *all_scores = lower_value(op, scores);

    int64_t lines = settings.most ? scores->shape.dims[0] * classes : 0, found = 0;
    candidate *list = graph_alloc(op->graph, (size_t)count + 1, sizeof *list);
    int64_t *chosen =
        graph_alloc(op->graph, (size_t)(lines * settings.most) + 1, 3 * sizeof *chosen);
    for (int64_t line = 0; line < lines; line++) {
        settings.boxes = all_boxes + line / classes * count * 4;
        settings.scores = all_scores + line * count;
        for (int64_t index = 0, kept = suppress(&settings, list); index < kept; index++, found++) {
            chosen[3 * found] = line / classes;
            chosen[3 * found + 1] = line % classes;
            chosen[3 * found + 2] = list[index].box;
        }
    }
    op->outputs[0] = emit_constant(op->graph, WEFT_INT64, SHAPE(found, 3), chosen);
}

const op_entry detection_ops[] = {
    {"RoiAlign", NULL, 10, 0, 3, 3, 1, DTYPES_REAL, 4, 0, lower_roi_align,
     "Pools interpolated samples from a grid of bins in each box", .signature = "T T _ -> T",
     .attributes = "int output_height output_width sampling_ratio; float spatial_scale; string "
                   "coordinate_transformation_mode>=16 mode"},
    {"MaxRoiPool", NULL, 1, 0, 2, 2, 1, DTYPES_REAL, 4, 0, lower_max_roi_pool,
     "The greatest pixel in each of a grid of bins in each box",
     .attributes = "ints pooled_shape; float spatial_scale"},
    {"NonMaxSuppression", NULL, 10, 0, 2, 5, 1, DTYPE_BIT(WEFT_FLOAT32), 3, OP_PIECEWISE,
     lower_non_max_suppression, "The best boxes of each class that overlap no better one",
     .signature = "_ -> int64", .attributes = "int center_point_box"},
    {0},
};
