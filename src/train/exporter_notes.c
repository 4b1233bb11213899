#include "src/train/exporter_notes.h"

#include <ctype.h>
#include <string.h>

#include "onnx/marks.h"
#include "src/train/trainer.h"

static const char signature_key[] = "pkg.torch.export.ExportedProgram.graph_signature",
                  kind_key[] = "pkg.torch.export.graph_signature.InputSpec.kind",
                  symbol_key[] = "pkg.torch.onnx.original_node_name",
                  classes_key[] = "pkg.torch.onnx.class_hierarchy",
                  line_key[] = "pkg.torch.onnx.fx_node",
                  sources_key[] = "pkg.onnxscript.optimizer.folded_from",
                  rule_key[] = "pkg.onnxscript.rewriter.rule_name";

/* The text of a note */

static mark mark_of(const char *text)
{
    return (mark){text, strlen(text)};
}

static digest key_of(mark name)
{
    return digest_of(name.text, name.length);
}

static bool contains(mark note, const char *text)
{
    return memmem(note.text, note.length, text, strlen(text)) != NULL;
}

static bool begins(mark note, const char *text)
{
    return note.length >= strlen(text) && !memcmp(note.text, text, strlen(text));
}

static bool is_text(mark note, const char *text)
{
    return note.length == strlen(text) && begins(note, text);
}

static mark port_mark(const usage *usage, const char *key)
{
    return usage->port ? onnx_port_mark(usage->port, key) : mark_of("");
}

/* Takes the next name out of `rest`: a %symbol of a traced line, or a 'name' of a Python list. */
static bool next_name(mark *rest, char opener, mark *name)
{
    const char *end = rest->text + rest->length, *next = memchr(rest->text, opener, rest->length);
    if (!next)
        return false;
    name->text = ++next;
    while (next < end &&
           (opener == '%' ? isalnum((unsigned char)*next) || *next == '_' : *next != opener))
        next++;
    name->length = (size_t)(next - name->text);
    next += next < end;
    *rest = (mark){next, (size_t)(end - next)};
    return true;
}

/* The signature */

/* A line is like "p_fc_bias: PARAMETER target='fc.bias'", or "x: USER_INPUT". */
static weft_error *read_declaration(weft_trainer *trainer, char *line)
{
    exporter_notes *notes = &trainer->notes;
    char *kind = strstr(line, ": "), *name = strchr(line, '\'');
    if (!kind)
        return NULL;
    *kind = '\0';
    kind += 2;
    if (name) {
        name++;
        name[strcspn(name, "'")] = '\0';
    }
    declaration *known = name ? table_get(&notes->by_name, key_of(mark_of(name))) : NULL;
    if (known) {
        known->is_mutated |= begins(mark_of(kind), "BUFFER_MUTATION");
        return NULL;
    }
    declaration *added = arena_alloc(&trainer->arena, 1, sizeof *added);
    if (!added || !table_put(&notes->by_symbol, key_of(mark_of(line)), added) ||
        (name && !table_put(&notes->by_name, key_of(mark_of(name)), added)) ||
        !arena_reserve(&trainer->arena, &notes->declarations, &notes->capacity, notes->count + 1,
                       sizeof(declaration *)))
        return error_no_memory();
    *added =
        (declaration){line, name ? name : line, .is_parameter = begins(mark_of(kind), "PARAMETER"),
                      .is_output = begins(mark_of(kind), "USER_OUTPUT"),
                      .is_intact = begins(mark_of(kind), "USER_INPUT")};
    notes->declarations[notes->count++] = added;
    return NULL;
}

static weft_error *read_signature(weft_trainer *trainer)
{
    mark signature = onnx_graph_mark(trainer->model->graph, signature_key);
    char *text = arena_alloc(&trainer->arena, signature.length + 1, 1), *rest = NULL;
    if (!text)
        return error_no_memory();
    memcpy(text, signature.text, signature.length);
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        TRY(read_declaration(trainer, line));
    return NULL;
}

/* Initializers */

/* Whether a traced value only rearranges elements, judged by its name. That is its function's name
 * and a number, or val_N for a value inside one function. */
static bool is_rearrangement(mark value)
{
    static const char *const functions[] = {"val",  "t",     "transpose", "permute",
                                            "view", "clone", "squeeze",   "unsqueeze"};
    while (value.length && strchr("_0123456789", value.text[value.length - 1]))
        value.length--;
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        if (is_text(value, functions[i]))
            return true;
    return false;
}

/* Sets the origin of a folded initializer from its list of sources. The list has even values that
 * gave only their shape: a recurrent layer's weights list the zeros of its first state. */
static void read_sources(weft_trainer *trainer, usage *usage)
{
    bool is_computed = !is_rearrangement(mark_of(usage->name));
    for (mark rest = port_mark(usage, sources_key), name; next_name(&rest, '\'', &name);) {
        declaration *source = table_get(&trainer->notes.by_name, key_of(name));
        if (!source || !source->is_parameter) {
            is_computed |= !is_rearrangement(name) && !begins(name, "zeros");
            continue;
        }
        source->copies++;
        usage->declared = usage->declared ? usage->declared : source;
    }
    usage->origin = !usage->declared ? ORIGIN_CONSTANT
                    : is_computed    ? ORIGIN_COMPUTED
                                     : ORIGIN_REARRANGED;
}

static void read_dynamo_notes(weft_trainer *trainer, usage *usage)
{
    const exporter_notes *notes = &trainer->notes;
    mark kind = port_mark(usage, kind_key);
    declaration *declared = table_get(&notes->by_symbol, key_of(port_mark(usage, symbol_key)));
    if (!declared)
        declared = table_get(&notes->by_name, key_of(mark_of(usage->name)));
    usage->declared = declared;
    if (declared) {
        declared->is_intact = true;
        declared->copies++;
    }
    if (declared || kind.length)
        usage->origin = (declared ? declared->is_parameter : is_text(kind, "PARAMETER"))
                            ? ORIGIN_PARAMETER
                            : ORIGIN_CONSTANT;
    else if (notes->count && port_mark(usage, sources_key).length)
        read_sources(trainer, usage);
    else if (notes->count && usage->reads && notes_has_line(usage->reads->node) &&
             !notes_folds_batch_norm(usage->reads->node))
        usage->origin = ORIGIN_CONSTANT; /* a number in the module's code */
    if (usage->declared && !declared)
        usage->alias = usage->declared->name;
}

/* A weight of the node "/layer1/layer1.0/fc/MatMul" was "layer1.0.fc.weight" in the module. */
static weft_error *name_by_scope(weft_trainer *trainer, usage *usage)
{
    const node_input *read = usage->reads;
    const char *path = read && read->node ? read->node->name : "";
    if (*path != '/')
        return NULL;
    char *name = arena_alloc(&trainer->arena, strlen(path) + sizeof "weight", 1), *end = name;
    if (!name)
        return error_no_memory();
    size_t last = 0;
    for (const char *slash = NULL; (slash = strchr(++path, '/')); path = slash) {
        if (last && !strncmp(end - last, path, last))
            end -= last;
        last = (size_t)(slash - path) + 1;
        end = mempcpy(end, path, last);
        end[-1] = '.';
    }
    bool is_bias = read->index >= (node_is(read->node, "Conv") ? 2 : 3);
    (void)stpcpy(end, is_bias ? "bias" : "weight");
    usage->alias = name;
    return NULL;
}

/* In a TorchScript export the module's tensors keep their names, and the numbers in its code are
 * Constant nodes, which a later tool may have made into initializers. */
static weft_error *read_name(weft_trainer *trainer, usage *usage, bool has_scopes)
{
    mark name = mark_of(usage->name);
    if (begins(name, "val_") || (begins(name, "/") && contains(name, "Constant")))
        usage->origin = ORIGIN_LIFTED;
    else if (begins(name, "onnx::") || begins(name, "/") ||
             strspn(name.text, "0123456789") == name.length)
        usage->origin = ORIGIN_FOLDED;
    else if (has_scopes)
        usage->origin = ORIGIN_STATE;
    return usage->origin == ORIGIN_FOLDED ? name_by_scope(trainer, usage) : NULL;
}

/* Nodes */

bool notes_has_line(const weft_node *node)
{
    return node && onnx_node_mark(node, line_key).length;
}

bool notes_is_from(const weft_node *node, const char *function)
{
    mark line = node ? onnx_node_mark(node, line_key) : mark_of("");
    const char *arguments = memchr(line.text, '(', line.length);
    return arguments && contains((mark){line.text, (size_t)(arguments - line.text)}, function);
}

bool notes_mentions(const weft_node *node, const char *symbol)
{
    for (mark rest = onnx_node_mark(node, line_key), name; next_name(&rest, '%', &name);)
        if (is_text(name, symbol))
            return true;
    return false;
}

bool notes_has_rule(const weft_node *node, const char *rule)
{
    return node && begins(onnx_node_mark(node, rule_key), rule);
}

/* A later rule of the optimiser overwrites the note of this one, but the traced line stays. */
bool notes_folds_batch_norm(const weft_node *node)
{
    return node_is_any(node, WEFT_NAMES("Conv", "ConvTranspose", "Gemm")) &&
           (notes_has_rule(node, "FuseBatchNorm") || notes_is_from(node, "batch_norm"));
}

bool notes_drops_at_random(const weft_trainer *trainer, const weft_node *node)
{
    static const char *const layers[] = {".Dropout1d'", ".Dropout2d'", ".Dropout3d'",
                                         ".StochasticDepth'", ".DropPath'"};
    bool is_product = node_is(node, "Mul") && node->input_count == 2;
    const usage *mask = is_product ? usage_of(trainer, node->inputs[1]) : NULL;
    for (size_t i = 0; i < COUNT_OF(layers) && mask && node_is(mask->producer, "Div"); i++)
        if (contains(onnx_node_mark(node, classes_key), layers[i]))
            return true;
    return false;
}

/* Whether the graph still has a traced value. Taking one of several results makes no node. */
static bool is_kept(const exporter_notes *notes, const table *results, mark symbol)
{
    const declaration *declared = table_get(&notes->by_symbol, key_of(symbol));
    return (declared && declared->is_intact) || table_get(results, key_of(symbol)) ||
           begins(symbol, "getitem");
}

/* Finds out whether the exporter's optimiser ran. It leaves no Constant node, and the values that
 * it removes are still named in the traced lines of their readers. */
static weft_error *find_optimizer(exporter_notes *notes, const weft_graph *graph, table *results)
{
    mark name;
    for (size_t i = 0; i < graph->node_count; i++) {
        mark line = onnx_node_mark(graph->nodes[i], line_key);
        if (node_is(graph->nodes[i], "Constant"))
            return NULL;
        if (next_name(&line, '%', &name) && !table_put(results, key_of(name), results))
            return error_no_memory();
    }
    for (size_t i = 0; i < graph->node_count; i++)
        for (mark rest = onnx_node_mark(graph->nodes[i], line_key); next_name(&rest, '%', &name);)
            notes->is_optimized |= !is_kept(notes, results, name);
    for (size_t i = 0; i < notes->count; i++)
        notes->is_optimized |= notes->declarations[i]->is_output &&
                               !is_kept(notes, results, mark_of(notes->declarations[i]->symbol));
    return NULL;
}

weft_error *notes_read(weft_trainer *trainer)
{
    exporter_notes *notes = &trainer->notes;
    const weft_graph *graph = trainer->model->graph;
    TRY(read_signature(trainer));
    notes->has_only_names = !notes->count && !strcmp(onnx_producer(trainer->model), "pytorch");
    bool has_scopes = false;
    for (size_t i = 0; i < graph->node_count; i++)
        has_scopes |= graph->nodes[i]->name[0] == '/';
    usage *usage = NULL;
    for (size_t i = 0; (usage = usage_at(trainer, i)); i++) {
        read_dynamo_notes(trainer, usage);
        if (notes->has_only_names && usage->origin == ORIGIN_UNKNOWN)
            TRY(read_name(trainer, usage, has_scopes));
    }
    table results = {0};
    weft_error *error = notes->count ? find_optimizer(notes, graph, &results) : NULL;
    table_free(&results);
    return error;
}

void notes_free(exporter_notes *notes)
{
    table_free(&notes->by_name);
    table_free(&notes->by_symbol);
}
