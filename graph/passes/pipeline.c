#include "graph/passes/pipeline.h"

#include "graph/passes/conv_adjoints.h"
#include "graph/passes/long_axis.h"
#include "graph/passes/patterns.h"
#include "graph/passes/sparse.h"
#include "graph/passes/split.h"
#include "graph/passes/stencils.h"
#include "graph/tiled/algorithms.h"

static node *speed_up(node *copy)
{
    static rewrite_function *const matchers[] = {
        match_gelu,       match_normalize,    match_log_softmax, match_attention,
        match_conv_input, match_conv_weights, match_stencil};
    bool may_change = dtype_in(copy->dtype, DTYPES_REAL) && !copy->has_twin;
    for (size_t i = 0; i < COUNT_OF(matchers) && may_change; i++) {
        node *found = matchers[i](copy);
        if (found)
            return found;
    }
    node *split = rewrite_long_axis(copy);
    return split == copy ? rewrite_for_parallelism(copy) : split;
}

node *rewrite_for_planning(node *copy)
{
    static rewrite_function *const expansions[NODE_KIND_COUNT] = {
        [NODE_BAND] = expand_band,
        [NODE_DIAGONAL] = expand_diagonal,
        [NODE_MATMUL] = expand_product,
        [NODE_COO_PRODUCT] = expand_coo_product,
        [NODE_SPARSE] = expand_sparse,
        [NODE_SLICE] = expand_slice,
        [NODE_CHOLESKY] = expand_cholesky,
        [NODE_CHOLESKY_ADJOINT] = expand_cholesky_adjoint,
        [NODE_SUBSTITUTE] = expand_substitute,
        [NODE_LU] = expand_lu,
        [NODE_SOLVE] = expand_solve,
        [NODE_QR] = expand_qr,
        [NODE_DETERMINANT] = expand_determinant,
        [NODE_SVD] = expand_svd};
    const graph_settings *settings = &copy->graph->settings;
    /* A constant is folded whole, since its tiles would each compute what they share. A band's
     * tiles share nothing, and its zeros are worth knowing. */
    if (copy->constant && settings->fold && copy->kind != NODE_BAND)
        return copy;
    node *expanded = expansions[copy->kind] ? expansions[copy->kind](copy) : copy;
    return expanded == copy && settings->simplify && !copy->constant ? speed_up(copy) : expanded;
}
