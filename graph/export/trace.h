/* Traces any statement. Loops and branches become regions, and other bodies are traced in line. */
#pragma once

#include "graph/export/exporter.h"

void trace_statement(exporter *exporter, const statement *statement);
