/* Fused attention, as the graph of products and softmax that cuDNN's flash engines recognise. */
#pragma once

#include "codelets/cuda/engines.h"

/* `given` is an attention_layout. */
void describe_attention(operation_list *list, const void *given);
weft_error *cuda_attend(engine_cache *cache, const device_attention *attention, bool *done);
