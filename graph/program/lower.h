/* Staged lowering: a run of a block's statements becomes one function, for the shapes at hand.
 *
 * A stage goes as far as it can. It ends with its block; or before a statement that needs a value
 * which the stage itself computes; or before a region that must be run rather than lowered (a
 * loop, a branch on a computed value, or a gradient through either); or, in a loop, before an op
 * that only rearranges a sequence. Where the first statement needs a value that it computes itself,
 * as NonZero needs a count, the stage asks for that value as a question, and the next stage starts
 * at the same statement with the answer. */
#pragma once

#include "base/strings.h"
#include "graph/ir/function.h"
#include "graph/program/program.h"

/* Answer i is kept in the slot numbered program->slot_count + i. */
enum { MAX_ANSWERS = 8 };

/* The kind of value that a slot holds when a stage starts. */
typedef struct slot_type {
    enum { HOLDS_NOTHING, HOLDS_TENSOR, HOLDS_SEQUENCE } kind;
    weft_dtype dtype;
    size_t count;       /* of tensors */
    sparse_form sparse; /* if it has a pattern, the tensor holds a sparse matrix's entries */
} slot_type;

/* Lowering computes nothing and sees no run. It learns about the slots through these callbacks. */
typedef struct stage_environment {
    void *context;
    slot_type (*describe)(void *context, size_t slot);
    const weft_shape *(*shape)(void *context, size_t slot, size_t item);
    /* Whether a slot's tensor follows from shapes alone, and so is worth taking as a constant. */
    bool (*is_shape_derived)(void *context, size_t slot);
    /* Waits for a tensor's elements. */
    weft_error *(*read)(void *context, size_t slot, size_t item, const void **data);
    /* Computes a constant node. */
    weft_error *(*evaluate)(void *context, node *constant, void *result);
} stage_environment;

/* A slot that a stage reads or writes. Its tensors are the function's next inputs or outputs. */
typedef struct stage_port {
    size_t slot;
    slot_type slot_type;
    bool takes_no_items; /* it is a sequence, which may have any length */
    bool is_last_read;
} stage_port;

typedef enum stage_ending {
    STAGE_DONE,
    STAGE_AT_REGION,
    STAGE_AT_LIST_OP,
    STAGE_ASKS
} stage_ending;

/* A stage is valid for the runs whose slots agree with `reads`, with the shapes of the function's
 * inputs, and with the values in `assumptions`. The function's graph owns the arrays. */
typedef struct stage {
    function function;
    size_t end; /* the first statement that it does not cover */
    stage_ending ending;
    stage_port *reads;
    size_t read_count;
    stage_port *writes;
    size_t write_count;
    const void **assumptions; /* for each input, the elements that it must have, or NULL */
} stage;

typedef struct stage_request {
    const program *program;
    const block *block;
    size_t begin;
    size_t answer_count;
    graph_settings settings;
    stage_environment environment;
    string_pool *strings; /* takes the texts that ops make; must outlive the stage */
} stage_request;

/* On success the caller owns the function's graph. */
weft_error *stage_lower(const stage_request *request, stage *stage);
