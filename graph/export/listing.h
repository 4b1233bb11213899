/* The primitive graph as text, with each body indented under its region. */
#pragma once

#include "graph/export/export.h"

/* Reports the primitive graph, a line for each node. */
weft_error *export_listing(const export_request *request, weft_report *report, void *context);
