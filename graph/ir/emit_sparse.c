#include "graph/ir/emit_sparse.h"

enum { VALUES, COLUMNS, ROWS }; /* the inputs of a NODE_SPARSE */

/* Matrices */

node *emit_sparse(const sparse_matrix *matrix)
{
    /* A matrix with no entries stays sparse, where emit_node would make it a fill. */
    node *sparse =
        graph_add(matrix->values->graph,
                  &(node){.kind = NODE_SPARSE,
                          .dtype = matrix->values->dtype,
                          .shape = matrix->shape,
                          .input_count = ROWS + 1,
                          .inputs = (node *[]){matrix->values, matrix->columns, matrix->rows},
                          .parameters = &(node_parameters){.pattern = matrix->form.pattern}});
    return matrix->form.is_transposed ? emit_move_axis(sparse, 0, 1) : sparse;
}

bool sparse_find(const node *x, sparse_matrix *found)
{
    bool is_transposed = false;
    for (; x->kind == NODE_TRANSPOSE; x = x->inputs[0])
        is_transposed = !is_transposed;
    if (x->kind == NODE_SPARSE)
        *found = (sparse_matrix){x->inputs[VALUES], x->inputs[COLUMNS], x->inputs[ROWS], x->shape,
                                 (sparse_form){(uint32_t)x->parameters->pattern, is_transposed}};
    return x->kind == NODE_SPARSE;
}

node *emit_sparse_like(const node *like, node *values)
{
    sparse_matrix matrix;
    if (!sparse_find(like, &matrix))
        return values;
    matrix.values = values;
    return emit_sparse(&matrix);
}

node *sparse_values(node *x)
{
    sparse_matrix matrix;
    return sparse_find(x, &matrix) ? matrix.values : x;
}

/* The entries' indices along one axis of the matrix, as its form shows it. */
static node *indices_along(const sparse_matrix *matrix, int axis)
{
    return axis == matrix->form.is_transposed ? matrix->rows : matrix->columns;
}

static int64_t length_along(const sparse_matrix *matrix, int axis)
{
    return matrix->shape.dims[axis != matrix->form.is_transposed];
}

static node *places_of(const sparse_matrix *matrix)
{
    node *width = emit_integer(matrix->values->graph, WEFT_INT64, length_along(matrix, 1));
    node *starts = emit_binary(SCALAR_MUL, emit_cast(indices_along(matrix, 0), WEFT_INT64), width);
    return emit_binary(SCALAR_ADD, starts, emit_cast(indices_along(matrix, 1), WEFT_INT64));
}

node *sparse_places(const node *sparse)
{
    return places_of(&(sparse_matrix){sparse->inputs[VALUES], sparse->inputs[COLUMNS],
                                      sparse->inputs[ROWS], sparse->shape});
}

static void check_dense_size(const node *sparse)
{
    const graph_settings *settings = &sparse->graph->settings;
    double bytes = (double)node_bytes(sparse);
    if (bytes > (double)settings->memory_limit * (double)max_int(settings->ranks, 1))
        graph_fail(sparse->graph, WEFT_MEMORY,
                   "a sparse matrix of shape %s would have to be made dense here, which needs %s, "
                   "and the memory limit is %s; only products, transposes, scaling and sums keep "
                   "it sparse",
                   shape_text(&sparse->shape).text, bytes_text(bytes).text,
                   bytes_text((double)settings->memory_limit).text);
}

node *emit_placed(node *values, node *places, const weft_shape *shape)
{
    node *zeros = emit_fill(values->graph, values->dtype, SHAPE(shape_count(shape)), 0);
    node *flat =
        emit_of_kind(NODE_SCATTER, zeros->dtype, &zeros->shape, (node *[]){zeros, places, values},
                     3, &(node_parameters){.function = SCALAR_CAST, .is_sparse = true});
    return emit_reshape(flat, shape);
}

node *emit_dense(node *x)
{
    sparse_matrix matrix;
    if (!sparse_find(x, &matrix))
        return x;
    check_dense_size(x);
    return emit_placed(matrix.values, places_of(&matrix), &x->shape);
}

node *emit_entry_rows(node *starts, int64_t count, node *outline)
{
    return emit_of_kind(NODE_ENTRY_ROWS, starts->dtype, SHAPE(count), (node *[]){starts, outline},
                        outline ? 2 : 1, NULL);
}

/* Products */

product_parts product_parts_of(const node *product)
{
    node *const *inputs = product->inputs;
    return (product_parts){inputs[0], inputs[1], inputs[2], inputs[3], inputs[4]};
}

node *emit_product_spelled_out(product_parts parts)
{
    node *terms = emit_binary(SCALAR_MUL, emit_insert_axis(parts.values, 1),
                              emit_take(parts.factor, parts.columns, 0));
    return emit_scatter(SCALAR_ADD, parts.base,
                        emit_broadcast(emit_insert_axis(parts.rows, 1), &terms->shape), terms, 0);
}

node *emit_coo_product(product_parts parts)
{
    if (!node_count(parts.values) || !node_count(parts.base))
        return parts.base;
    if (!dtype_in(parts.base->dtype, DTYPES_REAL))
        return emit_product_spelled_out(parts);
    if (parts.rows->dtype != parts.columns->dtype || !dtype_in(parts.rows->dtype, DTYPES_INDEX)) {
        parts.rows = emit_cast(parts.rows, WEFT_INT64);
        parts.columns = emit_cast(parts.columns, WEFT_INT64);
    }
    node *inputs[] = {parts.base, parts.factor, parts.values, parts.columns, parts.rows};
    return emit_of_kind(NODE_COO_PRODUCT, parts.base->dtype, &parts.base->shape, inputs,
                        COUNT_OF(inputs), NULL);
}

/* A tensor's elements as [outer, length, inner], around one of its axes. */
typedef struct around {
    int64_t outer, length, inner;
} around;

static around around_axis(const node *x, int axis)
{
    return (around){shape_span(&x->shape, 0, axis), x->shape.dims[axis],
                    shape_span(&x->shape, axis + 1, x->shape.rank)};
}

/* The matrix that has a row for each index along the axis. */
static node *as_rows(node *x, around at)
{
    node *moved = emit_reshape(x, SHAPE(at.outer, at.length, at.inner));
    return emit_reshape(at.outer > 1 ? emit_move_axis(moved, 1, 0) : moved,
                        SHAPE(at.length, at.outer * at.inner));
}

/* Undoes as_rows, but for the shape. */
static node *from_rows(node *rows, around at)
{
    node *split = emit_reshape(rows, SHAPE(rows->shape.dims[0], at.outer, at.inner));
    return at.outer > 1 ? emit_move_axis(split, 0, 1) : split;
}

/* Sums over one axis of a matrix, against this axis of a dense factor. */
static node *contract(const sparse_matrix *matrix, int summed, node *dense, int axis)
{
    around at = around_axis(dense, axis);
    node *zeros = emit_fill(dense->graph, dense->dtype,
                            SHAPE(length_along(matrix, !summed), at.outer * at.inner), 0);
    if (!node_count(dense))
        return zeros;
    return from_rows(emit_coo_product((product_parts){zeros, as_rows(dense, at), matrix->values,
                                                      indices_along(matrix, summed),
                                                      indices_along(matrix, !summed)}),
                     at);
}

static node *behind_reshapes(node *x)
{
    while (x->kind == NODE_RESHAPE)
        x = x->inputs[0];
    return x;
}

/* Finds a sparse matrix, also one that has been given batch axes of length 1. */
static bool find_factor(node *x, sparse_matrix *found)
{
    const node *matrix = behind_reshapes(x);
    return sparse_find(matrix, found) &&
           matrix->shape.dims[0] == x->shape.dims[x->shape.rank - 2] &&
           matrix->shape.dims[1] == x->shape.dims[x->shape.rank - 1];
}

node *emit_sparse_product(node *a, node *b)
{
    sparse_matrix matrix;
    if (find_factor(a, &matrix))
        return contract(&matrix, 1, b, b->shape.rank - 2);
    return find_factor(b, &matrix) ? contract(&matrix, 0, a, a->shape.rank - 1) : NULL;
}

/* Products that are spelled out */

/* Returns the vector of which x repeats each element, along the middle of `at`; or NULL. */
static node *vector_along(node *x, around at)
{
    x = behind_reshapes(x);
    if (at.outer * at.inner == 1)
        return emit_reshape(x, SHAPE(at.length));
    if (x->kind != NODE_BROADCAST)
        return NULL;
    node *source = x->inputs[0];
    if (node_count(source) == 1)
        return emit_broadcast(emit_reshape(source, SHAPE(1)), SHAPE(at.length));
    int first = 0, end = x->shape.rank;
    while (source->shape.dims[first] == 1)
        first++;
    while (source->shape.dims[end - 1] == 1)
        end--;
    bool is_along = node_count(source) == at.length &&
                    shape_span(&x->shape, first, end) == at.length &&
                    shape_span(&x->shape, 0, first) == at.outer;
    return is_along ? emit_reshape(source, SHAPE(at.length)) : NULL;
}

/* As vector_along, and without the cast that a gather or a scatter gives int32 indices. */
static node *indices_along_middle(node *index, around at)
{
    node *vector = vector_along(index, at);
    node *source = vector ? behind_reshapes(vector) : NULL;
    bool is_widened = source && node_is_call(source, SCALAR_CAST) &&
                      source->inputs[0]->dtype == WEFT_INT32 && source->dtype == WEFT_INT64;
    return is_widened ? emit_reshape(source->inputs[0], &vector->shape) : vector;
}

/* Sets the factor and the columns, if x gathers along the middle of `at`. */
static bool match_gather(node *x, around at, product_parts *parts)
{
    x = behind_reshapes(x);
    if (x->kind != NODE_GATHER)
        return false;
    around own = around_axis(x, node_axis(x));
    if (own.outer != at.outer || own.length != at.length)
        return false;
    parts->columns = indices_along_middle(x->inputs[1], at);
    if (parts->columns)
        parts->factor = as_rows(x->inputs[0], around_axis(x->inputs[0], node_axis(x)));
    return parts->columns;
}

static bool match_terms(node *terms, around at, product_parts *parts)
{
    if (match_gather(terms, at, parts)) {
        parts->values = emit_fill(terms->graph, terms->dtype, SHAPE(at.length), 1);
        return true;
    }
    terms = behind_reshapes(terms);
    /* Where both are gathers, the one from the shorter table is taken for the factor. */
    for (int i = 0; i < 2 && node_is_call(terms, SCALAR_MUL); i++) {
        product_parts found = *parts;
        found.values = vector_along(terms->inputs[!i], at);
        if (found.values && match_gather(terms->inputs[i], at, &found) &&
            (!parts->values || node_count(found.factor) < node_count(parts->factor)))
            *parts = found;
    }
    return parts->values;
}

node *match_sparse_product(node *base, node *index, node *update, int axis)
{
    /* With few entries for its rows or its columns, a scatter is an update of a larger tensor. */
    enum { FEWEST_ENTRIES = 64, MOST_ROWS_FOR_ENTRY = 8 };
    around at = around_axis(update, axis), target = around_axis(base, axis);
    int64_t longest = MOST_ROWS_FOR_ENTRY * at.length;
    if (!base->graph->settings.simplify || !dtype_in(base->dtype, DTYPES_REAL) ||
        !node_count(base) || at.length < FEWEST_ENTRIES || target.length > longest)
        return NULL;
    product_parts parts = {.rows = indices_along_middle(index, at)};
    if (!parts.rows || !match_terms(update, at, &parts) || parts.factor->shape.dims[0] > longest)
        return NULL;
    parts.base = as_rows(base, target);
    return emit_reshape(from_rows(emit_coo_product(parts), target), &base->shape);
}

/* What keeps a matrix sparse */

/* For each entry, the element of a scalar, a row or a column that x broadcasts; or NULL. */
static node *broadcast_at_entries(const node *x, const sparse_matrix *matrix)
{
    if (x->kind != NODE_BROADCAST)
        return NULL;
    node *source = x->inputs[0], *flat = emit_reshape(source, SHAPE(node_count(source)));
    if (node_count(source) == 1)
        return flat;
    return emit_take(flat, indices_along(matrix, source->shape.dims[0] == 1), 0);
}

/* Whether a map is zero wherever its sparse arguments are, as SciPy would take it to be. `sparse`
 * has a bit for each of those. */
static bool keeps_zeros(const node *draft, unsigned sparse)
{
    const node *last = draft->inputs[draft->input_count - 1];
    double exponent = 0;
    switch (node_function(draft)) {
    case SCALAR_CAST:
    case SCALAR_NEG:
    case SCALAR_ABS:
    case SCALAR_MUL:
        return true;
    case SCALAR_ADD:
    case SCALAR_SUB:
        return sparse == 3;
    case SCALAR_DIV:
        return sparse == 1 && node_count(node_behind_views(last)) == 1;
    case SCALAR_POW:
        return sparse == 1 && node_is_uniform(last, &exponent) && exponent > 0;
    default:
        return false;
    }
}

static node *map_entries(const node *draft)
{
    sparse_matrix matrix = {0}, own;
    node *arguments[MAX_ARITY] = {0};
    unsigned sparse = 0;
    for (int i = 0; i < draft->input_count; i++) {
        if (!sparse_find(draft->inputs[i], &own))
            continue;
        if (sparse && (own.form.pattern != matrix.form.pattern ||
                       own.form.is_transposed != matrix.form.is_transposed))
            return NULL;
        matrix = own;
        arguments[i] = own.values;
        sparse |= 1U << i;
    }
    if (!sparse || !keeps_zeros(draft, sparse))
        return NULL;
    for (int i = 0; i < draft->input_count; i++) {
        arguments[i] =
            arguments[i] ? arguments[i] : broadcast_at_entries(draft->inputs[i], &matrix);
        if (!arguments[i])
            return NULL;
    }
    matrix.values = node_function(draft) == SCALAR_CAST ? emit_cast(matrix.values, draft->dtype)
                                                        : emit_map(node_function(draft), arguments);
    return emit_sparse(&matrix);
}

static node *sum_entries(const node *draft)
{
    sparse_matrix matrix;
    if (node_function(draft) != SCALAR_ADD || !sparse_find(draft->inputs[0], &matrix))
        return NULL;
    if (node_count(draft) == 1)
        return emit_reshape(emit_reduce(SCALAR_ADD, matrix.values, 1), &draft->shape);
    int summed = draft->shape.dims[0] != 1;
    node *ones =
        emit_fill(matrix.values->graph, draft->dtype, SHAPE(length_along(&matrix, summed)), 1);
    return emit_reshape(contract(&matrix, summed, ones, 0), &draft->shape);
}

static node *check_entries(const node *draft)
{
    node *x = draft->inputs[0], *values = sparse_values(x);
    return draft->parameters->nan_check && values != x
               ? emit_sparse_like(x, emit_nan_check(values, draft->parameters->nan_check))
               : NULL;
}

node *rewrite_sparse(const node *draft)
{
    node *result = draft->kind == NODE_MAP      ? map_entries(draft)
                   : draft->kind == NODE_REDUCE ? sum_entries(draft)
                   : draft->kind == NODE_COPY   ? check_entries(draft)
                                                : NULL;
    for (int i = 0; i < draft->input_count && !result && !node_is_view(draft); i++)
        if (node_behind_views(draft->inputs[i])->kind == NODE_SPARSE)
            check_dense_size(node_behind_views(draft->inputs[i]));
    return result;
}
