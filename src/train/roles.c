/* Tells the parameters of a model from its plain constants. */
#include "src/train/trainer.h"
