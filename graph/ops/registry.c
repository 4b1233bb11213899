#include "graph/ops/registry.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "graph/ops/custom.h"
#include "graph/ops/families.h"

enum { MAX_ENTRIES = 1024 };

#define FAMILY_TABLE(name) name##_ops,
static const op_entry *const families[] = {OP_FAMILIES(FAMILY_TABLE)};

/* The entries of all families, sorted by name, domain and first opset. The array is static, so that
 * a lookup cannot fail for want of memory. */
static struct {
    const op_entry *entries[MAX_ENTRIES];
    size_t count;
    bool overflowed;
} registry;

static const char *domain_of(const op_entry *entry)
{
    return entry->domain ? entry->domain : "";
}

static int compare_ops(const op_entry *a, const op_entry *b)
{
    int order = strcmp(a->name, b->name);
    return order ? order : strcmp(domain_of(a), domain_of(b));
}

static int compare_entries(const void *first, const void *second)
{
    const op_entry *a = *(const op_entry *const *)first, *b = *(const op_entry *const *)second;
    int order = compare_ops(a, b);
    return order ? order : a->since - b->since;
}

/* The key's `since` is the opset that is looked for. */
static int compare_with_key(const void *wanted, const void *element)
{
    const op_entry *key = wanted, *entry = *(const op_entry *const *)element;
    int order = compare_ops(key, entry);
    if (order)
        return order;
    if (key->since < entry->since)
        return -1;
    return entry->until && key->since > entry->until;
}

static void collect_entries(void)
{
    for (size_t family = 0; family < COUNT_OF(families); family++)
        for (const op_entry *entry = families[family]; entry->name; entry++)
            if (registry.count < MAX_ENTRIES)
                registry.entries[registry.count++] = entry;
            else
                registry.overflowed = true;
    qsort((void *)registry.entries, registry.count, sizeof(const op_entry *), compare_entries);
}

static void prepare_registry(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, collect_entries);
}

const op_entry *op_find(const char *domain, const char *name, int opset)
{
    prepare_registry();
    const op_entry key = {.name = name, .domain = domain, .since = opset};
    const op_entry *const *found =
        (const op_entry *const *)bsearch(&key, (const void *)registry.entries, registry.count,
                                         sizeof(const op_entry *), compare_with_key);
    return found ? *found : custom_find(domain, name, opset);
}

int op_newest_version(const char *domain)
{
    int newest = 1;
    for (size_t index = 0; op_at(index); index++)
        if (strcmp(domain_of(op_at(index)), domain) == 0 && op_at(index)->since > newest)
            newest = op_at(index)->since;
    return newest;
}

static weft_error *check_imports(const opset_import *imports, size_t count)
{
    prepare_registry();
    for (size_t i = 0; i < count; i++) {
        const opset_import *import = &imports[i];
        int newest = 0;
        for (size_t index = 0; index < registry.count; index++)
            if (strcmp(domain_of(registry.entries[index]), import->domain) == 0)
                newest = (int)max_int(newest, registry.entries[index]->since);
        if (newest && import->version > newest)
            return error_new(WEFT_UNSUPPORTED,
                             "opset %d of %s is newer than weft knows: expected %d or earlier",
                             import->version, *import->domain ? import->domain : "ai.onnx", newest);
    }
    return NULL;
}

weft_error *op_check_imports(const weft_model *model)
{
    TRY(check_imports(model->opsets, model->opset_count));
    for (size_t i = 0; i < model->function_count; i++) {
        const model_function *function = &model->functions[i];
        TRY(error_context(check_imports(function->opsets, function->opset_count), "function %s",
                          function->name));
    }
    return NULL;
}

const op_entry *op_at(size_t index)
{
    prepare_registry();
    return index < registry.count ? registry.entries[index] : custom_at(index - registry.count);
}

weft_error *op_registry_check(void)
{
    prepare_registry();
    if (registry.overflowed)
        return error_new(WEFT_INVALID, "the op registry has more than %d rows", MAX_ENTRIES);
    for (size_t index = 1; index < registry.count; index++) {
        const op_entry *earlier = registry.entries[index - 1], *entry = registry.entries[index];
        if (compare_ops(earlier, entry) == 0 && (!earlier->until || earlier->until >= entry->since))
            return error_new(WEFT_INVALID, "two rows serve %s in opset %d", entry->name,
                             entry->since);
    }
    return NULL;
}
