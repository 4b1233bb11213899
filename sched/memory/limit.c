#include "sched/memory/limit.h"

#include "base/files/file.h"

weft_error *limit_check_tensor(const weft_options *options, size_t bytes)
{
    bytes /= (size_t)options->rank_count;
    bool has_place = bytes <= machine_describe()->memory ||
                     bytes <= file_free_bytes(options->spill_folder) ||
                     bytes <= file_free_bytes(options->output_folder);
    return has_place ? NULL : bytes_check((double)bytes, options->memory_limit);
}
