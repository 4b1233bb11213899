/* What lets a session's runs overlap, and be cancelled.
 *
 * A runtime serves one run at a time. So a session has several, its lanes, each made when all the
 * others are busy. They have their own plans and tensors, and share the packed weights and the
 * workers. A run holds a ticket from when it is asked for until it ends. Any thread may call these.
 */
#pragma once

#include <sys/queue.h>

#include "sched/interp/interpreter.h"

typedef struct lane lane;

/* Its holder owns it. The lock of its lanes guards it. */
typedef struct ticket {
    struct lanes *lanes;
    lane *lane; /* while it runs */
    int64_t run_number;
    bool is_cancelled;
    interrupt *interrupt; /* which its holder may set before redeeming it */
    LIST_ENTRY(ticket) link;
} ticket;

typedef struct lanes {
    const program *program; /* NULL until they are opened */
    weft_options options;
    weights weights;
    int most;
    bool has_drawn_seed; /* the user gave none */
    bool has_lost_ranks; /* in a fork */

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t changed;
    lane *first;
    int count;
    int64_t run_count;
    LIST_HEAD(, ticket) tickets;
} lanes;

/* Close them whether this succeeds or not. `program` must outlive them. */
weft_error *lanes_open(lanes *lanes, const program *program, const weft_options *options);
/* In a child of fork, starts again with no lane and no ticket. The parent's are never touched nor
 * freed: they may be in mid-run, and their handles and spill files are the parent's. */
void lanes_reopen(lanes *lanes);
/* Once every ticket is back. */
void lanes_close(lanes *lanes);
void lanes_cancel_all(lanes *lanes);
/* As weft_session_counter: the sum over the lanes, of the runs that have ended. */
int64_t lanes_counter(lanes *lanes, const char *name);

/* `is_run` is false for a dry run, which takes no number. */
void ticket_issue(lanes *lanes, ticket *ticket, bool is_run);
/* Waits for a lane. If the ticket is cancelled first, this fails, or else the run will. */
weft_error *ticket_redeem(ticket *ticket, runtime **runtime);
/* Whether it was redeemed or not. */
void ticket_return(ticket *ticket);
/* Does nothing to one that has been returned. */
void ticket_cancel(ticket *ticket);
