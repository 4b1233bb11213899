/* Replaces a Scan of opset 8, which had a batch axis in front of everything and a length for each
 * sample. It becomes a later opset's Scan over the batch, around another over the sample's
 * sequence. */
#pragma once

#include "graph/model/model.h"

enum { BATCHED_SCAN_OPSET = 8 };

bool is_batched_scan(const weft_node *node);
/* Turns the node into the outer Scan, and gives the inner one, which has the attributes that the
 * node had. `number` makes the new names differ from those of any other. */
weft_error *unbatch_scan(weft_node *scan, size_t number, weft_node **inner);
