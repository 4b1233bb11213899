/* graph/ir/ is the primitive graph: nodes with concrete types and shapes, each with one result.
 *
 * Nodes are made by the functions of graph/ir/emit.h, or from text by graph/ir/formula.h, and never
 * change. On the way in, graph/ir/simplify.h and graph/ir/fast_math.h may rewrite them.
 * graph/ir/function.h gives a graph inputs and outputs, and graph/ir/axes.h follows axes through
 * it.
 *
 * A graph's arena owns its nodes, in an order in which inputs come first. Equal nodes are made
 * once. Whatever builds nodes runs under graph_guard, and fails by graph_fail, which does not
 * return. So such code has no error paths, and must hold no resource but the graph's own memory. */
#pragma once

#include <setjmp.h>

#include "base/step.h"
#include "graph/model/model.h"

typedef enum node_kind {
/* Each primitive is a kind of node, with the number that base/step.h gives it. */
#define NODE_ENUMERATOR(ID, name) NODE_##ID,
    PRIMITIVES(NODE_ENUMERATOR) NODE_CUSTOM,
    /* Linear algebra that planning turns into primitives (graph/ir/emit_linalg.h). */
    NODE_BAND,
    NODE_DIAGONAL,
    NODE_SOLVE,
    NODE_DETERMINANT,
    NODE_QR,
    NODE_CHOLESKY_ADJOINT,
    /* A sparse matrix, which planning makes dense if anything reads it (graph/ir/emit_sparse.h). */
    NODE_SPARSE,
    /* Views, which move no data. */
    NODE_RESHAPE,
    NODE_TRANSPOSE,
    NODE_BROADCAST,
    NODE_SLICE,
    NODE_VARIABLE, /* its input, under an identity of its own to differentiate by */
    /* Leaves. */
    NODE_INPUT,
    NODE_CONSTANT,
    /* A list of tensors, its inputs. Only the sequence ops take one. An empty optional is an
     * empty list of no type, and any other optional is just its value. */
    NODE_SEQUENCE,
    NODE_KIND_COUNT
} node_kind;

typedef enum determinant_kind {
    DETERMINANT_PLAIN,
    DETERMINANT_LOG,    /* the logarithm of its magnitude */
    DETERMINANT_REGULAR /* as plain, but its gradient fails on a singular matrix */
} determinant_kind;

/* What a node computes, beyond its kind and its inputs. The struct has no padding, so that it can
 * be digested. The fields that a kind does not use are zero. */
typedef struct node_parameters {
    int64_t function; /* a scalar_id: a map's function, or how elements are combined */
    union {
        int64_t axis;         /* concat, and the kinds that work along one axis, such as gather */
        int64_t reduced_axes; /* reduce: an axis_set */
        int64_t input_index;  /* input */
        /* Map: unless 0, keeps it apart from an equal node. The maps that have one positive number
         * are terms of sums (graph/passes/pairwise.h), and get a fusion group of their own. */
        int64_t computation;
        int64_t pattern; /* sparse: as in a sparse_form */
    };
    int64_t groups;               /* conv */
    int64_t triangle;             /* substitute: SOLVE_UPPER, SOLVE_UNIT and SOLVE_RIGHT */
    nan_check nan_check;          /* copy */
    determinant_kind determinant; /* determinant */
    bool picks_last;              /* argreduce: of equal elements, the last one wins */
    bool is_logarithm;            /* softmax */
    bool is_sparse;               /* scatter: it spells out a sparse tensor */
    bool is_row_major;            /* concat: it is stored row by row, however its parts are */
    bool is_never_folded;   /* map: it does not count as a constant, which would be stored whole */
    bool is_transposed;     /* solve */
    bool hides, clears_nan; /* attention: as in a step */
    union {
        double epsilon; /* normalize */
        double scale;   /* attention */
    };
    union {
        struct {
            int64_t start[MAX_RANK], step[MAX_RANK]; /* slice, embed; band: its two bounds */
        };
        struct {
            int64_t run_length, bucket_bits; /* sort, scatter: as in a step */
        };
        int64_t order[MAX_RANK]; /* transpose: the input's axis for each of the result's */
        window window;
        fourier fourier;
        custom_output custom;
        panel_context panel; /* panels, and the linear algebra that planning turns into them */
    };
} node_parameters;

/* How the ranks form a grid of P x Q. */
typedef enum rank_grid { RANKS_IN_A_SQUARE, RANKS_IN_A_ROW, RANKS_IN_A_COLUMN } rank_grid;

/* Returns P. A square is the nearest to one that has no more rows than columns. */
int rank_grid_rows(rank_grid shape, int rank_count);

/* Where a node lies in a block-cyclic grid of tiles, which a tile algorithm asks for. The node's
 * columns are its last axis, and its rows are its other axes, flattened. The grid's tile (i, j)
 * belongs to the rank in row i mod P and column j mod Q of P x Q ranks. A node with a layout is
 * stored row by row. */
typedef struct cyclic_layout {
    int64_t tile_rows, tile_columns; /* 0 leaves the node's tiles to the planner */
    int64_t first_row, first_column; /* the place in the grid of the node's first element */
    int64_t run; /* if not 0, so many consecutive rows of tiles count as one for their owner */
    rank_grid ranks;
    bool is_urgent; /* it leads to the next panel, so its tasks go before others */
    bool is_shared; /* its first reader brings all of it to every rank, which keeps it */
    bool is_lower;  /* nothing depends on what lies above the grid's diagonal, so tiles may be
                       skipped */
} cyclic_layout;

typedef struct graph graph;
typedef struct node node;

struct node {
    graph *graph;
    size_t id; /* its index in the graph */
    node_kind kind;
    weft_dtype dtype;
    weft_shape shape;
    int input_count;
    node **inputs;
    const node_parameters *parameters;
    const weft_node *origin; /* the model's node that it came from, for messages */
    digest digest;           /* equal for nodes that compute the same, in any graph */
    bool constant;           /* depends on no input */
    bool borrowed;           /* `data` outlives the graph */
    bool mapped;             /* `data` is in a read-only file mapping, as in model_tensor */
    bool has_twin;           /* it is computed twice, so planning must not change its rounding */
    bool is_compared;        /* set by graph_copy: a comparison or a maximum depends on it */

    cyclic_layout cyclic; /* set by the tile algorithms; a part of its digest */
    size_t visit;         /* the last search of graph_ancestors that reached it */
    size_t readers;       /* in a copy, how many nodes read its originals; see graph_copy */
    const void *data;     /* a constant's elements once they are known, at any alignment */
};

typedef struct graph_settings {
    bool simplify;       /* whether emit_node applies the rewrites of simplify.h */
    bool checks_nan;     /* whether emit_nan_check does anything */
    size_t memory_limit; /* for the arena, and the graph's `other_bytes` */
    int64_t tile;        /* the longest tile of a tile algorithm, or 0 */
    bool fold;           /* whether constant nodes will be computed apart, by plans of their own */
    int workers;         /* that tile algorithms are cut for, summed over all ranks */
    int ranks;           /* equal parts that the ranks share, for sums over a batch; or 0 */
    int shards;          /* the parts that large weights are cut into; 0 for none */
    size_t shard_bytes;  /* the size from which a weight is cut into shards */
    bool fast_math;      /* whether emit_node also applies rewrites that can change results */
    bool has_accelerators; /* two kernels for one node may then differ in their last bits */
    bool is_whole_model;   /* its inputs come from the caller, and its outputs go there */
    int devices;           /* the accelerators of all ranks, if they are quicker than the cores */
    size_t shared_bytes;   /* with `devices`, the most of an operand that every task should read */
    bool is_lean;          /* memory is short, so no form may trade it for speed */
    bool has_cuda;         /* with `devices`, whether any of them is CUDA's */
} graph_settings;

struct graph {
    graph_settings settings;
    arena arena;
    size_t other_bytes; /* memory outside the arena that counts toward the limit */
    node **nodes;
    size_t node_count, node_capacity;
    table by_digest;
    const weft_node *origin; /* given to new nodes */
    size_t visit;
    bool has_sparse; /* some node is a sparse matrix, or a product of one */
    jmp_buf *escape;
    weft_error *error;
};

graph *graph_create(graph_settings settings);
void graph_free(graph *graph);

/* Calls `build`, and returns its failure with the current origin in front. Guards nest. */
weft_error *graph_guard(graph *graph, void (*build)(void *context), void *context);
_Noreturn void graph_fail(graph *graph, weft_code code, const char *format, ...) PRINTF_LIKE(3);
_Noreturn void graph_raise(graph *graph, weft_error *error);

/* Fails with `error`, unless it is NULL. */
static inline void graph_check(graph *graph, weft_error *error)
{
    if (error)
        graph_raise(graph, error);
}

/* Fails for lack of memory, unless `allocated`. */
static inline void graph_require(graph *graph, bool allocated)
{
    if (!allocated)
        graph_raise(graph, error_no_memory());
}

/* Zeroed, and freed with the graph. */
void *graph_alloc(graph *graph, size_t count, size_t size) __attribute__((returns_nonnull));
/* Does arena_reserve in the graph's arena, and fails the graph if there is no memory. */
void graph_reserve(graph *graph, void *items, size_t *capacity, size_t count, size_t item_size);

/* It starts as zeros, and a graph's arena owns its items. */
typedef struct node_list {
    node **items;
    size_t count, capacity;
} node_list;

void node_list_add(graph *graph, node_list *list, node *x);

/* Adds, or finds, the node that `draft` describes by its kind, type, shape, inputs, parameters
 * (or NULL) and layout. A constant's draft also has its data and its digest. */
node *graph_add(graph *graph, const node *draft);

/* The nodes that `roots` depend on, and the roots, in the graph's order. The search does not go
 * past a node whose data is known, nor past one that `stop` (or NULL) has under its digest. The
 * list belongs to `owner`, whose guard is in force. */
node **graph_ancestors(graph *owner, node *const *roots, size_t root_count, const table *stop,
                       size_t *count);

/* Whether x is a map that gives the same bits wherever it may run, and so may be computed twice. */
bool node_is_reproducible_map(const node *x);
/* The name of the node's kind or, for a map, of its scalar function. */
const char *node_kind_name(const node *x);

static inline int64_t node_count(const node *node)
{
    return shape_count(&node->shape);
}

static inline size_t node_bytes(const node *node)
{
    return shape_bytes(&node->shape, node->dtype);
}

static inline bool node_is_none(const node *node)
{
    return node->kind == NODE_SEQUENCE && node->dtype == WEFT_UNDEFINED;
}

static inline bool node_is_view(const node *node)
{
    return node->kind >= NODE_RESHAPE && node->kind <= NODE_VARIABLE;
}

static inline const node *node_behind_views(const node *x)
{
    while (node_is_view(x))
        x = x->inputs[0];
    return x;
}

static inline scalar_id node_function(const node *x)
{
    return (scalar_id)x->parameters->function;
}

static inline int node_axis(const node *x)
{
    return (int)x->parameters->axis;
}

static inline bool node_is_call(const node *x, scalar_id function)
{
    return x->kind == NODE_MAP && x->parameters->function == function;
}

/* These two are the casts between float32 and a half: float16 or bfloat16. */
static inline bool node_widens_half(const node *x)
{
    return node_is_call(x, SCALAR_CAST) && x->dtype == WEFT_FLOAT32 &&
           dtype_in(x->inputs[0]->dtype, DTYPES_HALF);
}

static inline bool node_rounds_to_half(const node *x)
{
    return node_is_call(x, SCALAR_CAST) && dtype_in(x->dtype, DTYPES_HALF) &&
           x->inputs[0]->dtype == WEFT_FLOAT32;
}
