/* The weft command's entry: the table of commands, and what is done around each of them. The
 * commands are in src/cli/commands/, and use src/cli/common/ and src/cli/terminal/. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "src/cli/commands/commands.h"
#include "src/cli/common/profile.h"
#include "src/cli/common/ranks.h"

static const command commands[] = {
    {"run", command_run, "MODEL.onnx",
     .flags = READING_FLAGS | FLAG(FOLDER) | FLAG(FORMAT) | FLAG(EXPECT) | FLAG(RTOL) | FLAG(ATOL) |
              BATCH_FLAGS | RUNNING_FLAGS,
     .synopsis = " MODEL.onnx -i NAME=FILE... -o DIR [--expect NAME=FILE...]",
     .summary = "Run a model on input files",
     .details = "Writes DIR/OUTPUT.npy for each output, and lists the files. All of them appear,\n"
                "or none. What a file's name cannot hold becomes '_'. With --expect, -o is\n"
                "optional, and an output that differs is a failure. With --batch, SIGTERM or\n"
                "SIGUSR1 ends the job with status 75, and the same command resumes it."},
    {"bench", command_bench, "MODEL.onnx",
     .flags =
         READING_FLAGS | FLAG(REPEAT) | FLAG(WARMUP) | FLAG(JSON) | BATCH_FLAGS | RUNNING_FLAGS,
     .synopsis = " MODEL.onnx -i NAME=FILE... [--repeat N] [--json]",
     .summary = "Time whole runs of a model",
     .details = "Loading and planning are timed apart. A run starts with the inputs in memory and\n"
                "ends with the outputs in memory."},
    {"check", command_check, "CASE_DIR", true,
     .flags = BATCH_FLAGS | FLAG(DATA_FOLDER) | RUNNING_FLAGS, .synopsis = " CASE_DIR...",
     .summary = "Run test cases in ONNX's layout",
     .details = "A case is a folder with model.onnx and test_data_set_* folders; any other folder\n"
                "is searched for cases. Prints a line for each failure, then the totals."},
    {"show", command_show, "MODEL.onnx",
     .flags = FLAG(DOT) | FLAG(PRIMITIVES) | READING_FLAGS | FLAG(SHAPE) | FLAG(FAST_MATH),
     .synopsis = " MODEL.onnx [--dot | --primitives [--shape NAME=2x3...]]",
     .summary = "Describe a model, with all that weft lacks to run it",
     .details = "Lists the inputs, the outputs, the ops, and every unsupported op and type."},
    {"plan", command_plan, "MODEL.onnx",
     .flags =
         FLAG(SHAPE) | READING_FLAGS | FLAG(JSON) | CLUSTER_FLAGS | BATCH_FLAGS | SESSION_FLAGS,
     .synopsis = " MODEL.onnx [--shape NAME=2x3...] [--ranks N --workers M] [--gpus N] [--json]",
     .summary = "Say what a run would take, without running",
     .details =
         "Gives the tasks, flops, critical path, peak memory and traffic. --shape is needed\n"
         "for free dimensions, and -i for an input whose values decide a shape.\n"
         "With --ranks it predicts the time, and each rank's memory and network traffic,\n"
         "and names the node that limits scaling."},
    {"grad", command_grad, "MODEL.onnx",
     .flags = FLAG(OF) | FLAG(WRT) | FLAG(COTANGENT) | FLAG(CHECK) | READING_FLAGS | FLAG(FILE) |
              BATCH_FLAGS | RUNNING_FLAGS,
     .required = FLAG(OF) | FLAG(WRT),
     .synopsis = " MODEL.onnx --of Y --wrt A,B [-o G.onnx] [--check -i NAME=FILE...]",
     .summary = "Differentiate a model",
     .details = "G.onnx has the same inputs, and the outputs Y, A_grad and B_grad: the gradients\n"
                "of the sum of Y. A name that is taken gets another _grad. With --check, a\n"
                "mismatch is a failure, and nothing is written."},
    {"export", command_export, "MODEL.onnx",
     .flags = READING_FLAGS | FLAG(SHAPE) | FLAG(FILE) | FLAG(OVERWRITE), .required = FLAG(FILE),
     .synopsis = " MODEL.onnx [--shape NAME=2x3...] -o PLAIN.onnx",
     .summary = "Write a model in standard ONNX ops alone",
     .details = "Gradients and ai.weft ops are written out for fixed input shapes, so that other\n"
                "runtimes can run them. An input given with -i becomes a constant."},
    {"train", command_train, "MODEL.onnx",
     .flags = READING_FLAGS | FLAG(FILE) | TRAINING_FLAGS | RUNNING_FLAGS, .required = FLAG(FILE),
     .synopsis = " MODEL.onnx -i NAME=FILE... --target FILE [--checkpoint DIR] -o TRAINED.onnx",
     .summary = "Train or fine-tune a model",
     .details = "Trains every parameter and no plain constant, unless told otherwise. SIGTERM or\n"
                "SIGUSR1 saves the state and ends with status 75, and the same command resumes."},
    {"ops", command_ops, .flags = FLAG(MARKDOWN), .synopsis = " [--markdown]",
     .summary = "List the ops and the kernels",
     .details = "Ops lower to primitives, and each primitive has kernels on some back ends."},
    {"devices", command_devices, .synopsis = "", .summary = "Describe the machine as weft sees it",
     .details =
         "Lists the workers, devices and memories, the vector level and this build's limits."},
};

static void print_overview(FILE *stream)
{
    (void)fputs("Usage: weft COMMAND [ARGUMENT...]\n\n"
                "Runs and differentiates ONNX models as task graphs.\n\nCommands:\n",
                stream);
    for (size_t i = 0; i < LENGTH_OF(commands); i++)
        (void)fprintf(stream, "  %-9s%s\n", commands[i].name, commands[i].summary);
    (void)fputs("\n'weft COMMAND --help' says more, and 'weft --version' gives the version.\n"
                "Exit status: 0 for success, 1 for a failed job or a bad file, 2 for wrong usage,\n"
                "75 for a job that was stopped and can be resumed.\n",
                stream);
}

static void print_help(const command *command)
{
    printf("Usage: weft %s%s\n\n%s.\n%s\n\nFlags:\n", command->name, command->synopsis,
           command->summary, command->details);
    print_flags(command->flags | COMMON_FLAGS);
}

/* Every rank calls this, and the first tells of any. */
static void note_idle_cores(const arguments *arguments)
{
    weft_error *advice = weft_ranks_agree(arguments->ranks, weft_workers_check(arguments->options));
    if (advice)
        note("%s", weft_error_text(advice));
    weft_error_free(advice);
}

static status start(const command *command, int argc, char **argv)
{
    weft_ranks *ranks = NULL;
    bool executes = command->flags & FLAG(TRACE);
    if (executes && ranks_enter(&ranks))
        return STATUS_FAILED;
    arguments arguments;
    status status = arguments_parse(command, argc, argv, &arguments);
    arguments.ranks = ranks;
    if (ranks && arguments.options)
        weft_options_spread(arguments.options, ranks);
    if (!status)
        status = ranks_compare_commands(command, &arguments);
    if (!status && executes && !flag_value(&arguments, FLAG_HELP))
        note_idle_cores(&arguments);
    if (!status && flag_value(&arguments, FLAG_HELP))
        print_help(command);
    else if (!status)
        status = profile_command(command, &arguments);
    arguments_free(&arguments);
    return ranks_exit(ranks, status);
}

static status dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return STATUS_USAGE;
    }
    if (!strcmp(argv[1], "--version")) {
        say("weft %s", weft_version());
        return STATUS_OK;
    }
    bool help = !strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help");
    if (help && argc == 2) {
        print_overview(stdout);
        return STATUS_OK;
    }
    const char *name = argv[help ? 2 : 1];
    for (size_t i = 0; i < LENGTH_OF(commands); i++) {
        if (strcmp(name, commands[i].name) != 0)
            continue;
        if (!help)
            return start(&commands[i], argc - 1, argv + 1);
        print_help(&commands[i]);
        return STATUS_OK;
    }
    return fail(STATUS_USAGE, "unknown command '%s'; see 'weft --help'", name);
}

/* SIGBUS is how the system reports a mapped page that it cannot read or write. */
static void report_lost_page(int number)
{
    static const char text[] = "weft: a file in use has shrunk, or its disk is full or failing\n";
    (void)number;
    (void)!write(STDERR_FILENO, text, sizeof text - 1);
    _exit(STATUS_FAILED);
}

int main(int argc, char **argv)
{
    /* With SIGXFSZ ignored, passing the limit on a file's size is an error like a full disk. */
    (void)signal(SIGXFSZ, SIG_IGN);
    (void)signal(SIGBUS, report_lost_page);
    status status = dispatch(argc, argv);
    if ((fflush(stdout) || ferror(stdout)) && !status)
        status = fail(STATUS_FAILED, "cannot write to standard output: %s", strerror(errno));
    return (int)status;
}
