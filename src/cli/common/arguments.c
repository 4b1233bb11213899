/* The one table of flags, and the parsing and help that come from it. */
#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "src/cli/common/command.h"
#include "src/cli/terminal/table.h"

/* getopt_long returns OPERAND for a word that is no flag, and FIRST_CODE + id for a long flag. */
enum { OPERAND = 1, FIRST_CODE = 256, LARGEST_NUMBER = 100000000 };

static const struct flag {
    const char *name;
    char letter;
    const char *value; /* NULL for a switch */
    const char *help;
} flags[FLAG_COUNT] = {
    [FLAG_OF] = {"of", 0, "Y", "the value to differentiate"},
    [FLAG_WRT] = {"wrt", 0, "A,B", "inputs or initializers; \\, is a comma within a name"},
    [FLAG_COTANGENT] = {"cotangent", 0, "NAME", "differentiate sum(Y * NAME); may be a new input"},
    [FLAG_CHECK] = {"check", 0, NULL, "compare with finite differences at the given inputs"},
    [FLAG_INPUT] = {"input", 'i', "NAME=FILE",
                    ".npy or .pb; an archive or a sole input needs no NAME="},
    [FLAG_SHAPE] = {"shape", 0, "NAME=2x3", "an input's shape, or the length of a named dimension"},
    [FLAG_FOLDER] = {"output", 'o', "DIR",
                     "a folder, made if needed; or an .npy, .npz or .safetensors file"},
    [FLAG_FORMAT] = {"format", 0, "npy|pb", "of the files in the folder (default: npy)"},
    [FLAG_EXPECT] = {"expect", 0, "NAME=FILE",
                     "fail unless an output agrees with this; read as -i is"},
    [FLAG_RTOL] = {"rtol", 0, "X", "relative tolerance of --expect (default: 1e-3)"},
    [FLAG_ATOL] = {"atol", 0, "X", "absolute tolerance of --expect (default: 1e-7)"},
    [FLAG_TARGET] = {"target", 0, "FILE",
                     "the labels or values to fit, a row for each row of the inputs"},
    [FLAG_VALIDATION] = {"validation", 0, "NAME=FILE",
                         "inputs to score after each epoch; read as -i is"},
    [FLAG_VALIDATION_TARGET] = {"validation-target", 0, "FILE", "their target"},
    [FLAG_LOSS] = {"loss", 0, "NAME", "cross-entropy (default), mse, or an output of the model"},
    [FLAG_PREDICTION] = {"prediction", 0, "NAME",
                         "the output to compare with the target (default: the first)"},
    [FLAG_IGNORE_LABEL] = {"ignore-label", 0, "N", "a label that counts for nothing, such as -100"},
    [FLAG_OPTIMIZER] = {"optimizer", 0, "NAME", "sgd or adamw (default)"},
    [FLAG_LR] = {"lr", 0, "X", "the learning rate (default: 1e-3)"},
    [FLAG_MOMENTUM] = {"momentum", 0, "X", "SGD's (default: 0)"},
    [FLAG_BETA1] = {"beta1", 0, "X", "AdamW's (default: 0.9)"},
    [FLAG_BETA2] = {"beta2", 0, "X", "AdamW's (default: 0.999)"},
    [FLAG_EPSILON] = {"epsilon", 0, "X", "AdamW's (default: 1e-8)"},
    [FLAG_WEIGHT_DECAY] = {"weight-decay", 0, "X", "(default: 0.01 for AdamW, 0 for SGD)"},
    [FLAG_CLIP] = {"clip", 0, "X", "the greatest norm of all the gradients together"},
    [FLAG_SCHEDULE] = {"schedule", 0, "NAME", "of the rate: constant (default), cosine or linear"},
    [FLAG_WARMUP_STEPS] = {"warmup", 0, "N", "steps in which the rate rises from 0"},
    [FLAG_TRAINING_BATCH] = {"batch", 0, "N", "rows at a time (default: the model's own, or 32)"},
    [FLAG_ACCUMULATE] = {"accumulate", 0, "N", "batches in a step (default: 1)"},
    [FLAG_EPOCHS] = {"epochs", 0, "N", "passes over the data (default: 1)"},
    [FLAG_STEPS] = {"steps", 0, "N", "end after this many steps"},
    [FLAG_SHUFFLE] = {"shuffle", 0, "on|off", "the rows, anew in each epoch (default: on)"},
    [FLAG_AS_IS] = {"as-is", 0, NULL, "train the graph as it stands, whatever its export lost"},
    [FLAG_RESUME_ANYWAY] = {"resume-anyway", 0, NULL,
                            "go on from a checkpoint though the data has changed"},
    [FLAG_TRAIN] = {"train", 0, "PATTERN", "change only initializers that match, such as 'head.*'"},
    [FLAG_FREEZE] = {"freeze", 0, "PATTERN", "leave those that match alone"},
    [FLAG_CHECKPOINT] = {"checkpoint", 0, "DIR", "keep checkpoints here, and resume from them"},
    [FLAG_CHECKPOINT_EVERY] = {"checkpoint-every", 0, "WHEN", "N steps, or a time such as 10m"},
    [FLAG_LOG] = {"log", 0, "FILE.csv", "write a row for each step"},
    [FLAG_WEIGHTS] = {"weights", 0, "FILE",
                      "also write the new weights alone, as .safetensors or .npz"},
    [FLAG_FILE] = {"output", 'o', "FILE", "the ONNX file to write"},
    [FLAG_BATCH] = {"batch", 0, "N", "rows of the inputs to take at a time"},
    [FLAG_CUT] = {"cut", 0, "NAMES", "the inputs that --batch cuts, with no check of the rows"},
    [FLAG_REPEAT] = {"repeat", 0, "N", "timed runs (default: 10)"},
    [FLAG_WARMUP] = {"warmup", 0, "N", "runs before those (default: 1)"},
    [FLAG_JSON] = {"json", 0, NULL, "print one JSON object"},
    [FLAG_RANKS] = {"ranks", 0, "N", "simulate the run on N ranks, each with --workers cores"},
    [FLAG_CORE_GFLOPS] = {"core-gflops", 0, "N", "a core's float32 speed (default: measured here)"},
    [FLAG_NETWORK_GBITS] = {"network-gbits", 0, "N", "each rank's link, in Gbit/s (default: 100)"},
    [FLAG_DOT] = {"dot", 0, NULL, "print the graph for Graphviz"},
    [FLAG_PRIMITIVES] = {"primitives", 0, NULL, "print the primitives before and after rewriting"},
    [FLAG_MARKDOWN] = {"markdown", 0, NULL, "print Markdown tables"},
    [FLAG_BFLOAT16_BITS] = {"bfloat16-bits", 0, NULL, "take a uint16 file as bfloat16's bits"},
    [FLAG_DATA_FOLDER] = {"data-folder", 0, "DIR", "let the model's data be links into this"},
    [FLAG_OVERWRITE] = {"overwrite", 0, NULL, "allow writing over a file that is read"},
    [FLAG_PLUGIN] = {"plugin", 0, "FILE.so", "load ops of your own; may be repeated"},
    [FLAG_TRACE] = {"trace", 0, "FILE.json", "write the tasks' timeline, for Perfetto"},
    [FLAG_PROFILE] = {"profile", 0, NULL, "print time by op and by worker, on stderr"},
    [FLAG_WORKERS] = {"workers", 0, "N", "CPU workers (default: the cores allowed)"},
    [FLAG_DEVICES] = {"devices", 0, "KINDS", "some of cpu,opencl,cuda (default: CPU and GPUs)"},
    [FLAG_PREFER] = {"prefer", 0, "KIND", "give this kind every task that it can run"},
    [FLAG_TF32] = {"tf32", 0, NULL, "let GPUs round float32 factors to TF32"},
    [FLAG_BACKEND] = {"backend", 0, "NAME", "highest kernels: reference, simd, blas or onednn"},
    [FLAG_ISA] = {"isa", 0, "NAME", "highest vector level: baseline, avx2 or avx512"},
    [FLAG_TILE] = {"tile", 0, "N", "longest tile along an axis that is split"},
    [FLAG_MEMORY_LIMIT] = {"memory-limit", 0, "SIZE", "memory for tensors, such as 512M or 1.5G"},
    [FLAG_SPILL] = {"spill", 0, "DIR", "a folder on a fast disk, for what passes that limit"},
    [FLAG_REWRITES] = {"rewrites", 0, "on|off", "simplify, fuse and fold (default: on)"},
    [FLAG_FAST_MATH] = {"fast-math", 0, NULL, "allow rewrites that can change results"},
    [FLAG_STOP_ON_NAN] = {"stop-on-nan", 0, NULL, "fail, naming the first node that makes a NaN"},
    [FLAG_REPRODUCIBLE] = {"reproducible", 0, NULL, "the same bits on any workers and ranks"},
    [FLAG_SEED] = {"seed", 0, "N", "of random ops (default: a new one), and of training's order"},
    [FLAG_HELP] = {"help", 'h', NULL, "print this help"},
};

static bool has_flag(flag_set set, flag_id flag)
{
    return set >> flag & 1;
}

void print_flags(flag_set set)
{
    text_table table = {2};
    for (flag_id id = 0; id < FLAG_COUNT; id++) {
        const struct flag *flag = &flags[id];
        if (!has_flag(set, id))
            continue;
        char *usage = flag->letter ? text_format("-%c, ", flag->letter) : text_format("    ");
        text_append(&usage, "--%s %s", flag->name, flag->value ? flag->value : "");
        table_take(&table, usage);
        table_cell(&table, "%s", flag->help);
    }
    table_print(&table, "  ");
}

const char *flag_name(flag_id flag)
{
    return flags[flag].name;
}

const char *flag_value(const arguments *arguments, flag_id flag)
{
    const word_list *list = &arguments->flags[flag];
    return list->count ? list->words[list->count - 1] : NULL;
}

status flag_number(const arguments *arguments, flag_id flag, size_t lowest, size_t *number)
{
    const char *text = flag_value(arguments, flag);
    if (!text)
        return STATUS_OK;
    char *end = NULL;
    *number = strtoul(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || *number < lowest || *number > LARGEST_NUMBER)
        return fail(STATUS_USAGE, "--%s: expected a whole number from %zu to %d, got '%s'",
                    flags[flag].name, lowest, LARGEST_NUMBER, text);
    return STATUS_OK;
}

weft_error *model_load(const arguments *arguments, const char *path, weft_model **model)
{
    return weft_model_load_with(path, arguments->flags[FLAG_DATA_FOLDER].words, model);
}

typedef struct grammar {
    struct option options[FLAG_COUNT + 1];
    char letters[2 * FLAG_COUNT + 3];
} grammar;

static void build_grammar(flag_set set, grammar *grammar)
{
    /* Operands come in their turn, and a missing value is told apart from an unknown flag. */
    *grammar = (struct grammar){.letters = "-:"};
    struct option *option = grammar->options;
    char *letter = grammar->letters + 2;
    for (flag_id id = 0; id < FLAG_COUNT; id++) {
        const struct flag *flag = &flags[id];
        if (!has_flag(set, id))
            continue;
        *option++ = (struct option){flag->name, flag->value ? required_argument : no_argument, NULL,
                                    FIRST_CODE + (int)id};
        if (flag->letter)
            *letter++ = flag->letter;
        if (flag->letter && flag->value)
            *letter++ = ':';
    }
}

/* FLAG_COUNT if the code is none of the set's. */
static flag_id flag_of_code(flag_set set, int code)
{
    for (flag_id id = 0; id < FLAG_COUNT; id++)
        if (has_flag(set, id) && (code == FIRST_CODE + (int)id || code == flags[id].letter))
            return id;
    return FLAG_COUNT;
}

static void add_word(word_list *list, const char *word, int argc)
{
    if (!list->words)
        list->words = allocate((size_t)argc, sizeof *list->words);
    list->words[list->count++] = word;
}

static status misuse(const command *command, const char *problem, const char *subject)
{
    return fail(STATUS_USAGE, "%s %s; see 'weft %s --help'", problem, subject, command->name);
}

static status read_words(const command *command, int argc, char **argv, arguments *arguments)
{
    flag_set set = command->flags | COMMON_FLAGS;
    grammar grammar;
    build_grammar(set, &grammar);
    for (;;) {
        const char *word = argv[optind];
        int code = getopt_long(argc, argv, grammar.letters, grammar.options, NULL);
        if (code == -1)
            break;
        flag_id id = flag_of_code(set, code);
        if (code == OPERAND)
            add_word(&arguments->operands, optarg, argc);
        else if (code == ':' || (id < FLAG_COUNT && flags[id].value && !*optarg))
            return misuse(command, "missing the value of", word);
        else if (id == FLAG_COUNT)
            return misuse(command, "unknown flag", word);
        else if (id == FLAG_HELP) {
            add_word(&arguments->flags[id], "on", argc);
            return STATUS_OK;
        } else
            add_word(&arguments->flags[id], flags[id].value ? optarg : "on", argc);
    }
    for (int i = optind; i < argc; i++)
        add_word(&arguments->operands, argv[i], argc);
    return STATUS_OK;
}

static status check_complete(const command *command, const arguments *arguments)
{
    const word_list *operands = &arguments->operands;
    size_t wanted = command->operand ? 1 : 0;
    if (operands->count < wanted)
        return misuse(command, "missing", command->operand);
    if (operands->count > wanted && !command->many_operands)
        return misuse(command, "unexpected argument", operands->words[wanted]);
    for (flag_id id = 0; id < FLAG_COUNT; id++)
        if (has_flag(command->required, id) && !flag_value(arguments, id))
            return fail(STATUS_USAGE, "missing --%s %s; see 'weft %s --help'", flags[id].name,
                        flags[id].value, command->name);
    return STATUS_OK;
}

static status set_options(arguments *arguments)
{
    if (report(weft_options_create(&arguments->options)))
        return STATUS_FAILED;
    for (flag_id id = 0; id < FLAG_COUNT; id++) {
        const char *value = flag_value(arguments, id);
        if (!value || !has_flag(SESSION_FLAGS | BATCH_FLAGS, id))
            continue;
        weft_error *error = weft_options_set(arguments->options, flags[id].name, value);
        if (error) {
            note("--%s", weft_error_text(error));
            weft_error_free(error);
            return STATUS_USAGE;
        }
    }
    if (flag_value(arguments, FLAG_CUT) && !flag_value(arguments, FLAG_BATCH))
        return fail(STATUS_USAGE, "--cut needs --batch");
    const char *workers = flag_value(arguments, FLAG_WORKERS);
    int most = weft_machine().max_workers;
    if (workers && strtoll(workers, NULL, 10) > most && !flag_value(arguments, FLAG_RANKS))
        note("using %d workers, the most that this build can run", most);
    return STATUS_OK;
}

status arguments_parse(const command *command, int argc, char **argv, arguments *arguments)
{
    *arguments = (struct arguments){0};
    status status = read_words(command, argc, argv, arguments);
    if (status || flag_value(arguments, FLAG_HELP))
        return status;
    status = check_complete(command, arguments);
    for (size_t i = 0; i < arguments->flags[FLAG_PLUGIN].count && !status; i++)
        status = report(weft_plugin_load(arguments->flags[FLAG_PLUGIN].words[i]));
    return !status && (command->flags & SESSION_FLAGS) ? set_options(arguments) : status;
}

void arguments_free(arguments *arguments)
{
    free(arguments->operands.words);
    for (flag_id id = 0; id < FLAG_COUNT; id++)
        free(arguments->flags[id].words);
    weft_options_free(arguments->options);
}
