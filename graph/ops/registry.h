/* graph/ops/ has ONNX's ops. Each is an entry in the table of one family (graph/ops/families.h),
 * with a function that lowers it to primitives (graph/ir/emit.h). To add an op, write both in a
 * family's file; graph/ops/activation.c is a short example. graph/ops/support.h reads and checks
 * attributes and inputs, graph/ops/compose.h has shared compositions, graph/ops/signature.h checks
 * a node against its entry, and graph/ops/custom.h adds users' ops.
 *
 * This header has the registry, and what a lowering function works with. Such a function runs under
 * the graph's guard, so it fails by LOWER_FAIL and frees nothing. It may be called again for the
 * same node, and must then do the same. */
#pragma once

#include "graph/ir/formula.h"

#define DOMAIN_WEFT "ai.weft"
#define DOMAIN_ML "ai.onnx.ml"
#define DOMAIN_PREVIEW "ai.onnx.preview"
#define DOMAIN_TRAINING "ai.onnx.preview.training"

enum { OLDEST_OPSET = 6, NEWEST_OPSET = 29, VARIADIC = INT32_MAX };

typedef struct lowering lowering;

/* Ops with bodies have no lowering function: graph/program/lower.c and sched/ run them. */
typedef enum region_kind {
    REGION_NONE,
    REGION_IF,
    REGION_LOOP,
    REGION_SCAN,
    REGION_SEQUENCE_MAP,
    REGION_GRADIENT
} region_kind;

static inline bool region_repeats(region_kind region)
{
    return region == REGION_LOOP || region == REGION_SCAN || region == REGION_SEQUENCE_MAP;
}

/* What an op does with a sequence as its first input, if that needs no item's elements. In a loop
 * the interpreter does it (sched/control/sequence.h), so that no stage depends on the length. */
typedef enum list_op {
    LIST_NONE,
    LIST_PASS,
    LIST_LENGTH,
    LIST_AT,
    LIST_INSERT,
    LIST_ERASE
} list_op;

typedef enum op_flags {
    OP_BROADCASTS = 1,     /* its inputs broadcast against each other */
    OP_PIECEWISE = 2,      /* its results are integers or locally constant: the gradient is zero */
    OP_TAKES_SEQUENCE = 4, /* its inputs may be sequences, which it checks itself */
    OP_TAKES_MODIFIERS = 16, /* it may have two bodies, for lower_modifier */
    OP_CUSTOM = 64,          /* a user's: see graph/ops/custom.h */
    OP_NO_GRADIENT = 128,    /* it cannot be differentiated */
    OP_RANDOM = 256,         /* it draws numbers, and so is given counters */
} op_flags;

/* Before `lower` is called, the attributes and the counts of inputs and outputs have been checked,
 * the first `min_inputs` are present, and the first input has one of `types` and at least
 * `min_rank` axes.
 *
 * An op whose `types` hold all of DTYPES_ANY takes the storage types too. It gets them as they are,
 * as does an op whose `types` name a narrow type. Any other op gets narrow reals as float32. Its
 * results are then cast to the types in `signature`. */
typedef struct op_entry {
    const char *name;
    const char *domain; /* NULL for ONNX's own */
    int since, until;   /* the opsets that it serves; `until` is 0 for no end */
    int min_inputs, max_inputs, max_outputs;
    dtype_set types;
    int min_rank;
    op_flags flags;
    void (*lower)(lowering *op);
    const char *description;
    int variant; /* tells apart the entries that share `lower`, as by a scalar_id */
    region_kind region;
    const char *formula; /* for entries that share `lower` and differ by a formula */
    /* These are in the notations of graph/ops/signature.h. */
    const char *signature;  /* NULL for "T -> T" */
    const char *attributes; /* NULL for none */
    list_op list_op;
} op_entry;

/* NULL when there is no such op in that opset. */
const op_entry *op_find(const char *domain, const char *name, int opset);
/* The version of a domain in which its ops last changed; 1 for one that is unknown. */
int op_newest_version(const char *domain);
/* Fails if the model, or one of its functions, imports one of weft's own domains in a version that
 * is newer than weft knows. */
weft_error *op_check_imports(const weft_model *model);
/* Returns each entry by its index from 0, with users' own last; NULL past the end. */
const op_entry *op_at(size_t index);
/* Fails when two entries serve one op in one opset. */
weft_error *op_registry_check(void);

/* A run's key is an int64 vector that each run sets, and from which random ops draw. */
enum { RUN_KEY_NUMBER, RUN_KEY_SEED, RUN_KEY_LENGTH };

struct lowering {
    graph *graph;
    const weft_node *source;
    const op_entry *entry;
    int opset;
    node **inputs; /* NULL where an optional one is left out */
    size_t input_count;
    node **outputs; /* to be filled; has room for max(output_count, 8) */
    size_t output_count;
    struct stage_builder *stage;
    const struct statement *statement;
    node **counters; /* see `counter_count` in graph/program/program.h */
    size_t counter_count;
};

#define LOWER_FAIL(op, ...) graph_fail((op)->graph, WEFT_INVALID, __VA_ARGS__)

/* graph/program/lower.c defines the three functions below, since they need the stage.
 *
 * Returns the elements of `x`, dense and aligned, for a shape or another choice that depends on
 * them. Where x is not constant, lowering stops here until a run has computed it, and the plan
 * holds for that value alone. So ask for as little as will do: a count, rather than what was
 * counted. */
const void *lower_value(lowering *op, node *x);
/* Applies the body in the attribute `name` to x, whose type and shape it must keep. Returns x
 * itself if the node has no such body. */
node *lower_modifier(lowering *op, const char *name, node *x);
/* An element for a constant of strings: a copy of the text that lasts as long as the stage. */
const char *lower_string(lowering *op, const char *text, size_t length);
