#include "graph/ops/custom.h"

#include "graph/ir/emit_custom.h"

#include <pthread.h>
#include <string.h>

#include "base/fork.h"

typedef struct registered_op {
    op_entry entry; /* first, so that its address is this struct's */
    const weft_op *op;
    struct registered_op *_Atomic next;
} registered_op;

/* In the order of registration. Entries are only ever added, so readers take no lock. */
static registered_op *_Atomic entries;

/* Kernels meet no storage type: inputs are widened, and float32 results are narrowed again. */
static void lower_custom(lowering *op)
{
    const weft_op *definition = ((const registered_op *)op->entry)->op;
    weft_dtype first_floating = WEFT_UNDEFINED;
    for (size_t i = 0; i < op->input_count; i++) {
        if (!first_floating && dtype_in(op->inputs[i]->dtype, DTYPES_FLOATING))
            first_floating = op->inputs[i]->dtype;
        op->inputs[i] = emit_widen(op->inputs[i]);
        emit_check_type(op->inputs[i], DTYPES_ANY);
    }
    for (size_t i = 0; i < op->output_count; i++) {
        node *y = emit_custom((custom_output){definition, op->source, (int64_t)i}, op->inputs,
                              (int)op->input_count, NULL);
        bool narrows = y->dtype == WEFT_FLOAT32 && dtype_in(first_floating, DTYPES_NARROW_REAL);
        op->outputs[i] = narrows ? emit_cast(y, first_floating) : y;
    }
}

static bool is_named(const op_entry *entry, const char *domain, const char *name)
{
    return !strcmp(entry->name, name) && !strcmp(entry->domain, domain);
}

static weft_error *append(const weft_op *op)
{
    int since = op->version ? op->version : 1;
    registered_op *_Atomic *link = &entries;
    for (const registered_op *old; (old = *link); link = &(*link)->next)
        if (is_named(&old->entry, op->domain, op->name) && old->entry.since == since)
            return old->op == op
                       ? NULL
                       : error_new(WEFT_INVALID, "version %d is registered already", since);
    registered_op *added = memory_zeroed(1, sizeof *added);
    if (!added)
        return error_no_memory();
    added->op = op;
    added->entry = (op_entry){.name = op->name,
                              .domain = op->domain,
                              .since = since,
                              .min_inputs = op->input_count,
                              .max_inputs = op->input_count,
                              .max_outputs = op->output_count,
                              .types = DTYPES_ANY,
                              .flags = OP_CUSTOM | (op->gradients ? 0 : OP_NO_GRADIENT),
                              .lower = lower_custom,
                              .description = op->description};
    *link = added;
    return NULL;
}

weft_error *custom_register(const weft_op *op)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    process_lock(&lock);
    weft_error *error = append(op);
    process_unlock(&lock);
    return error;
}

const op_entry *custom_find(const char *domain, const char *name, int opset)
{
    const op_entry *newest = NULL;
    for (const registered_op *each = entries; each && domain; each = each->next) {
        const op_entry *entry = &each->entry;
        if (is_named(entry, domain, name) && entry->since <= opset &&
            (!newest || entry->since > newest->since))
            newest = entry;
    }
    return newest;
}

const op_entry *custom_at(size_t index)
{
    for (const registered_op *each = entries; each; each = each->next)
        if (index-- == 0)
            return &each->entry;
    return NULL;
}
