/* Finds how the nodes that the loss depends on read each value. */
#include "src/train/trainer.h"
