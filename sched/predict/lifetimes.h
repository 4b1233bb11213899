/* When a plan's tensors take memory and give it back, in the order in which the executor does it.
 *
 * The summary, the simulator and admission (sched/interp/admission.h) all follow this one walk. It
 * says when, and each of them decides how many bytes that means, and where they lie. */
#pragma once

#include "sched/plan/plan.h"

/* For each group: the births and reads of its ports, then its run, then what they give up. */
typedef enum lifetime_kind {
    LIFETIME_BORN,           /* the tensor needs memory from here on */
    LIFETIME_READ,           /* the group reads the tensor, so other ranks' tiles are copied here */
    LIFETIME_GROUP_RUNS,     /* this event has no port and no tensor */
    LIFETIME_COPIES_DROPPED, /* the ranks give up the parts that they received for the group */
    LIFETIME_FREED           /* the tensor goes, with all its copies */
} lifetime_kind;

/* An input of the plan is neither born nor freed, and nor is a part of a concat that lies in the
 * concat's result: that result is born with its first part. An output is never freed. */
typedef struct lifetime_event {
    lifetime_kind kind;
    const planned_group *group;
    size_t port;
    size_t tensor; /* the port's; or, for the birth of a concat's result, the one that holds it */
} lifetime_event;

typedef weft_error *lifetime_visitor(void *context, lifetime_event event);

/* Stops at the visitor's first error. */
weft_error *lifetimes_walk(const plan *plan, lifetime_visitor *visit, void *context);
/* The scratch memory of as many of a group's tasks as these workers run at once. */
double group_scratch_bytes(const planned_group *group, device_kind kind, int workers);
