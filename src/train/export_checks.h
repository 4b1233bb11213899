/* Refuses an export that would train as another model than the one that it was made from.
 *
 * By default exporters fold and merge tensors. That changes nothing for inference, but it does for
 * training, and it leaves traces in the file. A change to a frozen tensor does no harm, so each
 * check looks only at what would be trained. */
#pragma once

#include "weft.h"

weft_error *export_check(const weft_trainer *trainer);
