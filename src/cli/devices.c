/* weft devices */
#include <string.h>

#include "src/cli/command.h"
#include "src/cli/table.h"

static char *text_of_backends(void)
{
    char *text = NULL;
    weft_kernel_info kernel;
    for (size_t i = 0; weft_kernel_at(i, &kernel); i++)
        if (!text || !strstr(text, kernel.backend))
            text_append(&text, "%s%s", text ? ", " : "", kernel.backend);
    return text;
}

static void add_fact(text_table *table, const char *label, char *value)
{
    table_cell(table, "%s", label);
    table_take(table, value);
}

status command_devices(const arguments *arguments)
{
    (void)arguments;
    weft_machine_info machine = weft_machine();
    text_table table = {2};
    add_fact(&table, "cpu workers", text_format("%d", machine.default_workers));
    add_fact(&table, "cores allowed", text_format("%d", machine.cores));
    add_fact(&table, "vector level", text_format("%s", machine.isa));
    add_fact(&table, "back ends", text_of_backends());
    add_fact(&table, "host memory", text_of_bytes((double)machine.memory));
    add_fact(&table, "cache of a core", text_of_bytes((double)machine.core_cache));
    add_fact(&table, "shared cache", text_of_bytes((double)machine.shared_cache));
    add_fact(&table, "build limits",
             text_format("at most %d CPU workers, no GPU workers, tensors of rank up to %d",
                         machine.max_workers, WEFT_MAX_RANK));
    table_print(&table, "");
    if (machine.cores > machine.max_workers)
        printf(
            "\nThis build of StarPU can use only %d of the %d cores. To use them all, build weft\n"
            "against a StarPU configured with --enable-maxcpus=%d.\n",
            machine.max_workers, machine.cores, machine.cores);
    return STATUS_OK;
}
