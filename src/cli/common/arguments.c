#include "src/cli/common/arguments.h"

#include <getopt.h>
#include <stdlib.h>

#include "src/cli/terminal/table.h"

/* getopt_long returns OPERAND for a word that is no flag, and FIRST_CODE + id for a long flag. */
enum { OPERAND = 1, FIRST_CODE = 256 };

#define FLAG_ENTRY(id, name, letter, value, help) {name, letter, value, help},

static const struct flag {
    const char *name;
    char letter;
    const char *value; /* NULL for a switch */
    const char *help;
} flags[FLAG_COUNT] = {FLAG_LIST(FLAG_ENTRY)};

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

status flag_refuse(weft_error *error)
{
    if (!error)
        return STATUS_OK;
    note("--%s", weft_error_text(error));
    weft_error_free(error);
    return STATUS_USAGE;
}

status flags_read(const arguments *arguments, const setting_entry *table, size_t count,
                  void *target)
{
    for (flag_id id = 0; id < FLAG_COUNT; id++) {
        const char *value = flag_value(arguments, id);
        const setting_entry *entry = value ? setting_find(table, count, flags[id].name) : NULL;
        if (!entry)
            continue;
        weft_error *error = setting_apply(entry, target, value);
        if (weft_error_code(error) == WEFT_INVALID) {
            /* The error's own text has '?' for each control character, which hides what it was. */
            weft_error_free(error);
            return fail(STATUS_USAGE, "--%s: expected %s, got '%s'", entry->name, entry->expected,
                        value);
        }
        if (report(error))
            return STATUS_FAILED;
    }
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
    /* To getopt, "-" keeps operands in order, and ":" tells a missing value from a bad flag. */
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

/* The flag for a code that getopt_long returned; FLAG_COUNT if it is none of the set's. */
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
        else
            add_word(&arguments->flags[id], flags[id].value ? optarg : "on", argc);
        if (id == FLAG_HELP)
            return STATUS_OK;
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
        if (value && has_flag(SESSION_FLAGS | BATCH_FLAGS, id) &&
            flag_refuse(weft_options_set(arguments->options, flags[id].name, value)))
            return STATUS_USAGE;
    }
    if (flag_value(arguments, FLAG_CUT) && !flag_value(arguments, FLAG_BATCH))
        return fail(STATUS_USAGE, "--cut needs --batch");
    const char *workers = flag_value(arguments, FLAG_WORKERS);
    int most = weft_machine().max_workers;
    if (workers && strtoll(workers, NULL, 10) > most && !flag_value(arguments, FLAG_RANKS) &&
        !flag_value(arguments, FLAG_GPUS))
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
