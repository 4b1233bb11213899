/* sched/interp/ runs the stages of a program, for sched/control/. This file has the runtime, which
 * serves one run of a session at a time, and its frame of values. stage_cache.h finds and runs a
 * stage. Everything that computes is a call of a function (call.h, builtins.h), which must fit in
 * memory (admission.h) and is recorded on the tapes of the gradients being taken (tape.h,
 * call_record.h). In a loop, phases.h updates tensors in place, and sparse_call.h compresses the
 * matrices that stay the same. sparse_values.h has the values that are sparse.
 *
 * A function that gives values gives references to them. When it fails it may have given some. */
#pragma once

#include "graph/autodiff/pullback.h"
#include "graph/program/lower.h"
#include "sched/exec/executor.h"

/* A function, with its plan and derivatives once they are made. It owns those, and the graph. */
typedef struct callable {
    function function;
    /* A loop calls it, so its updates may be worth making in place. */
    bool is_in_loop;
    /* For each input, whether all iterations of that loop share it; or NULL. */
    const bool *is_captured;
    bool has_sought_updates;
    struct phased_call *phased; /* if it has such updates; it then has no plan of its own */
    struct sparse_call *sparse; /* if it has products of sparse matrices, once it has been called */
    plan *plan;
    struct derivative *derivatives;
    struct callable *unrolled; /* for a loop's body (sched/control/loop_unroll.h), or NULL */
    size_t bytes;              /* of the graph and the plan, as the runtime has counted them */
} callable;

/* A backward function, for one set of reached inputs that have a running sum. */
typedef struct backward_form {
    callable callable;
    struct backward_form *next;
    bool takes_sum[];
} backward_form;

/* A callable's pullback, for one set of active inputs. */
typedef struct derivative {
    pullback pullback;
    callable forward;
    backward_form *backward_forms;
    struct derivative *next;
    bool active[];
} derivative;

typedef struct frame_slot {
    value value;
    weft_tensor *target; /* the caller's tensor for an output of the model */
    bool is_listed;      /* in `used_slots` */
} frame_slot;

typedef struct runtime {
    const program *program;
    weft_options options;
    struct rank_profile *profiles; /* what `options.profiles` points to */
    executor executor;
    weights *weights;            /* the session's, which its other runtimes share */
    struct rss_watch *rss_watch; /* NULL where the system alone limits the memory */
    string_pool strings; /* the texts that were fed or made, to which cached stages may point */

    frame_slot *frame; /* by slot */
    size_t *used_slots;
    size_t used_count, used_capacity;
    /* A dry run computes nothing: its tensors have types and shapes alone, and it ends with
     * ERROR_STOPPED where it would need more. */
    bool is_dry;
    bool has_residents; /* among the inputs and outputs of this run */
    bool has_guessed;   /* a shape or a trip count was guessed, so a later error may not be real */
    struct prediction *prediction; /* of a dry run (predicted_run.h), or NULL */
    int sampled_loops;             /* that the predicted run is in */

    table stages;                 /* lists of cached stages, by where they start */
    struct cached_stage *evicted; /* which a tape or a task may still need */
    table builtins;               /* the callables of builtins.h, by what they do */
    table matrix_memos;           /* of this run: see sparse_call.h */
    size_t plan_bytes;            /* of all callables */
    size_t trimmed_bytes;         /* `plan_bytes` when the stages were last trimmed */
    double stored_bytes;          /* of the model's weights */
    bool is_crowded;              /* tensors have needed memory that weights had */

    struct tape *tapes[MAX_TAPES];
    int tape_count;
    uint64_t next_tape_id;
    uint64_t generation; /* grows with every run, dry or not */

    int64_t run_number; /* among the session's runs, for the ops that draw numbers */
    int64_t plan_count, recomputed_count;
    size_t tape_bytes, peak_tape_bytes;
} runtime;

static inline store *runtime_store(runtime *runtime)
{
    return &runtime->executor.store;
}

/* A dry run with no prediction records no tape, and takes one iteration of each loop. */
static inline bool runtime_finds_shapes_only(const runtime *runtime)
{
    return runtime->is_dry && !runtime->prediction;
}

/* `program` and `weights` must outlive the runtime. */
weft_error *runtime_init(runtime *runtime, const program *program, const weft_options *options,
                         weights *weights);
void runtime_destroy(runtime *runtime);
graph_settings runtime_graph_settings(const runtime *runtime);
/* Starts a run whose inputs are in the frame. */
weft_error *runtime_begin(runtime *runtime);
/* Puts a value in a slot, and takes the reference. */
weft_error *frame_set(runtime *runtime, size_t slot, value value);
/* Empties slots. */
void frame_clear(runtime *runtime, const size_t *slots, size_t count);
/* Gives the slot's value, or else its constant. Slot 0 gives no tensor. */
weft_error *frame_get(runtime *runtime, size_t slot, value *result);
/* A tensor's elements, once they are computed. */
weft_error *runtime_read(runtime *runtime, tensor *tensor, const void **data);
/* Gives a caller's tensor memory for this type and shape, or checks the memory that it has. */
weft_error *target_fit(runtime *runtime, size_t slot, weft_tensor *target, weft_dtype dtype,
                       const weft_shape *shape);
/* Ends a run: takes its error or NULL, empties the frame, and returns the first error. */
weft_error *runtime_finish(runtime *runtime, weft_error *error);
