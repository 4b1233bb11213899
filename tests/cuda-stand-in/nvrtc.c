/* NVRTC. g++ compiles a source for the CPU, after kernel_prelude.hh, into a shared object. The
 * source must have one kernel, named `entry`. */
#include <cuda.h>
#include <errno.h>
#include <fcntl.h>
#include <nvrtc.h>
#include <regex.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/cuda-stand-in/files.h"
#include "tests/cuda-stand-in/image.h"
#include "tests/cuda-stand-in/machine.h"

enum { ARCHITECTURE = 90 };

struct _nvrtcProgram {
    char *source;
    char *log;
    image *image;
};

/* Writes an instruction's operands, as in `"h"(a), "r"(b)`, without their constraints. */
static void put_operands(FILE *out, const char *text, regmatch_t operands)
{
    bool is_quoted = false;
    for (regoff_t i = operands.rm_so; i < operands.rm_eo; i++) {
        is_quoted ^= text[i] == '"';
        if (!is_quoted && text[i] != '"')
            (void)fputc(text[i], out);
    }
}

/* Writes the source with each `asm("a.b %0, %1;" : "=f"(x) : "h"(y));` as `(x) = ptx_a_b((y));`. */
static void put_without_ptx(FILE *out, const char *text)
{
    static const char pattern[] =
        "^asm[a-z ]*\\(\"[{ ]*([a-z0-9.]+) [^\"]*\" *:([^:;]*):([^:;]*)\\);";
    enum { WHOLE, INSTRUCTION, OUTPUT, INPUTS, PART_COUNT };
    regex_t statement;
    if (regcomp(&statement, pattern, REG_EXTENDED))
        misuse("cannot compile the pattern of inline PTX");
    for (const char *next; (next = strstr(text, "asm"));) {
        regmatch_t parts[PART_COUNT];
        bool is_ptx = regexec(&statement, next, PART_COUNT, parts, 0) == 0;
        (void)fwrite(text, 1, next - text + !is_ptx, out);
        text = next + (is_ptx ? parts[WHOLE].rm_eo : 1);
        if (!is_ptx)
            continue;
        put_operands(out, next, parts[OUTPUT]);
        (void)fputs(" = ptx_", out);
        for (regoff_t i = parts[INSTRUCTION].rm_so; i < parts[INSTRUCTION].rm_eo; i++)
            (void)fputc(next[i] == '.' ? '_' : next[i], out);
        (void)fputc('(', out);
        put_operands(out, next, parts[INPUTS]);
        (void)fputs(");", out);
    }
    (void)fputs(text, out);
    regfree(&statement);
}

static path write_source(const char *source)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        misuse("the host is out of memory");
    /* The build puts the prelude beside the library. */
    const char *library = own_library();
    (void)fprintf(out, "#include \"%.*s/kernel_prelude.hh\"\n#line 1 \"kernel.cu\"\n",
                  (int)(strrchr(library, '/') - library), library);
    put_without_ptx(out, source);
    (void)fputs("\nSTAND_IN_KERNEL(entry)\n", out);
    (void)fclose(out);
    path file = temporary_file(text, size);
    free(text);
    return file;
}

/* Most kernels are maps that run once, on a few elements, and so are not worth optimising. Linking
 * no library saves time too: libcuda.c supplies what a kernel calls. -fpermissive lets a member
 * have the name of its type, as NVRTC does. A misaligned access traps, as it does on a GPU. */
static bool run_compiler(const path *source, const path *object, const path *log, bool optimises)
{
    /* clang-format off */
    const char *const words[] = {
        "g++", "-std=c++17", optimises ? "-O1" : "-O0", "-fpermissive", "-w", "-pipe", "-nostdinc",
        "-nostdlib", "-shared", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off",
        "-fno-strict-aliasing", "-fno-exceptions", "-fno-asynchronous-unwind-tables",
        "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error",
        "-fno-use-linker-plugin", "-x", "c++", source->text, "-o", object->text, NULL};
    /* clang-format on */
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log->text, O_WRONLY, 0);
    pid_t child = 0;
    int status = 0;
    if (posix_spawnp(&child, words[0], &actions, NULL, (char *const *)words, environ))
        misuse("cannot run g++, which compiles the kernels");
    posix_spawn_file_actions_destroy(&actions);
    return TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

/* Returns the shared object's bytes, or NULL. */
static char *compile(nvrtcProgram program, const char *name, size_t *size)
{
    path source = write_source(program->source);
    path object = temporary_file("", 0);
    path log = temporary_file("", 0);
    bool is_compiled = run_compiler(&source, &object, &log, strcmp(name, "map") != 0);
    free(program->log);
    program->log = take_file(&log, size);
    char *bytes = is_compiled ? take_file(&object, size) : NULL;
    (void)remove(source.text);
    if (!is_compiled)
        (void)remove(object.text);
    return bytes;
}

static void find_name(const char *source, image *named)
{
    static const char directive[] = "#line 1 \"";
    for (const char *next = source; (next = strstr(next, directive));) {
        next += strlen(directive);
        int length = (int)strcspn(next, ".\" ");
        if (strncmp(next + length, ".cl\"", 4) == 0)
            (void)snprintf(named->name, sizeof named->name, "%.*s", length, next);
    }
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options)
{
    (void)numOptions, (void)options;
    image header = {IMAGE_MAGIC, "entry"};
    find_name(prog->source, &header);
    char *bytes =
        the_machine()->only_counts ? allocate(1, 1) : compile(prog, header.name, &header.size);
    if (!bytes)
        return NVRTC_ERROR_COMPILATION;
    prog->image = allocate(1, sizeof header + header.size);
    *prog->image = header;
    memcpy(prog->image->shared_object, bytes, header.size);
    free(bytes);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name,
                               int numHeaders, const char *const *headers,
                               const char *const *includeNames)
{
    (void)name, (void)headers, (void)includeNames;
    if (numHeaders)
        misuse("the stand-in's NVRTC takes no headers");
    *prog = allocate(1, sizeof **prog);
    (*prog)->source = duplicate(src, strlen(src) + 1);
    (*prog)->log = allocate(1, 1);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog)
{
    free((*prog)->source);
    free((*prog)->log);
    free((*prog)->image);
    free(*prog);
    *prog = NULL;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet)
{
    *logSizeRet = strlen(prog->log) + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log)
{
    memcpy(log, prog->log, strlen(prog->log) + 1);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet)
{
    *cubinSizeRet = sizeof *prog->image + prog->image->size;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin)
{
    memcpy(cubin, prog->image, sizeof *prog->image + prog->image->size);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram prog, size_t *ptxSizeRet)
{
    return nvrtcGetCUBINSize(prog, ptxSizeRet);
}

nvrtcResult nvrtcGetPTX(nvrtcProgram prog, char *ptx)
{
    return nvrtcGetCUBIN(prog, ptx);
}

nvrtcResult nvrtcVersion(int *major, int *minor)
{
    *major = CUDA_VERSION / 1000;
    *minor = CUDA_VERSION % 1000 / 10;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int *numArchs)
{
    *numArchs = 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *supportedArchs)
{
    *supportedArchs = ARCHITECTURE;
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result)
{
    return result == NVRTC_SUCCESS ? "NVRTC_SUCCESS" : "NVRTC_ERROR_COMPILATION";
}
