/* Random ops. An element is a hash of its index and of a key, so it does not depend on the tiling,
 * the device or the order of tasks, and a recomputed iteration draws what it drew before. */
#include <math.h>

#include "graph/ops/support.h"

static node *word(graph *graph, uint64_t value)
{
    return emit_integer(graph, WEFT_UINT64, (int64_t)value);
}

/* The element `counter` of the sequence that `key` selects. Its high bits are the best. */
static node *hash(node *key, node *counter)
{
    graph *graph = key->graph;
    return FORMULA("scramble(scramble(scramble(a + b * c, d), d), d)", key,
                   emit_cast(counter, WEFT_UINT64), word(graph, UINT64_C(0x9e3779b97f4a7c15)),
                   word(graph, UINT64_C(0xd6e8feb86659fd93)));
}

/* Returns the key of one stream of a node. The node is identified by the name of its output, which
 * stays the same when the model is edited. */
static node *key_of(lowering *op, int stream)
{
    /* Dropout's seed is an integer, and the others' is a float. */
    const attribute *seed = model_attribute(op->source, "seed");
    double value =
        seed && seed->kind == ATTRIBUTE_INT ? (double)seed->ints[0] : op_real(op, "seed", 0);
    digest start = digest_add(digest_of_text(op->source->outputs[0]), &value, sizeof value);
    node *key = word(op->graph, digest_add(start, &stream, sizeof stream).low);
    node *run_key = op->counters[op->counter_count - 1];
    if (!seed) /* The session's seed stands in for the node's. */
        key = FORMULA("a + b * c", key, emit_cast(slice_at(run_key, 0, RUN_KEY_SEED), WEFT_UINT64),
                      word(op->graph, UINT64_C(0xbf58476d1ce4e5b9)));
    for (size_t i = 0; i + 1 < op->counter_count; i++) {
        if (!op->counters[i])
            LOWER_UNSUPPORTED(op, "a Scan's body cannot draw random numbers: use a Loop, or draw "
                                  "them outside and scan them");
        key = hash(key, op->counters[i]);
    }
    return hash(key, slice_at(run_key, 0, RUN_KEY_NUMBER));
}

/* Returns float32 or float64 values that are uniform in [0, 1). They follow from the `seed`
 * attribute, the node, the run and the iteration. Different streams give independent values. */
static node *uniform(lowering *op, weft_dtype dtype, const weft_shape *shape, int stream)
{
    int digits = dtype == WEFT_FLOAT64 ? 53 : 24;
    graph *graph = op->graph;
    /* The indices are built axis by axis, so that no constant is as large as the tensor. */
    node *places = emit_integer(graph, WEFT_INT64, 0);
    for (int axis = 0; axis < shape->rank; axis++)
        places = FORMULA("a * b + c", extend_rank(places, axis + 1),
                         emit_integer(graph, WEFT_INT64, shape->dims[axis]),
                         emit_iota(graph, shape->dims[axis]));
    node *high = FORMULA("a / b", hash(key_of(op, stream), places),
                         word(graph, UINT64_C(1) << (64 - digits)));
    return FORMULA("a * b", emit_cast(high, dtype), emit_real(graph, dtype, ldexp(1, -digits)));
}

static weft_dtype result_type(lowering *op, weft_dtype fallback, dtype_set allowed)
{
    weft_dtype dtype = op_dtype(op, "dtype", fallback);
    expect_type_in(op, "its result", dtype, allowed);
    return dtype;
}

/* Scales u to the node's bounds. The high bound is excluded, so a value that rounds up to it
 * becomes the low bound, to which only half as many values round as to the others. */
static node *between_bounds(lowering *op, node *u, weft_dtype dtype)
{
    node *low = scalar_like(u, op_real(op, "low", 0)),
         *high = scalar_like(u, op_real(op, "high", 1));
    return FORMULA("where(equal(a, c), b, a)",
                   emit_cast(FORMULA("b + a * (c - b)", u, low, high), dtype),
                   emit_cast(low, dtype), emit_cast(high, dtype));
}

enum { UNIFORM, NORMAL };

static void lower_random(lowering *op)
{
    const node *like = op_optional(op, 0);
    if (!like)
        op_require(op, "shape");
    weft_shape shape = like ? like->shape : op_shape(op, op_ints(op, "shape"));
    weft_dtype dtype =
        result_type(op, like ? like->dtype : WEFT_FLOAT32, DTYPES_REAL | DTYPES_HALF);
    node *u = uniform(op, weft_dtype_wide(dtype), &shape, 0);
    if (op->entry->variant == UNIFORM) {
        op->outputs[0] = between_bounds(op, u, dtype);
        return;
    }
    /* Box and Muller's transform */
    op->outputs[0] =
        FORMULA("c + d * sqrt(-2 * log(1 - a)) * cos(6.283185307179586 * b)", u,
                uniform(op, u->dtype, &shape, 1), scalar_like(u, op_real(op, "mean", 0)),
                scalar_like(u, op_real(op, "scale", 1)));
}

static void lower_bernoulli(lowering *op)
{
    node *chance = op->inputs[0];
    node *drawn = emit_binary(SCALAR_LESS, uniform(op, chance->dtype, &chance->shape, 0), chance);
    op->outputs[0] = emit_cast(drawn, result_type(op, chance->dtype, DTYPES_ANY | DTYPES_HALF));
}

/* A sample's class is the number of running totals that it has reached. */
static void lower_multinomial(lowering *op)
{
    node *logits = emit_cast(op->inputs[0], WEFT_FLOAT64);
    expect_length(op, "the input's shape", (size_t)logits->shape.rank, 2);
    int64_t classes = logits->shape.dims[1];
    expect_range(op, "the number of classes", classes, 1, INT32_MAX);
    int64_t samples = op_bounded(op, "sample_size", 1, 0, INT32_MAX);
    weft_dtype dtype = result_type(op, WEFT_INT32, DTYPE_BIT(WEFT_INT32) | DTYPE_BIT(WEFT_INT64));
    node *totals = emit_insert_axis(emit_prefix(emit_softmax(logits, 1, false), 1), 1);
    node *u = uniform(op, WEFT_FLOAT64, SHAPE(logits->shape.dims[0], samples, 1), 0);
    node *reached = FORMULA("less_equal(a, b * c)", emit_slice_axis(totals, 2, 0, 1, classes - 1),
                            u, emit_slice_axis(totals, 2, classes - 1, 1, 1));
    op->outputs[0] =
        emit_remove_axes(emit_reduce(SCALAR_ADD, emit_cast(reached, dtype), 1U << 2), 1U << 2);
}

/* Whether Dropout trains. In opset 6 an attribute says so, and from opset 12 on an input. In
 * between, it never trains. */
static bool drops(lowering *op)
{
    node *mode = op_optional(op, 2);
    if (!op_has_moved(op, "training_mode", 2, 12) || !mode)
        return op->opset < 7 && !op_int(op, "is_test", 0);
    expect_dtype(op, "training_mode", mode, WEFT_BOOL);
    return *(const uint8_t *)lower_value(op, single_element(op, mode, "training_mode"));
}

static double read_ratio(lowering *op)
{
    double ratio = op_real(op, "ratio", 0.5);
    node *given = op_optional(op, 1);
    if (op_has_moved(op, "ratio", 1, 12) && given)
        ratio = element_real(given->dtype, lower_value(op, single_element(op, given, "ratio")), 0);
    if (!(ratio >= 0 && ratio < 1))
        LOWER_FAIL(op, "ratio is out of range: expected 0 or more, below 1, got %g", ratio);
    return ratio;
}

static void lower_dropout(lowering *op)
{
    node *x = op->inputs[0], *kept = emit_fill(op->graph, WEFT_BOOL, &x->shape, 1);
    double ratio = drops(op) ? read_ratio(op) : 0;
    if (ratio > 0) {
        node *u = uniform(op, x->dtype, &x->shape, 0);
        kept = emit_binary(SCALAR_LESS_EQUAL, scalar_like(u, ratio), u);
        x = FORMULA("where(b, a * c, 0)", x, kept, scalar_like(x, 1 / (1 - ratio)));
    }
    op->outputs[0] = x;
    op->outputs[1] = op->opset < 10 ? emit_cast(kept, x->dtype) : kept;
}

#define DRAWS (OP_RANDOM | OP_PIECEWISE)

const op_entry random_ops[] = {
    {"Bernoulli", NULL, 15, 0, 1, 1, 1, DTYPES_REAL, 0, DRAWS, lower_bernoulli,
     "1 with the given probabilities, and otherwise 0", .signature = "T -> dtype|T",
     .attributes = "int dtype; float seed"},
    {"Dropout", NULL, 6, 0, 1, 3, 2, DTYPES_REAL, 0, OP_RANDOM, lower_dropout,
     "In training, zeroes some elements and scales up the rest; otherwise its input",
     .signature = "T _ -> T T<10|bool>=10", .attributes = "int is_test<7 seed>=12; float ratio<12"},
    {"Multinomial", NULL, 7, 0, 1, 1, 1, DTYPES_REAL, 2, DRAWS, lower_multinomial,
     "Classes drawn by their logits", .signature = "_ -> dtype|int32",
     .attributes = "int dtype sample_size; float seed"},
    {"RandomNormal", NULL, 1, 0, 0, 0, 1, DTYPES_REAL, 0, DRAWS, lower_random,
     "Normally distributed values", NORMAL, .signature = "-> dtype|float32",
     .attributes = "int dtype; ints shape; float mean scale seed"},
    {"RandomNormalLike", NULL, 1, 0, 1, 1, 1, DTYPES_ANY, 0, DRAWS, lower_random,
     "Normally distributed values, in the input's shape", NORMAL, .signature = "T -> dtype|T",
     .attributes = "int dtype; float mean scale seed"},
    {"RandomUniform", NULL, 1, 0, 0, 0, 1, DTYPES_REAL, 0, DRAWS, lower_random,
     "Uniformly distributed values", UNIFORM, .signature = "-> dtype|float32",
     .attributes = "int dtype; ints shape; float high low seed"},
    {"RandomUniformLike", NULL, 1, 0, 1, 1, 1, DTYPES_ANY, 0, DRAWS, lower_random,
     "Uniformly distributed values, in the input's shape", UNIFORM, .signature = "T -> dtype|T",
     .attributes = "int dtype; float high low seed"},
    {0},
};
