/* graph/program/ turns a model into a program, and a program's statements into primitives.
 *
 * graph/program/inline.h first replaces calls of functions. This module then resolves names, with
 * the passes that graph/program/resolver.h lists. In a run, graph/program/lower.h lowers the
 * program one stage at a time.
 *
 * In a program, names have become slots, numbered across all blocks; ops have their registry
 * entries; each block's statements are in an order that can run; and what no output needs is gone.
 * Constant nodes that hold a tensor have become stored slots. The program refers to its model, and
 * its arena owns the rest. */
#pragma once

#include "graph/ops/registry.h"

typedef struct block block;

/* Slot 0 stands for an optional input or output that is left out. Every other slot is written in
 * one place: it is stored, a block's input, or a statement's output. */
typedef struct slot {
    const char *name;
    const model_tensor *stored; /* a constant; for an input of the main block, its default */
    const block *owner;         /* the main block for a constant, wherever it was written */
    /* The index of the last statement of `owner` that reads it, itself or in its bodies;
     * `statement_count` for an output of `owner`; -1 when nothing does. */
    ptrdiff_t last_use;
} slot;

/* A Gradient node becomes a statement with one body: a copy, with slots of its own, of the nodes
 * from its xs and zs to its y. What y needs besides is captured. The body's inputs are the xs, then
 * those zs that cut the graph, and the statement's inputs match them.
 *
 * The body's outputs are y, then any other values of the forward pass that later statements read.
 * The statement's outputs are y, then the gradient of the sum of y for each of the xs, then those
 * other values; so there are output_count - bodies[0]->output_count xs. Wherever the body computes
 * what an earlier statement of the block does, later readers read the Gradient statement's value,
 * so that the forward pass does not run twice. */
typedef struct statement {
    const weft_node *source;
    const op_entry *entry;
    int opset;
    size_t *inputs;
    size_t input_count;
    size_t *outputs;
    size_t output_count;
    block *bodies[2]; /* an If's two branches, another region's body, or an op's modifiers */
    /* The slots from outside that its bodies read, at any depth, each once; without constants. */
    size_t *captures;
    size_t capture_count;
    /* A random op's inputs end with counters: the iteration's number in each loop around it, or
     * slot 0 in a Scan, and then the run's key. */
    size_t counter_count;
    size_t later_loops; /* how many Loops and Scans follow it in its block */
    /* The slots that nothing reads after it: its block's own, and in a branch also those that the
     * If reads last. The first `last_capture_count` are captures. */
    size_t *last_reads;
    size_t last_read_count, last_capture_count;
} statement;

/* What a statement reads: its inputs, then its captures. */
static inline size_t statement_read_count(const statement *statement)
{
    return statement->input_count + statement->capture_count;
}

static inline size_t statement_read_at(const statement *statement, size_t index)
{
    return index < statement->input_count ? statement->inputs[index]
                                          : statement->captures[index - statement->input_count];
}

/* An output may be any slot that the block can see, and may be listed twice. */
struct block {
    size_t index;             /* among the program's blocks */
    const weft_graph *source; /* NULL for a Gradient's body */
    const block *loop;        /* the nearest body that repeats, which may be itself; or NULL */
    statement *statements;
    size_t statement_count;
    size_t *inputs; /* for the main block, all of the model's inputs, in order */
    size_t input_count;
    size_t *outputs;
    size_t output_count;
};

typedef struct program {
    arena arena;
    const weft_model *model;
    slot *slots;
    size_t slot_count;
    block *main;
    size_t block_count;
    size_t run_key;      /* the slot of the run's key; 0 without random ops */
    weft_model *inlined; /* what the blocks come from, if the model has functions */
} program;

/* Fails on an unknown opset, op or attribute, a name that is undefined or defined twice, a cycle,
 * wrong counts of inputs or outputs, or a body that is missing or does not fit its node. */
weft_error *program_create(const weft_model *model, program **created);
/* Does program_create without sharing forward passes: a Gradient's body gives y alone, and the
 * statements that it copied stay in use. */
weft_error *program_create_unshared(const weft_model *model, program **created);
/* The tensor of a Constant node that becomes a stored slot; NULL for any other node. */
const model_tensor *constant_node_value(const weft_node *node);
void program_free(program *program);
