/* Ops with bodies. They have no lowering functions: graph/program/lower.c and sched/interp/ give
 * them their meaning. */
#include "graph/ops/families.h"

const op_entry control_ops[] = {
    {"If", NULL, 1, 0, 1, 1, VARIADIC, DTYPES_BOOL, 0, 0, NULL, "Runs one of two branches",
     .region = REGION_IF, .signature = "_ -> *", .attributes = "graph else_branch then_branch"},
    /* Both the trip count and the condition may be left out. */
    {"Loop", NULL, 1, 0, 0, VARIADIC, VARIADIC, DTYPES_ANY, 0, OP_TAKES_SEQUENCE, NULL,
     "Repeats a body, up to a trip count and while a condition holds", .region = REGION_LOOP,
     .signature = "_ -> *", .attributes = "graph body"},
    {"Scan", NULL, 8, 0, 1, VARIADIC, VARIADIC, DTYPES_ANY, 0, 0, NULL,
     "Runs a body on each slice of its inputs, carrying a state", .region = REGION_SCAN,
     .signature = "_ -> *",
     .attributes = "int num_scan_inputs; ints directions<9 scan_input_axes>=9 "
                   "scan_input_directions>=9 scan_output_axes>=9 scan_output_directions>=9; "
                   "graph body"},
    {"SequenceMap", NULL, 17, 0, 1, VARIADIC, VARIADIC, DTYPES_ANY, 0, OP_TAKES_SEQUENCE, NULL,
     "Runs a body on each item of one or more sequences", .region = REGION_SEQUENCE_MAP,
     .signature = "_ -> *", .attributes = "graph body"},
    {"Gradient", DOMAIN_TRAINING, 1, 0, 1, VARIADIC, VARIADIC, DTYPES_ANY, 0, 0, NULL,
     "The gradient of one value of the graph with respect to others", .region = REGION_GRADIENT,
     .signature = "_ -> *", .attributes = "string y; strings xs zs"},
    {0},
};
