/* libFuzzer's entry points. WEFT_FUZZ_FILE is the path to which each input is written, and its
 * extension chooses the target. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "tests/fuzz/checkpoint.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/targets.h"

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t room);

static const struct {
    const char *extension;
    fuzz_function *read;
} targets[] = {{".onnx", fuzz_model},  {".checkpoint", fuzz_checkpoint},
               {".npy", fuzz_tensor},  {".pb", fuzz_tensor},
               {".npz", fuzz_archive}, {".safetensors", fuzz_archive}};

static const char *path;
static fuzz_function *target;

static _Noreturn void give_up(const char *why)
{
    (void)fprintf(stderr, "weft-fuzz: %s\n", why);
    _Exit(2);
}

/* Without this, StarPU would start and stop for every model that needs a worker. */
static void hold_one_worker(void)
{
    weft_options *options = NULL;
    if (weft_options_create(&options) || weft_options_set(options, "workers", "1") ||
        weft_workers_hold(options))
        give_up("cannot start a worker");
    weft_options_free(options);
}

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    (void)argc, (void)argv;
    path = getenv("WEFT_FUZZ_FILE");
    const char *extension = path ? strrchr(path, '.') : NULL;
    for (size_t i = 0; extension && i < COUNT_OF(targets); i++)
        if (!strcmp(extension, targets[i].extension))
            target = targets[i].read;
    if (!target)
        give_up("WEFT_FUZZ_FILE names no file of a known type; see scripts/fuzz");
    if (target == fuzz_model)
        hold_one_worker();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    FILE *file = fopen(path, "we");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file))
        give_up("cannot write to WEFT_FUZZ_FILE");
    weft_error *error = target(path);
    for (const char *letter = weft_error_text(error); *letter; letter++)
        if ((unsigned char)*letter < ' ')
            abort(); /* text from the file could drive the terminal */
    weft_error_free(error);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed)
{
    size_t mutated = target == fuzz_model && seed % 4 ? mutate_model(bytes, size, room, seed) : 0;
    return mutated ? mutated : LLVMFuzzerMutate(bytes, size, room);
}
