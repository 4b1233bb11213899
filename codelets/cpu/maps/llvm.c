#include "codelets/cpu/maps/llvm.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/library.h"
#include "base/memory.h"

enum {
    OLDEST_VERSION = 14,
    NEWEST_VERSION = 22,
    /* LLVM aborts when an allocation fails. Under `ulimit -v`, its 200 MiB must also not be missed
     * by the tensors that come later. */
    LOAD_ROOM = 1 << 30,
    COMPILE_ROOM = 64 << 20,
    CODE_ROOM = 1 << 20 /* many times the largest function */
};

#ifdef __aarch64__
#define TARGET "AArch64"
#else
#define TARGET "X86"
#endif

/* LLVMMCJITCompilerOptions, and the constants of llvm-c/ that are needed. */
typedef struct engine_options {
    unsigned level;
    int code_model, keeps_frame_pointer, has_fast_selection;
    void *memory_manager;
} engine_options;

enum { CODE_MODEL_JIT_DEFAULT = 1, RETURN_STATUS = 2, OPTIMISE_LESS = 1 };

typedef uint8_t *code_allocator(void *region, uintptr_t size, unsigned alignment, unsigned number,
                                const char *name);
typedef uint8_t *data_allocator(void *region, uintptr_t size, unsigned alignment, unsigned number,
                                const char *name, int is_read_only);

/* X(member, symbol without "LLVM", result, parameters...) */
#define FUNCTIONS(X)                                                                               \
    X(start_target_info, "Initialize" TARGET "TargetInfo", void, void)                             \
    X(start_target, "Initialize" TARGET "Target", void, void)                                      \
    X(start_machine_code, "Initialize" TARGET "TargetMC", void, void)                              \
    X(start_printer, "Initialize" TARGET "AsmPrinter", void, void)                                 \
    X(new_context, "ContextCreate", void *, void)                                                  \
    X(free_context, "ContextDispose", void, void *)                                                \
    X(new_buffer, "CreateMemoryBufferWithMemoryRange", void *, const char *, size_t, const char *, \
      int)                                                                                         \
    X(parse, "ParseIRInContext", int, void *, void *, void **, char **)                            \
    X(verify, "VerifyModule", int, void *, int, char **)                                           \
    X(free_message, "DisposeMessage", void, char *)                                                \
    X(new_memory_manager, "CreateSimpleMCJITMemoryManager", void *, void *, code_allocator *,      \
      data_allocator *, int (*)(void *, char **), void (*)(void *))                                \
    X(new_engine, "CreateMCJITCompilerForModule", int, void **, void *, engine_options *, size_t,  \
      char **)                                                                                     \
    X(find_function, "GetFunctionAddress", uint64_t, void *, const char *)                         \
    X(free_engine, "DisposeExecutionEngine", void, void *)

#define MEMBER(member, symbol, result, ...) result (*(member))(__VA_ARGS__);
static struct {
    FUNCTIONS(MEMBER)
} api;

/* The pages of one function, with its constants. They are never writable and executable at once. */
typedef struct region {
    uint8_t *start;
    size_t used;
} region;

static weft_error *region_open(region *region)
{
    void *start = mmap(NULL, CODE_ROOM, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    /* UBSan reads the bytes before a function that is called through a pointer. */
    *region = (struct region){start, MEMORY_ALIGNMENT};
    return start == MAP_FAILED ? error_no_memory() : NULL;
}

/* Gives back the pages that are unused, and makes the others executable. */
static weft_error *region_seal(region *region)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    region->used = (region->used + page - 1) / page * page;
    if (mprotect(region->start, region->used, PROT_READ | PROT_EXEC))
        return error_new(WEFT_SYSTEM, "this system forbids executable memory: %s", strerror(errno));
    (void)munmap(region->start + region->used, CODE_ROOM - region->used);
    __builtin___clear_cache((char *)region->start, (char *)region->start + region->used);
    return NULL;
}

static uint8_t *allocate_code(void *given, uintptr_t size, unsigned alignment, unsigned number,
                              const char *name)
{
    (void)number, (void)name;
    region *region = given;
    size_t unit = alignment > MEMORY_ALIGNMENT ? alignment : MEMORY_ALIGNMENT;
    size_t start = (region->used + unit - 1) / unit * unit;
    if (start + size > CODE_ROOM)
        return NULL;
    region->used = start + size;
    return region->start + start;
}

static uint8_t *allocate_data(void *region, uintptr_t size, unsigned alignment, unsigned number,
                              const char *name, int is_read_only)
{
    (void)is_read_only; /* the text has no variables */
    return allocate_code(region, size, alignment, number, name);
}

/* LLVM ignores a failure here, so llvm_compile seals the region itself. */
static int leave_unsealed(void *region, char **message)
{
    (void)region, (void)message;
    return 0;
}

static void keep_region(void *region)
{
    (void)region;
}

static weft_error *check_executable_memory(void)
{
    region trial;
    TRY(region_open(&trial));
    weft_error *error = region_seal(&trial);
    (void)munmap(trial.start, error ? CODE_ROOM : trial.used);
    return error;
}

/* Tries the names that distributions give the library, from the newest version down. */
static void *open_any(int mode, char file[PATH_MAX])
{
    static const char *const names[][2] = {
        {"libLLVM.so.", ".1"}, {"libLLVM-", ".so.1"}, {"libLLVM-", ".so"}};
    for (int version = NEWEST_VERSION; version >= OLDEST_VERSION; version--)
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            (void)snprintf(file, PATH_MAX, "%s%d%s", names[i][0], version, names[i][1]);
            void *library = dlopen(file, RTLD_LAZY | mode);
            if (library)
                return library;
        }
    return NULL;
}

static weft_error *open_library(char file[PATH_MAX], void **library)
{
    const char *named = getenv("WEFT_LLVM");
    if (named && *named) {
        (void)snprintf(file, PATH_MAX, "%s", named);
        *library = dlopen(file, RTLD_LAZY);
        return *library ? NULL : error_new(WEFT_SYSTEM, "cannot load WEFT_LLVM: %s", dlerror());
    }
    *library = open_any(RTLD_NOLOAD, file);
    if (*library)
        return NULL;
    /* A second LLVM would take that one's global variables for its own. */
    if (dlsym(RTLD_DEFAULT, "LLVMContextCreate"))
        return error_new(WEFT_SYSTEM, "this process has an LLVM of an unknown version");
    *library = open_any(0, file);
    return *library ? NULL
                    : error_new(WEFT_SYSTEM, "no libLLVM of a version from %d to %d is installed",
                                OLDEST_VERSION, NEWEST_VERSION);
}

static weft_error *load(llvm_library *loaded)
{
#define BINDING(member, symbol, ...) {"LLVM" symbol, (void *)&api.member},
    static const library_function functions[] = {FUNCTIONS(BINDING)};
    static char file[PATH_MAX];
#if !defined(__x86_64__) && !defined(__aarch64__)
    return error_new(WEFT_UNSUPPORTED, "weft compiles only for x86-64 and AArch64");
#endif
    if (!memory_has_room(LOAD_ROOM))
        return error_new(WEFT_SYSTEM, "ulimit leaves less than 1 GiB free, too little for LLVM");
    TRY(check_executable_memory());
    void *library = NULL;
    TRY(open_library(file, &library));
    TRY(library_bind(library, file, functions, COUNT_OF(functions)));
    api.start_target_info();
    api.start_target();
    api.start_machine_code();
    api.start_printer();
    /* LLVMGetVersion came with version 16. */
    *loaded = (llvm_library){file, !dlsym(library, "LLVMGetVersion")};
    return NULL;
}

weft_error *llvm_load(const llvm_library **library)
{
    static llvm_library loaded;
    static char failure[512];
    if (!loaded.file && !failure[0]) {
        weft_error *error = load(&loaded);
        if (error)
            (void)snprintf(failure, sizeof failure, "%s", weft_error_text(error));
        weft_error_free(error);
    }
    *library = &loaded;
    return loaded.file ? NULL : error_new(WEFT_SYSTEM, "%s", failure);
}

/* Frees the message, which LLVM may give even for a success. */
static weft_error *check(int has_failed, char **message)
{
    weft_error *error =
        has_failed ? error_new(WEFT_SYSTEM, "LLVM fails: %s", *message ? *message : "") : NULL;
    api.free_message(*message);
    *message = NULL;
    return error;
}

/* The text is already in vectors and needs no optimiser, so only the code generator runs. The
 * context owns the module until the engine does. */
static weft_error *generate(void *context, const char *text, region *region, void **code)
{
    void *module = NULL, *engine = NULL, *buffer = api.new_buffer(text, strlen(text), "", true);
    char *message = NULL;
    TRY(check(api.parse(context, buffer, &module, &message), &message));
    TRY(check(api.verify(module, RETURN_STATUS, &message), &message));
    engine_options options = {OPTIMISE_LESS, CODE_MODEL_JIT_DEFAULT};
    options.memory_manager =
        api.new_memory_manager(region, allocate_code, allocate_data, leave_unsealed, keep_region);
    TRY(check(api.new_engine(&engine, module, &options, sizeof options, &message), &message));
    uint64_t address = api.find_function(engine, LLVM_ENTRY);
    api.free_engine(engine);
    if (!address)
        return error_new(WEFT_SYSTEM, "LLVM made no code");
    *code = region->start + (address - (uintptr_t)region->start);
    return region_seal(region);
}

weft_error *llvm_compile(const char *text, void **code, size_t *bytes)
{
    if (!memory_has_room(COMPILE_ROOM))
        return error_no_memory();
    region region;
    TRY(region_open(&region));
    void *context = api.new_context();
    weft_error *error = generate(context, text, &region, code);
    api.free_context(context);
    if (error)
        (void)munmap(region.start, CODE_ROOM);
    *bytes = error ? 0 : region.used;
    return error;
}
