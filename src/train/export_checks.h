/* Refuses an export that would train as another model than the one that it was made from. What
 * exporters do by default changes nothing for inference, and leaves traces in the file. A change to
 * what is frozen does no harm, so each trap looks only at what would be trained. */
#pragma once

#include "weft.h"

weft_error *export_check(const weft_trainer *trainer);
