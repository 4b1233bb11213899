/* weft devices: describes the machine and this build's limits. */
#include <stdlib.h>

#include "src/cli/commands/commands.h"
#include "src/cli/terminal/table.h"

static char *text_of_backends(void)
{
    char *text = NULL;
    weft_kernel_info kernel;
    for (size_t i = 0; weft_kernel_at(i, &kernel); i++)
        text_list_once(&text, kernel.backend);
    return text;
}

static char *text_of_compiler(void)
{
    const char *file = NULL;
    weft_error *error = weft_compiler(&file);
    char *text = error ? text_format("interpreted: %s", weft_error_text(error))
                       : text_format("compiled when hot, by %s", file);
    weft_error_free(error);
    return text;
}

static void add_devices(text_table *table)
{
    weft_device_info device;
    for (size_t i = 0; weft_device_at(i, &device); i++) {
        char *memory = text_of_bytes((double)device.memory);
        table_cell(table, "%s device", device.kind);
        table_cell(table, "%s: %s, %d units, %s, %s; used %s", device.name,
                   device.is_cpu ? "CPU" : "GPU", device.units, memory,
                   device.types >> WEFT_FLOAT64 & 1 ? "float64" : "no float64",
                   device.is_default ? "by default" : "when named");
        free(memory);
    }
}

status command_devices(const arguments *arguments)
{
    (void)arguments;
    weft_machine_info machine = weft_machine();
    char *compiler = text_of_compiler(); /* before an OpenCL driver brings its own LLVM */
    text_table table = {2};
    table_fact(&table, "cpu workers", text_format("%d", machine.default_workers));
    table_fact(&table, "cores allowed", text_format("%d", machine.cores));
    table_fact(&table, "NUMA nodes", text_format("%d", machine.numa_nodes));
    add_devices(&table);
    table_fact(&table, "vector level", text_format("%s", machine.isa));
    table_fact(&table, "back ends", text_of_backends());
    table_fact(&table, "fused loops", compiler);
    table_fact(&table, "host memory", text_of_bytes((double)machine.memory));
    table_fact(&table, "cache of a core", text_of_bytes((double)machine.core_cache));
    table_fact(&table, "shared cache", text_of_bytes((double)machine.shared_cache));
    table_fact(&table, "build limits",
               text_format("at most %d CPU workers, %s, %s, tensors of rank up to %d",
                           machine.max_workers, machine.has_opencl ? "OpenCL" : "no OpenCL",
                           machine.has_cuda ? "CUDA" : "no CUDA", WEFT_MAX_RANK));
    table_print(&table, "");
    weft_error *advice = weft_workers_check(NULL);
    if (advice)
        say("\nA run would be %s.", weft_error_text(advice));
    weft_error_free(advice);
    return STATUS_OK;
}
