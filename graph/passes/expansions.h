/* Expansions: large values that follow from much smaller ones, as the distances of all pairs follow
 * from the points; and the sums that make them small again.
 *
 * Expansions that read each other form a family. A family is closed if nothing but its own sums
 * reads it. graph/passes/pairwise.h then computes it anew for those sums, and never stores it. */
#pragma once

#include "graph/ir/emit.h"

enum {
    SHORT_AXIS = 4 /* as of coordinates: it is taken index by index, and never in a vector loop */
};

typedef enum expansion_role {
    ROLE_NONE,
    ROLE_PLAIN, /* a large map of the function's inputs, such as the cast of a mask */
    ROLE_EXPANSION,
    ROLE_SUM /* a reduction or a narrow product that reads an expansion, and is none */
} expansion_role;

/* What is known of a node that is no view. */
typedef struct expansion_note {
    const node *x;
    expansion_role role;
    int64_t source_count; /* the elements of the largest small value that it follows from */
    size_t level;         /* the most sums on a path to it, itself among them */
    bool is_matched;      /* it leads to a maximum or an equality, where its last bit counts */
    struct expansion_note *parent; /* the families are trees, in which a root speaks for all */
    bool is_open;                  /* of a root */
    double work, work_anew;        /* of a root: as the function has it, and for each sum anew */
} expansion_note;

typedef struct expansions {
    node **nodes; /* that the roots depend on, in order */
    size_t count;
    expansion_note *notes; /* by id */
    size_t sum_count;      /* in closed families */
} expansions;

/* `owner` owns the result. With `is_for_tape`, the roots will be computed by two functions, so a
 * family is open if one of those could round a matched value otherwise. */
expansions expansions_find(graph *owner, node *const *roots, size_t root_count, bool is_for_tape);
/* The root of the family of an expansion or a sum. */
expansion_note *expansion_family(expansion_note *note);
/* Whether a node that is no view is computed anew for a reader of so many elements. */
bool expansion_is_recomputed(const expansions *found, const node *x, int64_t reader_count);
/* The elements of the largest of a node and its inputs. */
int64_t node_volume(const node *x);
/* An estimate of a node's time, in additions. */
double node_work(const node *x);
