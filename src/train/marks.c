/* What PyTorch's exporters say, in a file, of its initializers and nodes. */
#include "src/train/trainer.h"
