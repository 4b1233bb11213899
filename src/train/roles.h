/* Tells the parameters of a model from its plain constants: by the exporter's notes where there are
 * any, and otherwise by what reads them. */
#pragma once

#include "graph/model/model.h"

/* Finds the usages, reads the exporter's notes, and gives each initializer its role. */
weft_error *roles_find(weft_trainer *trainer);
/* Whether the node is a BatchNorm exported in inference mode, beside others in training mode. */
bool batch_norm_is_frozen(const weft_trainer *trainer, const weft_node *node);
bool tensor_has_infinity(const model_tensor *tensor);
